"""The ``fanotify`` source: emits file activity, and passes a launch's opens to the profiler."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeAlias

import attrs
import trio

from dipecs_collector.files.classify import PERSONAL_EXTENSIONS, FileEvent, FileEventFilter
from dipecs_collector.files.inotify_fallback import watch_folders
from dipecs_collector.files.marks import mark_disks
from dipecs_collector.files.path_filter import MOUNTINFO, PathFilter
from dipecs_collector.files.rate_limit import RateLimiter
from dipecs_collector.linux import procfs
from dipecs_collector.linux.errors import INSTALL_SERVICE, is_out_of_resources
from dipecs_collector.linux.fanotify import (
    CLOSE_WRITE,
    MOVED_TO,
    OPEN,
    QUEUE_EVENTS,
    DescriptorGroup,
    FanotifyEvent,
    Group,
    HandleGroup,
)
from dipecs_collector.linux.pollpri import wait_priority
from dipecs_spec.host.processes import AppProcess
from dipecs_spec.protocols.sources import Feed, Unavailable
from dipecs_spec.raw import FileSystemAccess

# The pause between reads, in which the kernel merges repeated events.
_GATHER_SECS = 0.25
_GATHER_IN_LAUNCH_SECS = 0.1
_GATHER_IN_FLOOD_SECS = 0.02
#: A program opens its libraries before its launch is recognised, so those opens wait this long.
#: That takes longest while any user runs a build.
_DEFER_SECS = 1.0
#: Deferred events per user.
_MAX_DEFERRED = 2 * QUEUE_EVENTS
#: Writes to these are ignored. Any other file may be a download, so its writer is looked up.
_BUILD_PRODUCTS = frozenset((b"o", b"s", b"d", b"a", b"lo", b"res", b"pyc", b"class", b"rmeta"))

_Opens: TypeAlias = list[tuple[int, list[FanotifyEvent]]]
_Uses: TypeAlias = list[tuple[AppProcess | None, list[FanotifyEvent]]]


class Processes(Protocol):
    """What the monitor asks of an ``AppTracker``."""

    scope: int | None

    def find(self, pid: int, /) -> AppProcess | None: ...


class OpenListener(Protocol):
    @property
    def recording(self) -> bool: ...

    def wants(self, pid: int) -> bool: ...

    def opened(self, pid: int, path: str) -> None: ...


@attrs.define(slots=False)
class _Deferred:
    """One process's events, kept until the process is identified or ``until`` passes."""

    pid: int
    until: float
    unrecorded: list[FanotifyEvent]
    unfiltered: list[FanotifyEvent]

    @property
    def size(self) -> int:
        return len(self.unrecorded) or len(self.unfiltered)

    @functools.cached_property
    def uid(self) -> int | None:
        """The process's real uid, or None if it has ended."""
        try:
            return procfs.real_uid(self.pid)
        except OSError:
            return None


def _is_relevant(event: FanotifyEvent) -> bool:
    mask, _, name = event
    extension = name.rpartition(b".")[2].lower()
    if mask & (CLOSE_WRITE | MOVED_TO):
        return extension not in _BUILD_PRODUCTS
    return extension in PERSONAL_EXTENSIONS


