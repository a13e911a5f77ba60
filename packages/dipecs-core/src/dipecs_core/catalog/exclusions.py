"""Matches paths against a user's excluded folders, through symlinks and bind mounts."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from dipecs_spec.host.mounts import MountTable

_MOUNTINFO = Path("/proc/self/mountinfo")


def read_mounts() -> MountTable:
    return MountTable(_MOUNTINFO.read_bytes())


class Exclusions:
    """Caches mounts and symlinks, so make a new one for each operation."""

    def __init__(self, paths: Sequence[str]) -> None:
        mounts = read_mounts() if paths else MountTable(b"")
        self.names = frozenset(name for path in paths for name in mounts.names(path, os.readlink))
        self._prefixes = tuple(f"{name.rstrip('/')}/" for name in self.names)
        self._real = functools.cache(lambda path: mounts.resolve(path, os.readlink) or path)

    def excludes(self, path: str) -> bool:
        """Whether a path, or the target of a symlink, is excluded."""
        return bool(self.names) and self._covers(path, self._real(path))

    def excludes_file(self, path: str) -> bool:
        """A faster ``excludes`` for a path that is not itself a symlink, as in a profile."""
        folder, _, name = path.rpartition("/")
        return bool(self.names) and self._covers(path, f"{self._real(folder).rstrip('/')}/{name}")

    def _covers(self, *paths: str) -> bool:
        return any(f"{path}/".startswith(self._prefixes) for path in paths)
