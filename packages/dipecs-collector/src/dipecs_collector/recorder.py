"""Learns what each launch reads, from ordinary use: no ptrace, and nothing is evicted."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

import attrs
import trio

from dipecs_collector.files.places import Places
from dipecs_collector.launches import SHORT_LIVED_SECS
from dipecs_collector.recording import process_files
from dipecs_collector.recording.footprint import MAX_FILES, MAX_PROCESSES, Footprint
from dipecs_spec.processes import AppProcess, ProcessId
from dipecs_spec.profiles import LaunchObservation

T = TypeVar("T")
_log = logging.getLogger(__name__)

#: A launch is over when, past its first seconds, it has stopped reading for a while.
MIN_SECS = 6.0
QUIET_SECS = 3.0
MAX_SECS = 45.0
#: Opens are reported a little after they happen.
LINGER_SECS = 0.5
MAX_RECORDINGS = 5
#: So that a build's compilers leave room for an app.
MAX_COMMAND_RECORDINGS = 2
#: All recordings together may use this share of a core, and save it up for a burst.
CPU_SHARE = 0.005
CPU_BURST_SECS = 1.5

_QUIET_PAGES = 64
_CATCH_REST = 15
_TICKS_PER_SEC = os.sysconf("SC_CLK_TCK")


class Tracker(Protocol):
    launch_listeners: list[Callable[[AppProcess], None]]

    def find(self, pid: int) -> AppProcess | None: ...

    def has_entry(self, pid: int) -> bool: ...

    def running(self, uid: int) -> Mapping[str, Sequence[AppProcess]]: ...


@attrs.define(eq=False)
class _Recording:
    root: AppProcess
    has_entry: bool
    alive: set[ProcessId]
    #: Every pid that was ever asked about, and whether it is part of the launch.
    pids: dict[int, bool]
    opened: set[str] = attrs.field(factory=set, repr=False)
    members: int = 1

    @property
    def age(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.root.id.start_ticks / _TICKS_PER_SEC

    def admit(self, process: AppProcess | None) -> None:
        root = self.root
        if (
            process
            and (process.app, process.uid) == (root.app, root.uid)
            and process.id.start_ticks >= root.id.start_ticks
            and not self.pids.get(process.id.pid)
            and self.members < MAX_PROCESSES
        ):
            self.members += 1
            self.pids[process.id.pid] = True
            self.alive.add(process.id)


class LaunchRecorder:
    """Reports each launch early, as provisional, and once more when it is over.

    Files under ``exclude`` are never part of an observation.
    """

    def __init__(
        self,
        tracker: Tracker,
        on_observation: Callable[[LaunchObservation], None],
        *,
        exclude: Sequence[Path] = (),
    ) -> None:
        self._tracker = tracker
        self._on_observation = on_observation
        self._exclude = exclude
        self._recordings: dict[tuple[int, str], _Recording] = {}
        # A stuck process blocks whoever reads its maps. That costs a recording, not a new thread.
        self._threads = trio.CapacityLimiter(MAX_RECORDINGS)
        self._cpu_secs, self._cpu_at = CPU_BURST_SECS, time.monotonic()

    @property
    def recording(self) -> bool:
        return bool(self._recordings)

    def wants(self, pid: int) -> bool:
        """Whether this process is part of a launch that is being recorded."""
        recordings = list(self._recordings.values())
        if undecided := [each for each in recordings if pid not in each.pids]:
            with suppress(OSError):
                parent = process_files.status(pid).parent
                for recording in undecided:
                    if recording.pids.get(parent):
                        self._consider(recording, [pid])
        return any(each.pids.get(pid) for each in recordings)

    def opened(self, pid: int, path: str) -> None:
        for recording in self._recordings.values():
            if recording.pids.get(pid) and len(recording.opened) < MAX_FILES:
                recording.opened.add(path)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:

            def launched(root: AppProcess) -> None:
                if recording := self._begin(root):
                    nursery.start_soon(self._record, recording)

            self._tracker.launch_listeners.append(launched)
            try:
                await trio.sleep_forever()
            finally:
                self._tracker.launch_listeners.remove(launched)

    def _begin(self, root: AppProcess) -> _Recording | None:
        key = root.uid, root.app
        if (earlier := self._recordings.get(key)) and earlier.alive:
            return None
        has_entry = self._tracker.has_entry(root.id.pid)
        others = [each for each in self._recordings.values() if each is not earlier]
        commands = sum(not each.has_entry for each in others)
        if len(others) >= MAX_RECORDINGS or not (
            has_entry or (commands < MAX_COMMAND_RECORDINGS and self._cpu_left() > 0)
        ):
            return None
        self._recordings[key] = _Recording(root, has_entry, {root.id}, {root.id.pid: True})
        return self._recordings[key]

    def _consider(self, recording: _Recording, pids: Iterable[int]) -> None:
        """A terminal's or a launcher's children are not its own: the tracker knows which are."""
        for pid in pids:
            if pid not in recording.pids and len(recording.pids) < 2 * MAX_PROCESSES:
                recording.pids[pid] = False
                recording.admit(self._tracker.find(pid))

    async def _record(self, recording: _Recording) -> None:
        key = recording.root.uid, recording.root.app
        try:
            with trio.move_on_after(2 * MAX_SECS):
                await self._follow(recording)
        except OSError as error:
            _log.warning("could not record a launch of %s: %s", key[1], error.strerror)
        finally:
            if self._recordings.get(key) is recording:
                del self._recordings[key]

    async def _follow(self, recording: _Recording) -> None:
        root = recording.root
        started_ms = round((time.time() - recording.age) * 1000)
        footprint = await self._in_thread(lambda: Footprint(Places(self._exclude)))
        executable, is_reported, was_running = root.executable, False, False
        progress, busy_at, adopted_at = 0, 0.0, 0.0

        async def report(*, provisional: bool) -> None:
            launch = LaunchObservation(
                app=root.app,
                uid=root.uid,
                started_ms=started_ms,
                executable=executable,
                files=(),
                read_bytes=None,
                provisional=provisional,
            )
            opened = list(recording.opened)
            self._on_observation(await self._in_thread(footprint.observe, launch, opened))

        while True:
            asked, read_bytes = set(recording.alive), footprint.read_bytes
            alive, children = await self._in_thread(footprint.sample, asked)
            recording.alive -= asked - alive
            self._consider(recording, children)
            age = recording.age
            if root.id in alive and (now := self._tracker.find(root.id.pid)):
                executable = now.executable or executable  # a wrapper has become the program
            if not recording.alive or age > max(1, 2 * adopted_at):
                adopted_at = age
                was_running |= self._adopt_orphans(recording)
            if footprint.progress >= progress + _QUIET_PAGES:
                progress, busy_at = footprint.progress, age
            if not recording.alive or age >= min(MAX_SECS, max(MIN_SECS, busy_at + QUIET_SECS)):
                break
            if age >= SHORT_LIVED_SECS and not is_reported:
                is_reported = True
                await report(provisional=True)
            secs = min(max(age / 6, 0.05), 1)
            if self._cpu_left() <= 0:
                await self._pause(recording, 2)
            elif not recording.alive <= asked:
                continue  # a new helper may not last
            elif not recording.opened and (footprint.read_bytes or 0) > (read_bytes or 0):
                await self._in_thread(footprint.catch_reads, alive, secs, _CATCH_REST)
            else:
                await self._pause(recording, secs)

        if not recording.alive:
            # A short launch beside a running instance has only handed over, as `firefox URL` does.
            if age < SHORT_LIVED_SECS and (was_running or not recording.has_entry):
                return
            await report(provisional=True)
            await trio.sleep(LINGER_SECS)
        await report(provisional=False)

    def _adopt_orphans(self, recording: _Recording) -> bool:
        """Add helpers that left their parent. Returns whether an older instance is running."""
        root, began = recording.root, time.thread_time()
        processes = self._tracker.running(root.uid).get(root.app, ())
        self._cpu_secs -= time.thread_time() - began
        for process in processes:
            recording.admit(process)
        return any(process.id.start_ticks < root.id.start_ticks for process in processes)

    async def _pause(self, recording: _Recording, secs: float) -> None:
        """Until the next sample is due, or the root process exits."""
        with trio.move_on_after(secs):
            if recording.root.id in recording.alive:
                with suppress(OSError):
                    pidfd = os.pidfd_open(recording.root.id.pid)
                    try:
                        await trio.lowlevel.wait_readable(pidfd)
                        return
                    finally:
                        os.close(pidfd)
            await trio.sleep_forever()

    def _cpu_left(self) -> float:
        now = time.monotonic()
        self._cpu_secs = min(CPU_BURST_SECS, self._cpu_secs + (now - self._cpu_at) * CPU_SHARE)
        self._cpu_at = now
        return self._cpu_secs

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        def timed() -> tuple[T, float]:
            began = time.thread_time()
            return work(*arguments), time.thread_time() - began

        result, secs = await trio.to_thread.run_sync(
            timed, abandon_on_cancel=True, limiter=self._threads
        )
        self._cpu_secs = max(self._cpu_left() - secs, -CPU_BURST_SECS)
        return result
