"""Tracks whether a user's starting apps are still reading from disk."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import attrs
import trio

from dipecs_action.linux.process import TICKS_PER_SEC, open_processes, status_field
from dipecs_spec.host.processes import AppProcess, ProcessId
from dipecs_spec.protocols.catalog import Resolver

#: A launch that has read nothing for this long is over.
QUIET_SECS = 0.75
#: An app that reads for longer than this is running, not starting.
MAX_LAUNCH_SECS = 30
#: A process that has read less from storage is a short command, or was warm.
COLD_BYTES = 256 << 10


@attrs.frozen
class LaunchReads:
    """The bytes that a launch fetched from storage, and those that it got from read() calls."""

    stored: int
    copied: int


@attrs.define
class _Launch:
    start_ticks: int
    latest_root: AppProcess
    ends_by: float
    stored: dict[ProcessId, int] = attrs.Factory(dict)
    read_at: float = -math.inf


class LaunchActivity:
    """Watches starting apps' ``/proc/PID/io``, since PSI takes seconds to show a cold launch."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._launches: dict[str, _Launch] = {}
        self._read_aheads: dict[str, Callable[[], int]] = {}
        #: By app: when the latest read-ahead ended, in ms, and how much it read.
        self._ended_read_aheads: dict[str, tuple[float, int]] = {}

    def began(self, root: AppProcess) -> None:
        self._drop_old()
        ends_by = time.monotonic() + MAX_LAUNCH_SECS
        launch = self._launches.setdefault(root.app, _Launch(root.id.start_ticks, root, ends_by))
        launch.latest_root, launch.ends_by = root, ends_by

    def latest_root(self, app: str) -> AppProcess | None:
        """The first process of the app's latest start."""
        return self._launches[app].latest_root if app in self._launches else None

    @contextmanager
    def reading_ahead(self, app: str, read_bytes: Callable[[], int]) -> Iterator[None]:
        """Count a read-ahead as the app's own reading, which it hides."""
        self._read_aheads[app] = read_bytes
        try:
            yield
        finally:
            self._read_aheads.pop(app, None)
            self._ended_read_aheads[app] = 1000 * time.time(), read_bytes()

    def read_ahead_bytes(self, app: str, started_ms: int) -> int:
        """How much has been read ahead of this launch so far."""
        if app in self._read_aheads:
            return self._read_aheads[app]()
        ended_ms, read_bytes = self._ended_read_aheads.get(app, (0, 0))
        return read_bytes if ended_ms >= started_ms else 0

    def is_read_ahead(self, app: str) -> bool:
        return app in self._read_aheads and self._read_aheads[app]() > 0

    def reading(self) -> list[str]:
        """The apps that are starting, and have just read from storage."""
        self._drop_old()
        now, launches = trio.current_time(), dict(self._launches)
        running = self._resolver.running() if launches else {}
        for app, launch in launches.items():
            started = [p for p in running.get(app, ()) if p.id.start_ticks >= launch.start_ticks]
            stored = {each: reads.stored for each, reads in self._reads(started).items()}
            has_grown = any(count > launch.stored.get(each, 0) for each, count in stored.items())
            if self.is_read_ahead(app) or (has_grown and sum(stored.values()) >= COLD_BYTES):
                launch.read_at = now
            launch.stored = stored
        return [app for app, launch in launches.items() if now - launch.read_at < QUIET_SECS]

    async def wait_until_over(self) -> None:
        while self.reading():  # noqa: ASYNC110 (no event tells of a process's reads)
            await trio.sleep(QUIET_SECS)

    def reads_since(self, app: str, started_ms: int) -> LaunchReads | None:
        """Sum the reads of the processes that this launch started. None if all have ended."""
        began = time.clock_gettime(time.CLOCK_BOOTTIME) - (time.time() - started_ms / 1000)
        ticks = (began - 0.1) * TICKS_PER_SEC  # both times are rounded
        started = [p for p in self._resolver.running().get(app, ()) if p.id.start_ticks >= ticks]
        if not (reads := self._reads(started).values()):
            return None
        return LaunchReads(sum(each.stored for each in reads), sum(each.copied for each in reads))

    def _drop_old(self) -> None:
        now = time.monotonic()
        self._launches = {app: each for app, each in self._launches.items() if now < each.ends_by}

    def _reads(self, processes: list[AppProcess]) -> dict[ProcessId, LaunchReads]:
        reads = {}
        for process in processes:
            for handle in open_processes([process], self._resolver.uid):
                with suppress(OSError):  # it has ended, or it hides its counts
                    counts = b"\n" + handle.read("io")
                    stored, copied = (
                        status_field(counts, name)[0] for name in (b"read_bytes", b"rchar")
                    )
                    reads[process.id] = LaunchReads(int(stored), int(copied))
        return reads
