"""The folders and files that a user has excluded, under every name that they have."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from dipecs_spec.host.mounts import MountTable

_MOUNTINFO = Path("/proc/self/mountinfo")


def read_mounts() -> MountTable:
    return MountTable(_MOUNTINFO.read_bytes())


class Exclusions:
    """Holds the mounts and links of one moment, so make a new one for each piece of work."""

    def __init__(self, paths: Sequence[str]) -> None:
        mounts = read_mounts() if paths else MountTable(b"")
        self.names = frozenset(name for path in paths for name in mounts.names(path, os.readlink))
        self._prefixes = tuple(f"{name.rstrip('/')}/" for name in self.names)
        self._real = functools.cache(lambda path: mounts.resolve(path, os.readlink) or path)

    def hides(self, path: str) -> bool:
        """For any path, also that of a symbolic link."""
        return bool(self.names) and self._covers(path, self._real(path))

    def hides_file(self, path: str) -> bool:
        """For a path that ends in no link, as in a profile. Each folder is resolved once."""
        folder, _, name = path.rpartition("/")
        return bool(self.names) and self._covers(path, f"{self._real(folder).rstrip('/')}/{name}")

    def _covers(self, *paths: str) -> bool:
        return any(f"{path}/".startswith(self._prefixes) for path in paths)
