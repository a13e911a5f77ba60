"""Finds the files and folders that match a name in a request. No result is sent to the model."""

import contextlib
import functools
import itertools
import os
from pathlib import Path

from dipecs_daemon.editing.folders import full_path

MAX_ENTRIES = 5000
MAX_FOLDERS = 100


class FileNames:
    """Looks in the working and the home folder, and then in the folders directly in the home."""

    def find(self, name: str) -> list[Path]:
        """Return every match. A path must match exactly; a bare name matches in any case."""
        if "\0" in name or not name.isprintable():
            return []
        if "/" in name or name in ("~", ".", ".."):
            typed = [full_path(name), *[full_path(f"~/{name}")] * (name[0] not in "/~.")]
            return [Path(each) for each in typed if os.path.lexists(each)][:1]
        found = self._near.get(name.casefold()) or self._deeper.get(name.casefold(), [])
        return [path for path in found if path.name == name] or found

    @functools.cached_property
    def _near(self) -> dict[str, list[Path]]:
        return _by_name({Path(full_path(".")), Path(full_path("~"))})

    @functools.cached_property
    def _deeper(self) -> dict[str, list[Path]]:
        shown = (path for path in _entries(Path(full_path("~"))) if not path.name.startswith("."))
        return _by_name(set(itertools.islice(filter(os.path.isdir, shown), MAX_FOLDERS)))


def _by_name(folders: set[Path]) -> dict[str, list[Path]]:
    paths: dict[str, list[Path]] = {}
    for folder in sorted(folders):
        for path in _entries(folder):
            paths.setdefault(path.name.casefold(), []).append(path)
    return paths


def _entries(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry.path) for entry in itertools.islice(entries, MAX_ENTRIES)]
    return []
