"""Decide which paths may be accessed, and which hold a user's personal files."""

import os
from collections.abc import Iterable
from pathlib import Path

from dipecs_spec.host.mounts import MountTable

MOUNTINFO = Path("/proc/self/mountinfo")

_SYSTEM_NAMES = (
    "app bin boot dev etc gnu lib lib32 lib64 nix opt proc run sbin snap sys sysroot usr var"
    " apex system vendor"
)
_SYSTEM = tuple(f"/{name}/" for name in _SYSTEM_NAMES.split())
_PERSONAL_WITHIN_SYSTEM = ("/var/home/", "/var/roothome/", "/var/mnt/", "/run/media/")
_PROGRAM_FOLDERS = frozenset({"node_modules", "site-packages", "dist-packages", "snap"})


def is_personal(folder: str) -> bool:
    """Whether a folder is neither hidden nor part of the system or of a program."""
    inside = f"{folder}/"
    if inside.startswith(_SYSTEM) and not inside.startswith(_PERSONAL_WITHIN_SYSTEM):
        return False
    return "/." not in folder and _PROGRAM_FOLDERS.isdisjoint(folder.split("/"))


class PathFilter:
    """A snapshot of the mount table and the excluded folders. Creating one may block."""

    def __init__(self, exclude: Iterable[Path]) -> None:
        self.mounts = MountTable(MOUNTINFO.read_bytes())
        given = (str(folder.expanduser().absolute()) for folder in exclude)
        named = {name for folder in given for name in self.mounts.names(folder, os.readlink)}
        self._excluded = tuple(f"{folder.rstrip('/')}/" for folder in named)

    def is_excluded(self, path: str) -> bool:
        return f"{path}/".startswith(self._excluded)

    def allows(self, folder: str) -> bool:
        return not self.is_excluded(folder) and self.mounts.is_safe(folder)

    def resolve(self, path: str) -> str | None:
        """Like ``realpath``, but None where that would step onto a network or FUSE mount."""
        return self.mounts.resolve(path, os.readlink)

    def canonical_name(self, folder: str) -> str:
        """Among a folder's bind-mount aliases, prefer /home/a to /sysroot/home/a."""

        def narrowness(alias: str) -> int:
            mount = self.mounts.holder(alias)
            return len(mount.root) if mount else 0

        return max((folder, *self.mounts.aliases(folder, self.mounts)), key=narrowness)
