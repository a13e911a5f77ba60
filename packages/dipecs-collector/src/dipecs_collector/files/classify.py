"""Select opens of a user's documents, and finished downloads, from raw file events."""

import os
import stat
import time
from collections import Counter
from collections.abc import Iterable

import attrs

from dipecs_collector.files.mime import opens_with
from dipecs_collector.files.user_dirs import UserDirs
from dipecs_collector.linux.clock import now_ms
from dipecs_collector.linux.inotify import Mask
from dipecs_collector.linux.path_filter import PathFilter, is_personal
from dipecs_spec.host.processes import AppProcess
from dipecs_spec.raw import FileSystemAccess
from dipecs_spec.vocabulary import EXTENSIONS, ExtensionCategory, FsAccessType

PERSONAL_EXTENSIONS = frozenset(
    extension.encode()
    for category, extensions in EXTENSIONS.items()
    if category is not ExtensionCategory.CODE
    for extension in extensions.split()
)
_UNFINISHED = (".part", ".crdownload", ".partial", ".download", ".opdownload", ".tmp", ".aria2")
#: More than this in one batch is a program at work, not a person.
_MAX_PER_APP = 16
_MAX_DOWNLOADS = 4
_FRESH_SECS = 300
_SETTINGS_SECS = 60


@attrs.frozen
class FileEvent:
    """An open, write or rename. ``process`` is None if it is unknown or has ended."""

    mask: int
    folder: str = attrs.field(repr=False)
    name: str = attrs.field(repr=False)
    process: AppProcess | None


class FileEventFilter:
    """Turns file events into ``FileSystemAccess``. Blocks. ``uid`` owns anonymous events."""

    def __init__(self, path_filter: PathFilter, uid: int | None = None) -> None:
        self.path_filter = path_filter
        self._uid = uid
        self._downloads: dict[int, str | None] = {}
        self._settings_expire = 0.0

    def select(self, file_events: Iterable[FileEvent]) -> list[FileSystemAccess]:
        events: dict[tuple[int | None, str], FileSystemAccess] = {}
        downloaders: dict[str, int | None] = {}
        opens: Counter[tuple[int | None, str | None]] = Counter()
        downloads: Counter[int] = Counter()
        for seen in file_events:
            path = f"{seen.folder.rstrip('/')}/{seen.name}"
            if seen.name.startswith(".") or self.path_filter.is_excluded(path):
                continue
            if seen.mask & (Mask.CLOSE_WRITE | Mask.MOVED_TO):
                if seen.folder not in downloaders:
                    downloaders[seen.folder] = self._downloader(seen.folder)
                uid = downloaders[seen.folder]
                if (
                    uid is not None
                    and downloads[uid] < _MAX_DOWNLOADS
                    and (event := self._download(seen, path, uid))
                ):
                    events[uid, path] = event
                    downloads[uid] += 1
                    continue
            uid, app = (seen.process.uid, seen.process.app) if seen.process else (self._uid, None)
            if (uid, path) in events or opens[uid, app] >= _MAX_PER_APP:
                continue
            if event := self._opening(seen, path):
                events[uid, path] = event
                opens[uid, app] += 1
        return list(events.values())

    def _downloader(self, folder: str) -> int | None:
        """Return the uid whose download folder this is, if any."""
        found = _status(folder)
        if found is None:
            return None
        uid = found.st_uid if self._uid is None else self._uid
        if time.monotonic() >= self._settings_expire:
            self._downloads, self._settings_expire = {}, time.monotonic() + _SETTINGS_SECS
        known = self._downloads
        if uid not in known:
            downloads = UserDirs(uid, self.path_filter).downloads()
            known[uid] = downloads and self.path_filter.canonical_name(downloads)
        return uid if known[uid] == self.path_filter.canonical_name(folder) else None

    def _download(self, seen: FileEvent, path: str, uid: int) -> FileSystemAccess | None:
        if seen.name.lower().endswith(_UNFINISHED) or (seen.process and seen.process.uid != uid):
            return None
        found = _status(path)
        # Firefox reserves the final name with an empty file.
        if not found or not stat.S_ISREG(found.st_mode) or not found.st_size:
            return None
        if not seen.mask & Mask.CLOSE_WRITE and time.time() - found.st_mtime > _FRESH_SECS:
            return None  # An old file has got a new name.
        return attrs.evolve(
            _event(seen, path, uid, FsAccessType.CREATE),
            bytes_transferred=found.st_size,
            opens_with=opens_with(seen.name, UserDirs(uid, self.path_filter)),
        )

    def _opening(self, seen: FileEvent, path: str) -> FileSystemAccess | None:
        uid = seen.process.uid if seen.process else self._uid
        if uid is None or not seen.mask & Mask.OPEN or not is_personal(seen.folder):
            return None
        stem, _, extension = os.fsencode(seen.name).rpartition(b".")
        if not stem or extension.lower() not in PERSONAL_EXTENSIONS:
            return None
        found = _status(path)
        if not found or not stat.S_ISREG(found.st_mode) or not found.st_size:
            return None
        wrote = seen.mask & Mask.CLOSE_WRITE
        return _event(seen, path, uid, FsAccessType.OPEN_WRITE if wrote else FsAccessType.OPEN_READ)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _event(seen: FileEvent, path: str, uid: int, access_type: FsAccessType) -> FileSystemAccess:
    return FileSystemAccess(
        timestamp_ms=now_ms(),
        pid=seen.process.id.pid if seen.process else 0,
        uid=uid,
        file_path=path,
        access_type=access_type,
        package_name=seen.process.app if seen.process else None,
    )
