"""The ``ebpf`` source: exec and exit events from the scheduler's tracepoints."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import trio

from dipecs_collector.linux.ring import Ring
from dipecs_spec.protocols.sources import Feed

_RECORDS_PER_TURN = 512  # so that other tasks get to run during a burst


class ProcessEvents(Protocol):
    """The methods of ``AppTracker`` that this source calls."""

    def using_source(self, name: str, /) -> AbstractContextManager[object]: ...
    def executed(self, pid: int, /) -> object: ...
    def exited(self, pid: int, /) -> object: ...
    def rescan(self) -> object: ...


class EbpfSource:
    name = "ebpf"

    def __init__(self, tracker: ProcessEvents) -> None:
        self._tracker = tracker
        self.ring = Ring()

    async def run(self, feed: Feed) -> None:
        async with self.ring.written_by("processes"):
            with self._tracker.using_source(self.name):
                feed.ready()
                while True:
                    batch = await self.ring.receive("processes")
                    await self._update_tracker(pids := batch.pids())
                    feed.count(len(pids))
                    if batch.lost:
                        feed.lost(batch.lost)
                        self._tracker.rescan()

    async def _update_tracker(self, pids: Sequence[int]) -> None:
        for number, pid in enumerate(pids, 1):
            if pid > 0:
                self._tracker.executed(pid)
            else:
                self._tracker.exited(-pid)
            if number % _RECORDS_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
