"""Checks that only root can modify the code that the system service runs as root."""

import os
import stat
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from dipecs_daemon.errors import Failure

# An editable install may keep its packages off sys.path.
_PROBE = """
import importlib.util, os, sys
layers = "spec", "core", "collector", "action", "agent", "daemon"
found = [importlib.util.find_spec(f"dipecs_{layer}") for layer in layers]
paths = sys.path + [each.submodule_search_locations[0] for each in found]
sys.stdout.buffer.write(b"".join(b"\\0" + os.fsencode(path) for path in paths))
"""
_REMEDY = (
    "Install a copy that is root's, and run that: `sudo /usr/bin/python3 -m venv /opt/dipecs`,"
    " then `sudo /opt/dipecs/bin/pip install .` in the clone."
    " Or run `dipecs service install --user` as yourself."
)


def code_of(python: str) -> list[Path]:
    """List the files and folders that this interpreter loads code from under systemd."""
    done = subprocess.run([python, "-I", "-c", _PROBE], capture_output=True, check=False)
    if done.returncode:
        raise Failure(f"{python} finds DiPECS only through PYTHONPATH or ~/.local. {_REMEDY}")
    program = Path(python)
    settings = [folder / "pyvenv.cfg" for folder in program.parents[:2]]
    libraries = program.resolve().parent.parent.glob("lib/libpython*")
    _, *paths = os.fsdecode(done.stdout).split("\0")  # a .pth file may have printed first
    return [program, *settings, *libraries, *map(Path, paths)]


def require_only_root_writes(code: Iterable[Path]) -> None:
    seen: set[Path] = set()
    for path in code:
        for unsafe in _unsafe_paths(path, seen):
            raise Failure(
                f"a user other than root can change {str(unsafe)!r}, and root would run it."
                f" {_REMEDY}"
            )


def everyone_reads(code: Iterable[Path]) -> bool:
    """Whether every user can reach and read each path. Files below it are not checked."""
    ends = [end for path in code if path.exists() for end in (path, path.resolve())]
    return all(end.stat().st_mode & stat.S_IROTH for end in ends) and all(
        folder.stat().st_mode & stat.S_IXOTH for end in ends for folder in end.parents
    )


def _others_can_write(status: os.stat_result) -> bool:
    """Whether anyone but root can write. An ACL that grants it shows as the group's write bit."""
    return status.st_uid != 0 or bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _unsafe_paths(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Find what others can write among the path, its parents, link targets and contents."""
    real = Path("/")
    for index, name in enumerate(path.parts[1:], 2):
        folder, step = real.stat(), real / name
        # In a sticky folder such as /tmp, nobody can replace what is root's.
        if folder.st_uid == 0 and folder.st_mode & stat.S_ISVTX and os.path.lexists(step):
            if step.lstat().st_uid != 0:
                yield step
        elif _others_can_write(folder):
            yield real
        if step.is_symlink():
            if (onward := Path(step, *path.parts[index:])) not in seen:
                seen.add(onward)
                yield from _unsafe_paths(Path(real, step.readlink(), *path.parts[index:]), seen)
            return
        if not step.exists():
            return
        real = real.parent if name == ".." else step
    yield from _unsafe_below(real, seen)


def _unsafe_below(path: Path, seen: set[Path]) -> Iterator[Path]:
    if path in seen:
        return
    seen.add(path)
    status = path.lstat()
    if _others_can_write(status):
        yield path
    if stat.S_ISDIR(status.st_mode):
        for entry in path.iterdir():
            yield from (_unsafe_paths if entry.is_symlink() else _unsafe_below)(entry, seen)
