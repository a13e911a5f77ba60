"""Opaque names for files, so that a backend can ask for one without knowing its path."""

from collections.abc import Callable
from itertools import count

from dipecs_spec.raw import FileSystemAccess
from dipecs_spec.sanitized import HANDLE

MAX_HANDLES = 1024
MAX_HOT_FILES = 4
_PATH_MAX = 4096


class Handles:
    """Maps handles to the most recently seen paths. Nothing is stored on disk."""

    def __init__(self, is_excluded: Callable[[str], bool] = lambda _: False) -> None:
        self._is_excluded = is_excluded
        self._numbers = count(1)
        self._by_path: dict[str, str] = {}
        self._by_handle: dict[str, FileSystemAccess] = {}

    def register(self, access: FileSystemAccess) -> str | None:
        """Return the file's handle, or None if the path is excluded or invalid."""
        path = access.file_path
        if redacted := HANDLE.match(path):
            return redacted[0]
        if not path.startswith("/") or len(path) > _PATH_MAX or "\0" in path:
            return None
        if self._is_excluded(path):
            return None
        handle = self._by_path.get(path) or f"file:{next(self._numbers)}"
        self._by_path[path] = handle
        self._by_handle.pop(handle, None)
        self._by_handle[handle] = access
        if len(self._by_handle) > MAX_HANDLES:
            self._drop(next(iter(self._by_handle)))
        return handle

    def path(self, handle: str) -> str | None:
        access = self._by_handle.get(handle)
        return access.file_path if access and not self._is_excluded(access.file_path) else None

    def hot_files(self, app: str) -> list[str]:
        seen = reversed(self._by_handle.items())
        hot = [handle for handle, use in seen if use.is_hot_file and use.package_name == app]
        return hot[:MAX_HOT_FILES]

    def forget(self, app: str | None) -> None:
        for handle, access in list(self._by_handle.items()):
            if app in (None, access.package_name, access.opens_with):
                self._drop(handle)

    def forget_paths(self, is_unwanted: Callable[[str], bool]) -> None:
        for path in list(filter(is_unwanted, self._by_path)):
            self._drop(self._by_path[path])

    def _drop(self, handle: str) -> None:
        del self._by_path[self._by_handle.pop(handle).file_path]
