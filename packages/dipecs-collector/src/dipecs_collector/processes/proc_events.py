"""The ``proc_events`` source: exec and exit events from the kernel's process connector."""

import socket

import trio

from dipecs_collector.linux.proc_connector import (
    EXEC,
    EXIT,
    FORK,
    MAX_BATCH,
    drops,
    probe,
    receive,
    subscription,
)
from dipecs_collector.processes.tracker import AppTracker
from dipecs_spec.protocols.sources import Feed

MIN_PAUSE_SECS, MAX_PAUSE_SECS = 0.02, 0.16


class ProcEventsSource:
    name = "proc_events"

    def __init__(self, tracker: AppTracker) -> None:
        self._tracker = tracker
        self._drops = 0

    async def run(self, feed: Feed) -> None:
        tracker = self._tracker
        probe()
        while True:
            if self._has_better_source():
                feed.standby(f"{tracker.event_source} reports the same events")
                await self._serve(feed, is_active=False)
            else:
                feed.ready()
                await self._serve(feed, is_active=True)

    def _has_better_source(self) -> bool:
        return self._tracker.event_source not in (None, self.name)

    async def _serve(self, feed: Feed, *, is_active: bool) -> None:
        """Listen or stand by, and return when a better source starts or stops."""
        tracker = self._tracker
        async with trio.open_nursery() as nursery:
            if is_active:
                nursery.start_soon(self._listen, feed)
            while self._has_better_source() != is_active:
                await tracker.source_changed()
            nursery.cancel_scope.cancel()

    async def _listen(self, feed: Feed) -> None:
        tracker = self._tracker
        # Fork events keep an orphan in the scope even if its parent was never seen.
        kinds = [EXIT, EXEC] + [FORK] * (tracker.scope is not None)
        with subscription(kinds) as connector, tracker.using_source(self.name):
            self._drops = 0
            try:
                while True:
                    await trio.lowlevel.wait_readable(connector)
                    # Waking costs far more than reading, so batches grow during a burst.
                    pause = MIN_PAUSE_SECS
                    while count := self._drain(connector, feed):
                        await trio.sleep(pause if count < MAX_BATCH // 2 else 0)
                        pause = min(pause * 2, MAX_PAUSE_SECS)
            finally:
                tracker.forget_forks()

    def _drain(self, connector: socket.socket, feed: Feed) -> int:
        tracker = self._tracker
        events, is_empty = receive(connector)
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
        if is_empty and (lost := drops(connector) - self._drops):
            self._drops += lost
            feed.lost(lost)
            tracker.rescan()
            tracker.forget_forks()
        return len(events)
