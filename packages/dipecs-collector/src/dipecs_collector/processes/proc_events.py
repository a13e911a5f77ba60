"""The ``proc_events`` source: exec and exit events from the process connector, without eBPF."""

import trio

from dipecs_collector.linux.proc_connector import (
    EXEC,
    EXIT,
    FORK,
    MAX_BATCH,
    Subscription,
    check_permitted,
    probe,
    subscription,
)
from dipecs_collector.processes.tracker import AppTracker
from dipecs_spec.protocols.sources import Feed

MIN_PAUSE_SECS, MAX_PAUSE_SECS = 0.02, 0.16


class ProcEventsSource:
    """Listens only once ``after`` is set: pass ``EbpfSource.has_tried`` if that source runs."""

    name = "proc_events"

    def __init__(self, tracker: AppTracker, after: trio.Event | None = None) -> None:
        self._tracker = tracker
        self._after = after
        self._drops = 0

    async def run(self, feed: Feed) -> None:
        tracker = self._tracker
        check_permitted()
        if self._after is not None:
            await self._after.wait()
        while True:
            while self._has_better_source():
                feed.standby(f"{tracker.event_source} reports the same events")
                await tracker.source_changed()
            await probe()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._listen, feed)
                while not self._has_better_source():
                    await tracker.source_changed()
                nursery.cancel_scope.cancel()

    def _has_better_source(self) -> bool:
        return self._tracker.event_source not in (None, self.name)

    async def _listen(self, feed: Feed) -> None:
        tracker, self._drops = self._tracker, 0
        # Fork events keep an orphan in the scope even if its parent was never seen.
        kinds = [EXIT, EXEC] + [FORK] * (tracker.scope is not None)
        async with subscription(kinds) as connector:
            try:
                with tracker.using_source(self.name):
                    feed.ready()
                    while True:
                        await trio.lowlevel.wait_readable(connector.socket)
                        # Waking costs more than reading, so batches grow during a burst.
                        pause = MIN_PAUSE_SECS
                        while count := await self._drain(connector, feed):
                            await trio.sleep(pause if count < MAX_BATCH else 0)
                            pause = min(pause * 2, MAX_PAUSE_SECS)
            finally:
                tracker.forget_forks()

    async def _drain(self, connector: Subscription, feed: Feed) -> int:
        tracker = self._tracker
        events = await connector.receive()
        for kind, pid, child in events:
            if kind == FORK:
                tracker.forked(pid, child)
            elif kind == EXEC:
                tracker.executed(pid)
            else:
                tracker.descendants.discard(pid)
                tracker.exited(pid)
        feed.count(len(events))
        # After an overflow the kernel drops every event until the queue has been emptied.
        if len(events) < MAX_BATCH and (lost := connector.drops() - self._drops):
            self._drops += lost
            feed.lost(lost)
            tracker.rescan()
            tracker.forget_forks()
        return len(events)
