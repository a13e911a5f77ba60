"""The ``fanotify`` source: emits the use of documents, and finished downloads."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

import trio

from dipecs_collector.files.classify import PERSONAL_EXTENSIONS, FileEvent, FileEventFilter
from dipecs_collector.files.folders import hidden_files, personal_folders
from dipecs_collector.files.rate_limit import RateLimiter
from dipecs_collector.files.user_dirs import UserDirs
from dipecs_collector.linux.errors import INSTALL_SERVICE, is_out_of_resources
from dipecs_collector.linux.inode_marks import Event, InodeMarks, check_names_processes
from dipecs_collector.linux.inotify import Inotify, Mask
from dipecs_collector.linux.path_filter import MOUNTINFO, PathFilter
from dipecs_collector.linux.pollpri import wait_priority
from dipecs_spec.host.processes import AppProcess
from dipecs_spec.protocols.sources import Feed, Unavailable

#: The pause between reads, in which the kernel merges repeated events.
_GATHER_SECS = 0.25
_RELIST_SECS = 1.0
_WRITES = Mask.CLOSE_WRITE | Mask.MOVED_TO
_NEW_FOLDERS = Mask.CREATE | Mask.MOVED_TO | Mask.MOVE_SELF | Mask.ONLYDIR
#: Writes to these are ignored. Any other file may be a download, so its writer is looked up.
_BUILD_PRODUCTS = frozenset((b"o", b"s", b"d", b"a", b"lo", b"res", b"pyc", b"class", b"rmeta"))


class Processes(Protocol):
    """What the monitor asks of an ``AppTracker``."""

    scope: int | None

    @property
    def users(self) -> Collection[int]: ...
    async def users_changed(self, known: Collection[int], /) -> None: ...
    def find(self, pid: int, /) -> AppProcess | None: ...


class FanotifyMonitor:
    """Watches each user's own folders, so that no other open on the machine costs anything.

    Without privilege it watches only this user's downloads and documents, and cannot tell which
    app opens a file. Paths under ``exclude`` are not watched.
    """

    name = "fanotify"

    def __init__(self, tracker: Processes, *, exclude: Sequence[Path] = ()) -> None:
        self._tracker = tracker
        self._exclude = tuple(map(Path, exclude))
        self._rate_limiter = RateLimiter()
        self._why_anonymous: Unavailable | None = None
        self._event_filter: FileEventFilter
        self._is_outdated = trio.Event()

    async def run(self, feed: Feed) -> None:
        self._why_anonymous = why = _why_anonymous()
        with (
            InodeMarks(of_folders=True, use_fanotify=why is None) as marks,
            Inotify() as structure,
            MOUNTINFO.open("rb") as mountinfo,
        ):
            users = await self._update(marks, structure, feed)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._report, marks, feed)
                nursery.start_soon(self._follow_folders, structure)
                nursery.start_soon(self._follow_mounts, mountinfo.fileno())
                nursery.start_soon(self._follow_users, users)
                while True:
                    await self._is_outdated.wait()
                    await self._update(marks, structure, feed)
                    await trio.sleep(_RELIST_SECS)

    async def _update(self, marks: InodeMarks, structure: Inotify, feed: Feed) -> set[int]:
        self._is_outdated = trio.Event()
        users, why = set(self._tracker.users), self._why_anonymous
        await trio.to_thread.run_sync(self._mark, marks, structure, users)
        if why is None:
            feed.ready()
        elif len(marks):
            note = "inotify watches the download and document folders"
            feed.ready(f"{why.reason}: {note}, and cannot tell which app opens a file", why.remedy)
        else:
            reason = f"{why.reason}, and no download or document folder to watch"
            raise Unavailable(reason, why.remedy, lasting=False)
        return users

    def _mark(self, marks: InodeMarks, structure: Inotify, uids: set[int]) -> None:
        path_filter, is_named = PathFilter(self._exclude), self._why_anonymous is None
        self._event_filter = FileEventFilter(path_filter, None if is_named else os.geteuid())
        users = [UserDirs(uid, path_filter) for uid in (uids if is_named else [os.geteuid()])]
        folders = [
            folder
            for user in users
            for folder in personal_folders(user, path_filter, in_home=is_named)
        ]
        watches = set()
        for folder in folders:
            with contextlib.suppress(OSError):
                watches.add(structure.watch(folder, _NEW_FOLDERS))
        structure.keep_only(watches)
        # inotify's open does not say whether it is for reading; its close does.
        opens = Mask.OPEN if is_named else Mask.CLOSE_NOWRITE
        marks.replace(dict.fromkeys(folders, opens | _WRITES))
        for user in users if is_named else ():
            marks.ignore(hidden_files(user, path_filter), opens | Mask.CLOSE_WRITE)

    async def _follow_folders(self, structure: Inotify) -> None:
        while True:
            for change in await structure.changes():
                if change.mask & (Mask.ISDIR | Mask.MOVE_SELF | Mask.OVERFLOW):
                    self._is_outdated.set()
            await trio.sleep(_GATHER_SECS)

    async def _follow_mounts(self, mountinfo: int) -> None:
        while True:
            await wait_priority([mountinfo])
            self._is_outdated.set()
            await trio.sleep(_GATHER_SECS)

    async def _follow_users(self, users: set[int]) -> None:
        while True:
            await self._tracker.users_changed(users)
            users = set(self._tracker.users)
            self._is_outdated.set()

    async def _report(self, marks: InodeMarks, feed: Feed) -> None:
        while True:
            events = await marks.events()
            feed.lost(sum(bool(event.mask & Mask.OVERFLOW) for event in events))
            if file_events := self._attribute([*filter(_is_relevant, events)]):
                for event in await trio.to_thread.run_sync(self._event_filter.select, file_events):
                    if admitted := self._rate_limiter.admit(event, trio.current_time()):
                        feed.emit(admitted, admitted.uid)
            await trio.sleep(_GATHER_SECS)

    def _attribute(self, events: list[Event]) -> list[FileEvent]:
        """Merge each process's events for a file, and keep those of apps and any download."""
        masks: defaultdict[tuple[int, str, str], int] = defaultdict(int)
        for event in events:
            mask = Mask.OPEN if event.mask == Mask.CLOSE_NOWRITE else event.mask
            masks[event.pid, event.path, event.name] |= mask
        pids = {event.pid for event in events}
        processes = {pid: self._tracker.find(pid) if pid else None for pid in pids}
        # curl ends as soon as its download does. That is a download all the same.
        takes_writes = self._tracker.scope is None
        return [
            FileEvent(mask, folder, name, processes[pid])
            for (pid, folder, name), mask in masks.items()
            if processes[pid] or self._why_anonymous or (takes_writes and mask & _WRITES)
        ]


def _is_relevant(event: Event) -> bool:
    extension = os.fsencode(event.name).rpartition(b".")[2].lower()
    if event.mask & Mask.ISDIR or not event.name:
        return False
    if event.mask & _WRITES:
        return extension not in _BUILD_PRODUCTS
    return extension in PERSONAL_EXTENSIONS


def _why_anonymous() -> Unavailable | None:
    """Why the kernel will not say which process opens a file, if so."""
    try:
        check_names_processes()
    except PermissionError:
        return Unavailable(
            "no privilege for fanotify", f"{INSTALL_SERVICE}: fanotify needs CAP_SYS_ADMIN"
        )
    except OSError as error:
        why = Unavailable(f"the kernel gives no fanotify ({error.strerror})", lasting=False)
        if is_out_of_resources(error.errno):  # the inotify fallback would be permanent
            raise why from None
        return why
    return None
