"""Profile one launch until it stops reading or exits."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from dipecs_collector.linux import procfs
from dipecs_collector.linux.path_filter import PathFilter
from dipecs_collector.processes.launches import SHORT_LIVED_SECS
from dipecs_collector.processes.tracker import AppTracker
from dipecs_collector.profiling.footprint import MAX_PROCESSES, Footprint
from dipecs_collector.profiling.layout import LayoutFinder
from dipecs_collector.profiling.trace import Tracer
from dipecs_spec.host.processes import AppProcess
from dipecs_spec.profiles import FileOrigin, LaunchObservation, LaunchProfile, total_bytes

T = TypeVar("T")

#: After this many recorded launches, a profile is stable.
STABLE_LAUNCHES = 2
#: A launch is over when, past its first seconds, it has stopped reading for a while.
MIN_SECS = 6.0
QUIET_SECS = 2.0
MAX_SECS = 45.0
#: A launch that has cost this much is sampled only every other second.
MAX_CPU_SECS = 1.0
#: A launch is warm while it reads less from storage than this, or than a share of its profile,
#: and DiPECS reads less than a larger share ahead of it.
WARM_BYTES = 256 << 10
WARM_SHARE, WARM_SHARE_AHEAD = 0.005, 0.1
#: The pauses between the checks of whether a launch is still warm.
WARM_CHECK_SECS = (0.01, 0.04, 0.15, 0.4, 1.7)
#: A recording that starts later than this has missed too much to show what is no longer used.
LATE_SECS = 0.8
#: A command that has run through this many helpers is a job, such as a build, and is ignored.
JOB_HELPERS = 16

_QUIET_PAGES = 64
# A trace misses nothing between samples.
_TRACED_PAUSE_SECS = 0.7
# Sleep time as a multiple of the CPU time spent sampling.
_SAMPLE_SLEEP_RATIO, _CATCH_SLEEP_RATIO = 5, 15
# The same for a launch that reads nothing new, as after a warm-up.
_WARM_SLEEP_RATIO = 50
_TICKS_PER_SEC = os.sysconf("SC_CLK_TCK")


@attrs.frozen(kw_only=True)
class Means:
    """What a recording leaves out, and how it may hear of opens."""

    exclude: Sequence[Path]
    tracer: Tracer | None
    may_watch: bool


class ProfilingSession:
    """Records one launch. ``known`` is the profile that the app has so far."""

    def __init__(
        self,
        root: AppProcess,
        known: LaunchProfile | None,
        tracker: AppTracker,
        threads: trio.CapacityLimiter,
    ) -> None:
        self.root = root
        self.has_entry = tracker.has_entry(root.id.pid)
        self.known = known
        self.is_stable = known is not None and _is_stable(known)
        self.cpu_secs = 0.0
        self.alive = {root.id}
        #: Every pid that was ever asked about, and whether it is part of the launch.
        self.pids = {root.id.pid: True}
        self._tracker = tracker
        self._threads = threads
        self._executable = root.executable
        self._helpers: set[str] = set()
        self._finder = LayoutFinder(root.uid)
        self._was_running = False
        self._is_late = False
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - root.id.start_ticks / _TICKS_PER_SEC
        # An old process has only now become this app, by exec.
        age = age if age < 2 * SHORT_LIVED_SECS else 0
        self._began, self._started_ms = time.monotonic() - age, round((time.time() - age) * 1000)

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    def consider(self, pids: Iterable[int]) -> None:
        """Add those of these pids that the tracker assigns to this launch's app."""
        for pid in pids:
            if pid not in self.pids and len(self.pids) < MAX_PROCESSES:
                self.pids[pid] = False
                self._admit(self._tracker.find(pid))

    def _admit(self, process: AppProcess | None) -> None:
        root = self.root
        if (
            process
            and (process.app, process.uid) == (root.app, root.uid)
            and process.id.start_ticks >= root.id.start_ticks
            and not self.pids.get(process.id.pid)
            and len(self.alive) < MAX_PROCESSES
        ):
            self.pids[process.id.pid] = True
            self.alive.add(process.id)

    async def stays_warm(self, known: LaunchProfile) -> bool:
        """Watch the launch's first seconds, at next to no cost, until much is read for it."""
        pid, own_before = self.root.id.pid, procfs.own_read_bytes()
        size = total_bytes(known.files)
        most, most_ahead = (max(WARM_BYTES, size * part) for part in (WARM_SHARE, WARM_SHARE_AHEAD))
        for secs in WARM_CHECK_SECS:
            await trio.sleep(secs)
            # What is read ahead of the launch is counted for this process.
            if procfs.own_read_bytes() - own_before >= most_ahead:
                return False
            if (read := await self._in_thread(_read_by_tree, pid)) is None or read >= most:
                return read is None
        return True

    async def run(
        self, means: Means, report: Callable[[LaunchObservation], None]
    ) -> LaunchObservation | None:
        """Pass provisional observations to ``report``, and return the final one, if any."""

        def prepare() -> tuple[PathFilter, Footprint]:
            self._finder.inspect(self.root.id.pid)  # a launch script soon execs
            path_filter = PathFilter(means.exclude)
            return path_filter, Footprint(path_filter, self.known)

        self._is_late = self.age > LATE_SECS
        path_filter, footprint = await self._in_thread(prepare)
        try:
            if means.tracer:
                await self._in_thread(footprint.start_trace, means.tracer, self.root.uid)
            if means.may_watch and not footprint.trace:
                await self._in_thread(footprint.start_watch)
            return await self._follow(path_filter, footprint, report)
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(footprint.close)

    async def _follow(
        self,
        path_filter: PathFilter,
        footprint: Footprint,
        report: Callable[[LaunchObservation], None],
    ) -> LaunchObservation | None:
        inspected = self._executable
        progress, busy_at, adopted_at, is_reported = 0, 0.0, 0.0, False
        while True:
            self._follow_execs(footprint)
            if inspected != self._executable:
                inspected = self._executable
                await self._in_thread(self._finder.inspect, self.root.id.pid)
            asked, read_bytes, cpu_secs = set(self.alive), footprint.read_bytes or 0, self.cpu_secs
            alive, children = await self._in_thread(footprint.sample, asked)
            self.alive -= asked - alive
            self.consider(children)
            if not self.has_entry and sum(self.pids.values()) - len(self.alive) >= JOB_HELPERS:
                return None
            age = self.age
            if not self.alive or age > max(1, 2 * adopted_at):
                adopted_at = age
                self._adopt_orphans()
            if footprint.progress >= progress + _QUIET_PAGES:
                progress, busy_at = footprint.progress, age
            if not self.alive or age >= min(MAX_SECS, max(MIN_SECS, busy_at + QUIET_SECS)):
                break
            is_routine = self.is_stable and (footprint.read_bytes or 0) < WARM_BYTES
            ratio = _WARM_SLEEP_RATIO if is_routine else _SAMPLE_SLEEP_RATIO
            secs = min(max(age / 6, 0.05, ratio * (self.cpu_secs - cpu_secs)), 1)
            if age >= SHORT_LIVED_SECS and self.alive <= asked and not (is_reported or self.known):
                is_reported = True
                report(await self._observe(path_filter, footprint, provisional=True))
            if self.cpu_secs > MAX_CPU_SECS:
                await self._pause(2)
            elif footprint.trace and self.alive <= asked:
                await self._pause(max(secs, _TRACED_PAUSE_SECS))
            elif not footprint.trace and (footprint.read_bytes or 0) > read_bytes:
                await self._in_thread(
                    footprint.catch_reads, set(self.alive), secs, _CATCH_SLEEP_RATIO
                )
            else:  # a new helper may not last
                await self._pause(secs if self.alive <= asked or is_routine else secs / 5)

        # A short launch beside a running instance has only handed over, as `firefox URL` does.
        if not self.alive and age < SHORT_LIVED_SECS and (self._was_running or not self.has_entry):
            return None
        return await self._observe(path_filter, footprint, provisional=False)

    async def describe_start(self, exclude: Sequence[Path]) -> LaunchObservation:
        """Return an observation without files, for a launch that is not profiled."""
        await self._in_thread(self._finder.inspect, self.root.id.pid)
        return await self._describe(
            await self._in_thread(PathFilter, exclude), None, provisional=True
        )

    async def _observe(
        self, path_filter: PathFilter, footprint: Footprint, *, provisional: bool
    ) -> LaunchObservation:
        launch = await self._describe(path_filter, footprint.read_bytes, provisional=provisional)
        seen = await self._in_thread(footprint.observe, launch)
        return attrs.evolve(seen, heard_opens=False) if self._is_late else seen

    async def _describe(
        self, path_filter: PathFilter, read_bytes: int | None, *, provisional: bool
    ) -> LaunchObservation:
        return LaunchObservation(
            app=self.root.app,
            uid=self.root.uid,
            started_ms=self._started_ms,
            executable=None
            if path_filter.is_excluded(self._executable or "")
            else self._executable,
            files=(),
            read_bytes=read_bytes,
            provisional=provisional,
            unattended=True,
            layout=await self._in_thread(self._finder.layout, path_filter, list(self._helpers)),
        )

    def _follow_execs(self, footprint: Footprint) -> None:
        """Update the members after an exec: a wrapper starts the app, or a helper leaves it."""
        for member in list(self.alive):
            if process := self._tracker.find(member.pid):
                if process.app != self.root.app:
                    self.alive.discard(member)
                    self.pids[member.pid] = False
                    footprint.leave(member.pid)
                elif member == self.root.id:
                    self._executable = process.executable or self._executable
                elif process.executable and len(self._helpers) < MAX_PROCESSES:
                    self._helpers.add(process.executable)

    def _adopt_orphans(self) -> None:
        began = time.thread_time()
        for process in self._tracker.running(self.root.uid).get(self.root.app, ()):
            self._was_running |= process.id.start_ticks < self.root.id.start_ticks
            self._admit(process)
        self.cpu_secs += time.thread_time() - began

    async def _pause(self, secs: float) -> None:
        """Sleep until the next sample is due or the root process exits."""
        with trio.move_on_after(secs):
            if self.root.id in self.alive:
                with suppress(OSError, AttributeError):  # Termux's Python has no pidfd_open
                    pidfd = os.pidfd_open(self.root.id.pid)
                    try:
                        await trio.lowlevel.wait_readable(pidfd)
                        return
                    finally:
                        os.close(pidfd)
            await trio.sleep_forever()

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        def timed() -> tuple[T, float]:
            began = time.thread_time()
            return work(*arguments), time.thread_time() - began

        result, secs = await trio.to_thread.run_sync(
            timed, abandon_on_cancel=True, limiter=self._threads
        )
        self.cpu_secs += secs
        return result


def _is_stable(profile: LaunchProfile) -> bool:
    """A profile of release 0.4.0 or of ``dipecs learn`` may hold documents to be pruned."""
    return (
        profile.launches >= STABLE_LAUNCHES
        and any(file.first_use for file in profile.files)
        and all(file.origin in (FileOrigin.APP, FileOrigin.PROGRAM) for file in profile.files)
    )


def _read_by_tree(root: int) -> int | None:
    """What a process and its descendants have read from storage. None if it has ended."""
    read, pids = None, [root]
    for pid in pids:
        with suppress(OSError):
            read = procfs.read_bytes(pid) + (read or 0)
            pids += procfs.children_of_thread(pid, pid)[: MAX_PROCESSES - len(pids)]
    return read
