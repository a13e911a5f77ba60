"""Profile one launch until it stops reading or exits."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import trio

from dipecs_collector.files.path_filter import PathFilter
from dipecs_collector.processes.launches import SHORT_LIVED_SECS
from dipecs_collector.processes.tracker import AppTracker
from dipecs_collector.profiling.footprint import MAX_FILES, MAX_PROCESSES, Footprint
from dipecs_collector.profiling.layout import LayoutFinder
from dipecs_spec.host.processes import AppProcess
from dipecs_spec.profiles import LaunchObservation

T = TypeVar("T")

#: A launch is over when, past its first seconds, it has stopped reading for a while.
MIN_SECS = 6.0
QUIET_SECS = 3.0
MAX_SECS = 45.0
#: Opens are reported a little after they happen.
LINGER_SECS = 0.5
#: A launch that has cost this much is sampled only every other second.
MAX_CPU_SECS = 1.0
#: A launch that reads less than this from storage was warm.
WARM_BYTES = 1 << 20
#: A command that has run through this many helpers is a job, such as a build, and is ignored.
JOB_HELPERS = 16

_QUIET_PAGES = 64
# Sleep time as a multiple of the CPU time spent sampling.
_SAMPLE_SLEEP_RATIO, _CATCH_SLEEP_RATIO = 5, 15
_TICKS_PER_SEC = os.sysconf("SC_CLK_TCK")


class ProfilingSession:
    """Samples one launch. With ``counts_only`` it skips files, unless the launch is cold."""

    def __init__(
        self, root: AppProcess, tracker: AppTracker, threads: trio.CapacityLimiter
    ) -> None:
        self.root = root
        self.has_entry = tracker.has_entry(root.id.pid)
        self.counts_only = False
        self.cpu_secs = 0.0
        self.alive = {root.id}
        #: Every pid that was ever asked about, and whether it is part of the launch.
        self.pids = {root.id.pid: True}
        self._tracker = tracker
        self._threads = threads
        self._executable = root.executable
        self._helpers: set[str] = set()
        self._finder = LayoutFinder(root.uid)
        self._opened: set[str] = set()
        self._was_running = False
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - root.id.start_ticks / _TICKS_PER_SEC
        # An old process has only now become this app, by exec.
        age = age if age < SHORT_LIVED_SECS else 0
        self._began, self._started_ms = time.monotonic() - age, round((time.time() - age) * 1000)

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    def opened(self, path: str) -> None:
        if len(self._opened) < MAX_FILES:
            self._opened.add(path)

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

    async def run(
        self, exclude: Sequence[Path], report: Callable[[LaunchObservation], None]
    ) -> LaunchObservation | None:
        """Pass provisional observations to ``report``, and return the final one, if any."""
        path_filter = await self._in_thread(PathFilter, exclude)
        footprint, inspected = Footprint(path_filter), None
        progress, busy_at, adopted_at, is_reported = 0, 0.0, 0.0, False
        while True:
            self._follow_execs()
            if inspected != self._executable:
                inspected = self._executable
                await self._in_thread(self._finder.inspect, self.root.id.pid)
            asked, read_bytes, cpu_secs = set(self.alive), footprint.read_bytes or 0, self.cpu_secs
            alive, children = await self._in_thread(footprint.sample, asked, not self.counts_only)
            self.alive -= asked - alive
            self.consider(children)
            self.counts_only &= (footprint.read_bytes or 0) < WARM_BYTES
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
            secs = min(max(age / 6, 0.05, _SAMPLE_SLEEP_RATIO * (self.cpu_secs - cpu_secs)), 1)
            if age >= SHORT_LIVED_SECS and not (is_reported or self.counts_only):
                is_reported = True
                report(await self._observe(path_filter, footprint, provisional=True))
            if self.cpu_secs > MAX_CPU_SECS:
                await self._pause(2)
            elif not self._opened and (footprint.read_bytes or 0) > read_bytes:
                await self._in_thread(
                    footprint.catch_reads, set(self.alive), secs, _CATCH_SLEEP_RATIO
                )
            else:  # a new helper may not last
                await self._pause(secs if self.alive <= asked else secs / 5)

        if not self.alive:
            # A short launch beside a running instance has only handed over, as `firefox URL` does.
            if age < SHORT_LIVED_SECS and (self._was_running or not self.has_entry):
                return None
            if not self.counts_only:
                report(await self._observe(path_filter, footprint, provisional=True))
                await trio.sleep(LINGER_SECS)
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
        if self.counts_only:
            return launch
        return await self._in_thread(footprint.observe, launch, list(self._opened))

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

    def _follow_execs(self) -> None:
        """Update the members after an exec: a wrapper starts the app, or a helper leaves it."""
        for member in list(self.alive):
            if process := self._tracker.find(member.pid):
                if process.app != self.root.app:
                    self.alive.discard(member)
                    self.pids[member.pid] = False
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