class FanotifyMonitor:
    """Watches opens on every local disk, or only the user's own folders without privilege.

    Paths under ``exclude`` are neither emitted nor passed to ``recorder``.
    """

    name = "fanotify"

    def __init__(
        self,
        tracker: Processes,
        *,
        exclude: Sequence[Path] = (),
        recorder: OpenListener | None = None,
    ) -> None:
        self._tracker = tracker
        self._exclude = tuple(map(Path, exclude))
        self._recorder = recorder
        self._rate_limiter = RateLimiter()
        self._event_filter: FileEventFilter

    async def run(self, feed: Feed) -> None:
        with contextlib.ExitStack() as stack:
            why_not = await self._watch_disks(stack, feed)
        await watch_folders(why_not, self._exclude, feed, functools.partial(self._emit, feed))

    async def _watch_disks(self, stack: contextlib.ExitStack, feed: Feed) -> Unavailable:
        """Watch forever, or return the reason why fanotify is unavailable."""
        try:
            descriptors = DescriptorGroup()
        except PermissionError:
            return Unavailable(
                "no privilege for fanotify", f"{INSTALL_SERVICE}: fanotify needs CAP_SYS_ADMIN"
            )
        except OSError as error:
            why_not = Unavailable(f"the kernel gives no fanotify ({error.strerror})", lasting=False)
            if is_out_of_resources(error.errno):  # the inotify fallback would be permanent
                raise why_not from None
            return why_not
        stack.callback(descriptors.close)
        groups: list[Group] = [descriptors]
        handles = None
        with contextlib.suppress(OSError):  # Names in events came with Linux 5.9.
            groups.append(handles := HandleGroup())
            stack.callback(handles.close)
        stack.callback(os.close, mountinfo := os.open(MOUNTINFO, os.O_RDONLY))

        def mark() -> int:
            self._event_filter = FileEventFilter(PathFilter(self._exclude))
            return mark_disks(self._event_filter.path_filter, handles, descriptors)

        if not await trio.to_thread.run_sync(mark):
            return Unavailable("fanotify can mark no disk here")
        feed.ready()
        async with trio.open_nursery() as nursery:
            for group in groups:
                nursery.start_soon(self._drain, group, feed)
            while True:
                await wait_priority([mountinfo])
                await trio.to_thread.run_sync(mark)
                await trio.sleep(_GATHER_SECS)

    async def _drain(self, group: Group, feed: Feed) -> None:
        deferred: list[_Deferred] = []
        while True:
            if not deferred:
                await group.wait()
            batch = await group.read()
            feed.lost(batch.lost)
            # 0 is a process of another PID namespace.
            for pid in (os.getpid(), 0):
                batch.by_pid.pop(pid, None)
            now = trio.current_time()
            until = now + _DEFER_SECS
            deferred += (
                _Deferred(
                    pid,
                    until,
                    file_events if self._recorder else [],
                    [*filter(_is_relevant, file_events)],
                )
                for pid, file_events in batch.by_pid.items()
            )
            opens, uses = self._claim(deferred, now)
            deferred, pushed_out = _still_waiting(deferred, now)
            feed.lost(pushed_out)
            if opens or uses:
                paths, events = await trio.to_thread.run_sync(self._look_up, group, opens, uses)
                if self._recorder:
                    for pid, path in paths:
                        self._recorder.opened(pid, path)
                self._emit(feed, events)
            await trio.sleep(self._pause(batch.size))

    def _pause(self, batch_size: int) -> float:
        if batch_size > QUEUE_EVENTS // 4:
            return _GATHER_IN_FLOOD_SECS
        if self._recorder and self._recorder.recording:
            return _GATHER_IN_LAUNCH_SECS
        return _GATHER_SECS

    def _claim(self, deferred: list[_Deferred], now: float) -> tuple[_Opens, _Uses]:
        """Take the events whose process is now known to be launching, or to be an app's."""
        opens: _Opens = []
        uses: _Uses = []
        for each in deferred:
            if each.unrecorded and self._recorder and self._recorder.wants(each.pid):
                opens.append((each.pid, each.unrecorded))
                each.unrecorded = []
            if not each.unfiltered:
                continue
            if process := self._tracker.find(each.pid):
                uses.append((process, each.unfiltered))
                each.unfiltered = []
            elif now >= each.until and self._tracker.scope is None:
                # curl ends as soon as its download does. That is a download all the same.
                if writes := [event for event in each.unfiltered if event[0] != OPEN]:
                    uses.append((None, writes))
                each.unfiltered = []
        return opens, uses

    def _look_up(
        self, group: Group, opens: _Opens, uses: _Uses
    ) -> tuple[list[tuple[int, str]], list[FileSystemAccess]]:
        """Resolve the events' paths and filter them. Runs in a thread."""
        event_filter = self._event_filter
        path_filter = event_filter.path_filter
        wanted = {folder for _, file_events in (*opens, *uses) for _, folder, _ in file_events}
        folders = {
            folder: usual
            for folder, path in group.folder_paths(wanted).items()
            if path_filter.allows(usual := path_filter.canonical_name(path))
        }
        paths = [
            (pid, path)
            for pid, file_events in opens
            for mask, folder, name in file_events
            if mask & OPEN and folder in folders
            if not path_filter.is_excluded(
                path := f"{folders[folder].rstrip('/')}/{os.fsdecode(name)}"
            )
        ]
        return paths, event_filter.select(
            FileEvent(mask, folders[folder], os.fsdecode(name), process)
            for process, file_events in uses
            for mask, folder, name in file_events
            if folder in folders
        )

    def _emit(self, feed: Feed, events: list[FileSystemAccess]) -> None:
        for event in events:
            if admitted := self._rate_limiter.admit(event, trio.current_time()):
                feed.emit(admitted, admitted.uid)


def _still_waiting(deferred: list[_Deferred], now: float) -> tuple[list[_Deferred], int]:
    """Return the events to keep, and how many were dropped from users over the limit."""
    waiting = [each for each in deferred if each.size and now < each.until]
    if sum(each.size for each in waiting) <= _MAX_DEFERRED:
        return waiting, 0
    kept, pushed_out = [], 0
    taken: Counter[int | None] = Counter()
    for each in reversed(waiting):
        if taken[each.uid] < _MAX_DEFERRED:
            kept.append(each)
            taken[each.uid] += each.size
        else:
            pushed_out += each.size
    return kept[::-1], pushed_out
