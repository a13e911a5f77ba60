"""Whoever can change the code that a root unit runs is root."""

import json
import os
import stat
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from dipecs_daemon.errors import Failure

# An editable install may keep its packages off sys.path.
_PROBE = """
import importlib.util, json, sys
layers = "spec", "core", "collector", "action", "agent", "daemon"
found = [importlib.util.find_spec(f"dipecs_{layer}") for layer in layers]
print(json.dumps(sys.path + [each.submodule_search_locations[0] for each in found]))
"""
_REMEDY = (
    "Install a copy that is root's, and run that: `sudo /usr/bin/python3 -m venv /opt/dipecs`,"
    " then `sudo /opt/dipecs/bin/pip install .` in the clone."
    " Or run `dipecs service install --user` as yourself."
)


def code_of(python: str) -> list[Path]:
    """The files and folders that this interpreter takes code from, when a unit starts it."""
    done = subprocess.run([python, "-I", "-c", _PROBE], capture_output=True, check=False)
    if done.returncode:
        raise Failure(f"{python} finds DiPECS only through PYTHONPATH or ~/.local. {_REMEDY}")
    program = Path(python)
    settings = [folder / "pyvenv.cfg" for folder in program.parents[:2]]
    libraries = program.resolve().parent.parent.glob("lib/libpython*")
    return [program, *settings, *libraries, *map(Path, json.loads(done.stdout.splitlines()[-1]))]


def require_only_root_writes(code: Iterable[Path]) -> None:
    seen: set[Path] = set()
    for path in code:
        for weak in _weak_spots(path, seen):
            raise Failure(
                f"a user other than root can change {str(weak)!r}, and root would run it. {_REMEDY}"
            )


def everyone_reads(code: Iterable[Path]) -> bool:
    """Judged by the way to each path, as that is where /root and a strict umask show."""
    ends = [end for path in code if path.exists() for end in (path, path.resolve())]
    return all(end.stat().st_mode & stat.S_IROTH for end in ends) and all(
        folder.stat().st_mode & stat.S_IXOTH for end in ends for folder in end.parents
    )


def _is_open(status: os.stat_result) -> bool:
    """An ACL that lets someone write shows as the group's bit."""
    return status.st_uid != 0 or bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _weak_spots(path: Path, seen: set[Path]) -> Iterator[Path]:
    """On the way to the path, through every link, and in all that is below it."""
    real = Path("/")
    for index, name in enumerate(path.parts[1:], 2):
        folder, step = real.stat(), real / name
        # In a sticky folder such as /tmp, nobody can replace what is root's.
        if folder.st_uid == 0 and folder.st_mode & stat.S_ISVTX and os.path.lexists(step):
            if step.lstat().st_uid != 0:
                yield step
        elif _is_open(folder):
            yield real
        if step.is_symlink():
            if (onward := Path(step, *path.parts[index:])) not in seen:
                seen.add(onward)
                yield from _weak_spots(Path(real, step.readlink(), *path.parts[index:]), seen)
            return
        if not step.exists():
            return
        real = real.parent if name == ".." else step
    yield from _weak_below(real, seen)


def _weak_below(path: Path, seen: set[Path]) -> Iterator[Path]:
    if path in seen:
        return
    seen.add(path)
    status = path.lstat()
    if _is_open(status):
        yield path
    if stat.S_ISDIR(status.st_mode):
        for entry in path.iterdir():
            yield from (_weak_spots if entry.is_symlink() else _weak_below)(entry, seen)
