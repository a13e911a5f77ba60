"""A private copy of a plugin's folder. A plugin runs from it, so an edit cannot break it."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import TypeAlias

import trio

from dipecs_daemon.lifecycle.lock import locked_folder
from dipecs_daemon.plugins.manifest import PluginError, read_manifest, read_schema

MAX_FILES = 1000
MAX_BYTES = 64 * 2**20
_PREFIX = "dipecs-plugin-"

#: Each entry's path, mode, owner, size and time of last change.
Listing: TypeAlias = tuple[tuple[str, int, int, int, int], ...]


def listing(folder: Path) -> Listing:
    """Stat everything in the folder, to detect edits. Empty if the folder is missing."""
    entries = []
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - {".git", "__pycache__"})
        for name in (".", *folders, *sorted(files)):
            path = os.path.join(parent, name)  # noqa: PTH118 (pathlib would drop the dot)
            try:
                status = os.lstat(path)
            except OSError:
                continue
            changed_ns = 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
            entries.append((path, status.st_mode, status.st_uid, status.st_size, changed_ns))
            if len(entries) > MAX_FILES:
                return tuple(entries)
    return tuple(entries)


class Version:
    """Copies a plugin's folder. Raises ``PluginError`` if it is unsafe, too large or invalid."""

    def __init__(self, source: Path) -> None:
        #: One validation thread, so that restarts cannot pile up threads that hang.
        self.checker = trio.CapacityLimiter(1)
        try:
            with contextlib.ExitStack() as stack:
                copy = stack.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX))
                stack.enter_context(locked_folder(Path(copy), fcntl.LOCK_SH))
                self.folder = Path(copy, source.name)
                link, source = source.absolute(), source.resolve()
                _check_safe(source, link)
                ignored = shutil.ignore_patterns(".git", "__pycache__")
                shutil.copytree(source, self.folder, symlinks=True, ignore=ignored)
                self.manifest = read_manifest(self.folder)
                self.schema = read_schema(self.folder, self.manifest)
                #: Deletes the copy.
                self.close = stack.pop_all().close
        except OSError as error:
            raise PluginError(f"its folder cannot be copied: {error.strerror}") from None


def remove_abandoned() -> None:
    """Delete copies left by a killed daemon, but not empty ones, which may be brand new."""
    for copy in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), locked_folder(copy, fcntl.LOCK_EX | fcntl.LOCK_NB) as fd:
            if os.fstat(fd).st_uid == os.geteuid() and os.listdir(fd):  # noqa: PTH208
                shutil.rmtree(copy)


def _check_safe(folder: Path, link: Path) -> None:
    """Check size and file types, and as root that no other user can alter the folder or link."""
    entries = listing(folder)
    if len(entries) > MAX_FILES or sum(size for _, _, _, size, _ in entries) > MAX_BYTES:
        raise PluginError(f"a plugin has {MAX_FILES} files and 64 MiB at most")
    if not all(stat.S_ISREG(mode) or stat.S_ISDIR(mode) for _, mode, *_ in entries):
        raise PluginError("a plugin holds plain files and folders, and no links")
    if os.geteuid() != 0:
        return
    permissions = [(mode, uid) for _, mode, uid, *_ in entries]
    for above in map(Path.stat, (*folder.parents, *link.parents)):
        # In a sticky folder such as /tmp, nobody can replace what is root's.
        permissions.append((0 if above.st_mode & stat.S_ISVTX else above.st_mode, above.st_uid))
    if any(uid != 0 or mode & (stat.S_IWGRP | stat.S_IWOTH) for mode, uid in permissions):
        raise PluginError("others than root can write to its folder, or to one above it")
