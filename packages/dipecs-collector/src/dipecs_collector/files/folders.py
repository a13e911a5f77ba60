"""The step down for a plain user: inotify on their download and document folders."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from dipecs_collector.files.classify import Sifter, Sighting
from dipecs_collector.files.path_filter import PathFilter, is_personal
from dipecs_collector.files.user_dirs import Account
from dipecs_collector.linux.fanotify import CLOSE_WRITE, MOVED_TO, OPEN
from dipecs_collector.linux.inotify import Inotify, Mask
from dipecs_spec.protocols.sources import Feed, Unavailable
from dipecs_spec.raw import FileSystemAccess

#: A user's watches are few, and editors need them too.
_MOST_FOLDERS = 256
_GATHER_SECS = 0.25
# An open does not say whether it is for reading; its close does.
_MEANING = {Mask.CLOSE_NOWRITE: OPEN, Mask.CLOSE_WRITE: CLOSE_WRITE, Mask.MOVED_TO: MOVED_TO}
_WATCHED = Mask(sum(_MEANING)) | Mask.CREATE | Mask.MOVE_SELF | Mask.ONLYDIR


async def watch_folders(
    lack: Unavailable,
    exclude: Sequence[Path],
    feed: Feed,
    tell: Callable[[list[FileSystemAccess]], None],
) -> None:
    """``lack`` is why fanotify is not in use."""
    folders: dict[int, str] = {}
    with Inotify() as inotify:
        while True:
            sifter = Sifter(await trio.to_thread.run_sync(PathFilter, exclude), os.geteuid())
            before, folders = folders, await trio.to_thread.run_sync(_watch, inotify, sifter.places)
            for watch in before.keys() - folders.keys():
                inotify.unwatch(watch)
            if not folders:
                raise Unavailable(
                    f"{lack.reason}, and no download or document folder to watch",
                    lack.remedy,
                    lasting=False,
                )
            note = (
                f"{lack.reason}: inotify watches the download and document folders,"
                " and cannot tell which app opens a file"
            )
            feed.ready(note, lack.remedy)
            stale = False
            while not stale:
                stale = await _report(inotify, folders, sifter, feed, tell)
                await trio.sleep(_GATHER_SECS)


async def _report(
    inotify: Inotify,
    folders: dict[int, str],
    sifter: Sifter,
    feed: Feed,
    tell: Callable[[list[FileSystemAccess]], None],
) -> bool:
    """Handle the next changes, and say whether the folders must be listed again."""
    stale = False
    sightings = []
    for change in await inotify.changes():
        if change.mask & Mask.OVERFLOW:
            feed.lost(1)
            stale = True
        elif change.watch not in folders:
            continue
        elif change.mask & (Mask.ISDIR | Mask.MOVE_SELF | Mask.IGNORED):
            stale |= not change.mask & Mask.CLOSE_NOWRITE
        elif meaning := _MEANING.get(change.mask):
            sightings.append(Sighting(meaning, folders[change.watch], change.name, None))
    if sightings:
        tell(await trio.to_thread.run_sync(sifter.sift, sightings))
    return stale


def _watch(inotify: Inotify, places: PathFilter) -> dict[int, str]:
    """Watch both folders and those inside them, nearest first."""
    account = Account(os.geteuid(), places)
    ahead = [folder for folder in (account.downloads(), account.documents()) if folder]
    watched = {}
    for folder in ahead:
        if not places.allows(folder):
            continue
        try:
            watched[inotify.watch(folder, _WATCHED)] = folder
            with os.scandir(folder) as entries:
                for entry in entries:
                    if len(ahead) >= _MOST_FOLDERS:
                        break
                    if entry.is_dir(follow_symlinks=False) and is_personal(entry.path):
                        ahead.append(entry.path)
        except OSError:
            continue
    return watched
