"""The ``fanotify`` source: file activity for the pipeline, and a launch's files for its profile."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeAlias

import attrs
import trio

from dipecs_collector.files.activity import Activity
from dipecs_collector.files.classify import PERSONAL_EXTENSIONS, Sifter, Sighting
from dipecs_collector.files.folders import watch_folders
from dipecs_collector.files.marks import mark_disks
from dipecs_collector.files.path_filter import MOUNTINFO, PathFilter
from dipecs_collector.linux import procfs
from dipecs_collector.linux.fanotify import (
    CLOSE_WRITE,
    MOVED_TO,
    OPEN,
    QUEUE_EVENTS,
    DescriptorGroup,
    Group,
    HandleGroup,
    Touch,
)
from dipecs_collector.linux.pollpri import wait_priority
from dipecs_collector.linux.privilege import INSTALL_SERVICE
from dipecs_collector.linux.transient_errors import is_out_of_resources
from dipecs_spec.host.processes import AppProcess
from dipecs_spec.protocols.sources import Feed, Unavailable
from dipecs_spec.raw import FileSystemAccess

# Events gather in the kernel between reads, where a process's repeats merge and wake nobody.
_GATHER_SECS = 0.25
_GATHER_IN_LAUNCH_SECS = 0.1
_GATHER_IN_FLOOD_SECS = 0.02
#: A program opens its libraries before its launch is recognised, so those opens wait this long.
#: That takes longest while any user runs a build.
_HOLD_SECS = 1.0
#: For each user.
_MOST_HELD = 2 * QUEUE_EVENTS
#: Any other written file may be a download, and costs finding out who wrote it.
_BUILD_PRODUCTS = frozenset((b"o", b"s", b"d", b"a", b"lo", b"res", b"pyc", b"class", b"rmeta"))

_Opens: TypeAlias = list[tuple[int, list[Touch]]]
_Uses: TypeAlias = list[tuple[AppProcess | None, list[Touch]]]


class Tracker(Protocol):
    @property
    def scope(self) -> int | None: ...

    def find(self, pid: int) -> AppProcess | None: ...


class Recorder(Protocol):
    @property
    def recording(self) -> bool: ...

    def wants(self, pid: int) -> bool: ...

    def opened(self, pid: int, path: str) -> None: ...


@attrs.define(slots=False)
class _Held:
    """One process's events of one batch: those not yet recorded, and those not yet sifted."""

    pid: int
    until: float
    unrecorded: list[Touch]
    unsifted: list[Touch]

    @property
    def size(self) -> int:
        return len(self.unrecorded) or len(self.unsifted)

    @functools.cached_property
    def uid(self) -> int | None:
        """None once the process has ended."""
        try:
            return procfs.real_uid(self.pid)
        except OSError:
            return None


def _is_notable(touch: Touch) -> bool:
    mask, _, name = touch
    extension = name.rpartition(b".")[2].lower()
    if mask & (CLOSE_WRITE | MOVED_TO):
        return extension not in _BUILD_PRODUCTS
    return extension in PERSONAL_EXTENSIONS


