"""Turn the paths that a launch looked up into real ones. The functions block."""

import errno
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from dipecs_collector.linux.path_filter import PathFilter, is_personal

_MAX_LINKS = 8
_FEW_ENTRIES = 4
_SHARED_LIBRARY = re.compile(r"(.*\.so)((\.\d+)+)")
_BYTECODE = re.compile(r"(.*)/__pycache__/([^./]+)\.[^/]*\.pyc")


def real_probes(paths: Iterable[str], path_filter: PathFilter) -> dict[str, bool]:
    """Return each symbolic link on the way, and the end: the target, or its first missing part.

    Each maps to whether it exists. None has a link among its folders, so the allow-list and the
    exclusions judge the true place. Nothing is looked at in an excluded folder or on a mount that
    may hang.
    """
    found: dict[str, bool] = {}
    ends: dict[str, str | None] = {"": ""}

    def follow(path: str, links: int) -> str | None:
        """Return the real path, or None if the lookup ends early."""
        if path not in ends:
            folder, _, name = path.rpartition("/")
            real = follow(folder, links)
            ends[path] = None if real is None else step(real, name, links)
        return ends[path]

    def step(folder: str, name: str, links: int) -> str | None:
        if name in ("", ".", ".."):
            return folder.rpartition("/")[0] if name == ".." else folder
        if links > _MAX_LINKS or not path_filter.allows(path := f"{folder}/{name}"):
            return None
        try:
            target = os.readlink(path)  # noqa: PTH115
        except OSError as error:
            if error.errno == errno.ENOENT:
                found[path] = False
            return path if error.errno == errno.EINVAL else None
        found[path] = True
        return follow(target if target.startswith("/") else f"{folder}/{target}", links + 1)

    for path in paths:
        with suppress(RecursionError):
            if end := follow(path, 0):
                found[end] = True
    holder = path_filter.mounts.holder
    return {
        path: exists
        for path, exists in found.items()
        if (mount := holder(path)) is None or mount.is_disk
    }


def few_entries(folder: str) -> list[str]:
    """An app that lists a small system folder, such as a plug-in's, looks at what is in it."""
    if "/." not in folder and not is_personal(folder):
        with suppress(OSError), os.scandir(folder) as entries:
            paths = [entry.path for entry in itertools.islice(entries, _FEW_ENTRIES + 1)]
            return paths if len(paths) <= _FEW_ENTRIES else []
    return []


def implied_probes(path: str) -> Iterator[str]:
    """Yield what a loader looks up on its way to this file: a soname, or a module's source."""
    if library := _SHARED_LIBRARY.fullmatch(path):
        major, *rest = library[2].split(".")[1:]
        if rest:
            yield f"{library[1]}.{major}"
    elif module := _BYTECODE.fullmatch(path):
        yield f"{module[1]}/{module[2]}.py"
