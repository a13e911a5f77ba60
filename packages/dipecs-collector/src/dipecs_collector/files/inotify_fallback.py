"""Without fanotify, watch the user's download and document folders with inotify."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from dipecs_collector.files.classify import FileEvent, FileEventFilter
from dipecs_collector.files.path_filter import PathFilter, is_personal
from dipecs_collector.files.user_dirs import UserDirs
from dipecs_collector.linux.fanotify import CLOSE_WRITE, MOVED_TO, OPEN
from dipecs_collector.linux.inotify import Inotify, Mask
from dipecs_spec.protocols.sources import Feed, Unavailable
from dipecs_spec.raw import FileSystemAccess

#: inotify watches are limited per user, and other programs need them too.
_MAX_FOLDERS = 256
_GATHER_SECS = 0.25
# An open does not say whether it is for reading; its close does.
_MEANING = {Mask.CLOSE_NOWRITE: OPEN, Mask.CLOSE_WRITE: CLOSE_WRITE, Mask.MOVED_TO: MOVED_TO}
_WATCHED = Mask(sum(_MEANING)) | Mask.CREATE | Mask.MOVE_SELF | Mask.ONLYDIR


async def watch_folders(
    why_not: Unavailable,
    exclude: Sequence[Path],
    feed: Feed,
    emit: Callable[[list[FileSystemAccess]], None],
) -> None:
    """Emit file events until cancelled. ``why_not`` is why fanotify is unavailable."""
    folders: dict[int, str] = {}
    with Inotify() as inotify:
        while True:
            event_filter = FileEventFilter(
                await trio.to_thread.run_sync(PathFilter, exclude), os.geteuid()
            )
            before, folders = (
                folders,
                await trio.to_thread.run_sync(_watch, inotify, event_filter.path_filter),
            )
            for watch in before.keys() - folders.keys():
                inotify.unwatch(watch)
            if not folders:
                raise Unavailable(
                    f"{why_not.reason}, and no download or document folder to watch",
                    why_not.remedy,
                    lasting=False,
                )
            note = (
                f"{why_not.reason}: inotify watches the download and document folders,"
                " and cannot tell which app opens a file"
            )
            feed.ready(note, why_not.remedy)
            stale = False
            while not stale:
                stale = await _report(inotify, folders, event_filter, feed, emit)
                await trio.sleep(_GATHER_SECS)


async def _report(
    inotify: Inotify,
    folders: dict[int, str],
    event_filter: FileEventFilter,
    feed: Feed,
    emit: Callable[[list[FileSystemAccess]], None],
) -> bool:
    """Handle the next changes, and say whether the folders must be listed again."""
    stale = False
    file_events = []
    for change in await inotify.changes():
        if change.mask & Mask.OVERFLOW:
            feed.lost(1)
            stale = True
        elif change.watch not in folders:
            continue
        elif change.mask & (Mask.ISDIR | Mask.MOVE_SELF | Mask.IGNORED):
            stale |= not change.mask & Mask.CLOSE_NOWRITE
        elif meaning := _MEANING.get(change.mask):
            file_events.append(FileEvent(meaning, folders[change.watch], change.name, None))
    if file_events:
        emit(await trio.to_thread.run_sync(event_filter.select, file_events))
    return stale


def _watch(inotify: Inotify, path_filter: PathFilter) -> dict[int, str]:
    """Watch both folders and those inside them, nearest first."""
    user_dirs = UserDirs(os.geteuid(), path_filter)
    ahead = [folder for folder in (user_dirs.downloads(), user_dirs.documents()) if folder]
    watched = {}
    for folder in ahead:
        if not path_filter.allows(folder):
            continue
        try:
            watched[inotify.watch(folder, _WATCHED)] = folder
            with os.scandir(folder) as entries:
                for entry in entries:
                    if len(ahead) >= _MAX_FOLDERS:
                        break
                    if entry.is_dir(follow_symlinks=False) and is_personal(entry.path):
                        ahead.append(entry.path)
        except OSError:
            continue
    return watched
