"""Name the files of another mount namespace, such as a Flatpak's, as this process sees them."""

import functools
import os
from collections.abc import Callable, Container
from typing import TypeAlias

from dipecs_collector.linux import procfs
from dipecs_collector.profiling.trace import Use
from dipecs_spec.host.mounts import MountTable
from dipecs_spec.profiles import MAX_PROFILE_FILES

Names: TypeAlias = Callable[[str], str | None]

_MAX_NAMESPACES = 16


def _translation(ours: MountTable, mountinfo: bytes) -> Names:
    theirs = MountTable(mountinfo)

    @functools.lru_cache(MAX_PROFILE_FILES)
    def here(path: str) -> str | None:
        if ours.holder(path) == theirs.holder(path):
            return path
        return next(ours.aliases(path, theirs), None)

    return here


class HostPaths:
    def __init__(self, mounts: MountTable) -> None:
        self._mounts = mounts
        self._own = procfs.mount_namespace("self")
        self._namespaces: dict[int, Names] = {self._own: str}
        self._translation = functools.lru_cache(4)(functools.partial(_translation, mounts))
        self._on_device = functools.cache(
            lambda device, folder: list(mounts.on_device(device, folder))
        )

    def of_process(self, pid: int) -> Names:
        if (namespace := procfs.mount_namespace(pid)) == self._own:
            return str
        names = self._translation(procfs.mountinfo(pid))
        if namespace in self._namespaces or len(self._namespaces) < _MAX_NAMESPACES:
            self._namespaces[namespace] = names
        return names

    def of_use(self, use: Use, preferred: Container[str]) -> str | None:
        """Of several names for a file, take a ``preferred`` one, or else its narrowest mount's."""
        if use.device is None:
            names = self._namespaces.get(use.mount_namespace)
            return names(use.path) if names else None
        folder, name = os.path.split(use.path)
        paths = [f"{each.rstrip('/')}/{name}" for each in self._on_device(use.device, folder)]
        return next((path for path in paths if path in preferred), paths[0] if paths else None)
