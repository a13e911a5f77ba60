"""The ``ebpf`` source: the starts and exits that the filter in the kernel lets through."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import trio

from dipecs_collector._native import lib
from dipecs_collector.linux.process_filter import MAPS, ProcessFilter
from dipecs_collector.linux.ring import Ring
from dipecs_spec.protocols.sources import Feed

_RECORDS_PER_TURN = 16  # so that other tasks get to run during a burst
_REPORT = lib.DP_HELPER | lib.DP_LASTING
_AGE_SECS = {0: 0, lib.DP_HELPER: lib.DP_HELPER_MS / 1000, lib.DP_LASTING: lib.DP_LASTING_MS / 1000}


class ProcessEvents(Protocol):
    """The methods of ``AppTracker`` that this source calls."""

    def using_source(self, name: str, /) -> AbstractContextManager[object]: ...
    def using_filter(self, kernel: ProcessFilter, /) -> AbstractContextManager[object]: ...
    def identify(self, pid: int, age_secs: float, /) -> object: ...
    def exited(self, pid: int, /) -> object: ...
    def rescan(self) -> object: ...


class EbpfSource:
    name = "ebpf"

    def __init__(self, tracker: ProcessEvents) -> None:
        self._tracker = tracker
        self.ring = Ring()
        #: Set once the programs have been attached, or have failed to.
        self.has_tried = trio.Event()

    async def run(self, feed: Feed) -> None:
        try:
            await self._listen(feed)
        finally:
            self.has_tried.set()

    async def _listen(self, feed: Feed) -> None:
        tracker = self._tracker
        async with self.ring.written_by("processes", MAPS) as descriptors:
            with tracker.using_filter(ProcessFilter(descriptors)), tracker.using_source(self.name):
                self.has_tried.set()
                feed.ready()
                while True:
                    batch = await self.ring.receive("processes")
                    await self._update_tracker(records := batch.pids())
                    feed.count(len(records))
                    if batch.lost:
                        feed.lost(batch.lost)
                        tracker.rescan()

    async def _update_tracker(self, records: Sequence[int]) -> None:
        for number, record in enumerate(records, 1):
            if record > 0:
                self._tracker.identify(record & ~_REPORT, _AGE_SECS[record & _REPORT])
            else:
                self._tracker.exited(-record)
            if number % _RECORDS_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