class FanotifyMonitor:
    """Watches opens on every local disk, or without privilege the user's own folders.

    Nothing under ``exclude`` is emitted or told to the recorder.
    """

    name = "fanotify"

    def __init__(
        self, tracker: Tracker, *, exclude: Sequence[Path] = (), recorder: Recorder | None = None
    ) -> None:
        self._tracker = tracker
        self._exclude = tuple(map(Path, exclude))
        self._recorder = recorder
        self._activity = Activity()
        self._sifter: Sifter

    async def run(self, feed: Feed) -> None:
        with contextlib.ExitStack() as stack:
            lack = await self._watch_disks(stack, feed)
        await watch_folders(lack, self._exclude, feed, functools.partial(self._tell, feed))

    async def _watch_disks(self, stack: contextlib.ExitStack, feed: Feed) -> Unavailable:
        """Returns only if fanotify is not to be had, and says why."""
        try:
            descriptors = DescriptorGroup()
        except PermissionError:
            return Unavailable(
                "no privilege for fanotify", f"{INSTALL_SERVICE}: fanotify needs CAP_SYS_ADMIN"
            )
        except OSError as error:
            lack = Unavailable(f"the kernel gives no fanotify ({error.strerror})", lasting=False)
            if is_out_of_resources(error.errno):  # stepping down would be for good
                raise lack from None
            return lack
        stack.callback(descriptors.close)
        groups: list[Group] = [descriptors]
        handles = None
        with contextlib.suppress(OSError):  # Names in events came with Linux 5.9.
            groups.append(handles := HandleGroup())
            stack.callback(handles.close)
        stack.callback(os.close, mountinfo := os.open(MOUNTINFO, os.O_RDONLY))

        def mark() -> int:
            self._sifter = Sifter(PathFilter(self._exclude))
            return mark_disks(self._sifter.places, handles, descriptors)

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
        held: list[_Held] = []
        while True:
            if not held:
                await group.wait()
            batch = await group.read()
            feed.lost(batch.lost)
            # 0 is a process of another PID namespace.
            for pid in (os.getpid(), 0):
                batch.by_pid.pop(pid, None)
            now = trio.current_time()
            until = now + _HOLD_SECS
            held += (
                _Held(
                    pid, until, touches if self._recorder else [], [*filter(_is_notable, touches)]
                )
                for pid, touches in batch.by_pid.items()
            )
            opens, uses = self._claim(held, now)
            held, pushed_out = _still_waiting(held, now)
            feed.lost(pushed_out)
            if opens or uses:
                paths, events = await trio.to_thread.run_sync(self._look_up, group, opens, uses)
                self._record(paths)
                self._tell(feed, events)
            await trio.sleep(self._pause(batch.size))

    def _pause(self, batch_size: int) -> float:
        if batch_size > QUEUE_EVENTS // 4:
            return _GATHER_IN_FLOOD_SECS
        if self._recorder and self._recorder.recording:
            return _GATHER_IN_LAUNCH_SECS
        return _GATHER_SECS

    def _claim(self, held: list[_Held], now: float) -> tuple[_Opens, _Uses]:
        """Take the events whose process is now known to be launching, or to be an app's."""
        opens: _Opens = []
        uses: _Uses = []
        for each in held:
            if each.unrecorded and self._recorder and self._recorder.wants(each.pid):
                opens.append((each.pid, each.unrecorded))
                each.unrecorded = []
            if not each.unsifted:
                continue
            if process := self._tracker.find(each.pid):
                uses.append((process, each.unsifted))
                each.unsifted = []
            elif now >= each.until and self._tracker.scope is None:
                # curl ends as soon as its download does. That is a download all the same.
                if writes := [touch for touch in each.unsifted if touch[0] != OPEN]:
                    uses.append((None, writes))
                each.unsifted = []
        return opens, uses

    def _look_up(
        self, group: Group, opens: _Opens, uses: _Uses
    ) -> tuple[list[tuple[int, str]], list[FileSystemAccess]]:
        """Runs in a thread. Each folder is looked up once, however many of its files are named."""
        sifter = self._sifter
        places = sifter.places
        wanted = {folder for _, touches in (*opens, *uses) for _, folder, _ in touches}
        folders = {
            folder: usual
            for folder, path in group.folder_paths(wanted).items()
            if places.allows(usual := places.usual_name(path))
        }
        paths = [
            (pid, path)
            for pid, touches in opens
            for mask, folder, name in touches
            if mask & OPEN and folder in folders
            if not places.is_excluded(path := f"{folders[folder].rstrip('/')}/{os.fsdecode(name)}")
        ]
        return paths, sifter.sift(
            Sighting(mask, folders[folder], os.fsdecode(name), process)
            for process, touches in uses
            for mask, folder, name in touches
            if folder in folders
        )

    def _record(self, paths: list[tuple[int, str]]) -> None:
        if self._recorder:
            for pid, path in paths:
                self._recorder.opened(pid, path)

    def _tell(self, feed: Feed, events: list[FileSystemAccess]) -> None:
        for event in events:
            if admitted := self._activity.admit(event, trio.current_time()):
                feed.emit(admitted, admitted.uid)


def _still_waiting(held: list[_Held], now: float) -> tuple[list[_Held], int]:
    """And how many events gave way: the oldest of the user who floods."""
    waiting = [each for each in held if each.size and now < each.until]
    if sum(each.size for each in waiting) <= _MOST_HELD:
        return waiting, 0
    kept, pushed_out = [], 0
    taken: Counter[int | None] = Counter()
    for each in reversed(waiting):
        if taken[each.uid] < _MOST_HELD:
            kept.append(each)
            taken[each.uid] += each.size
        else:
            pushed_out += each.size
    return kept[::-1], pushed_out
