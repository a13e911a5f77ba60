"""Exec and exit from the kernel's process connector."""

import socket
from contextlib import nullcontext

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
            if self._is_outranked():
                feed.standby(f"{tracker.feeder} reports the same events")
                await self._serve(feed, is_leading=False)
            else:
                feed.ready()
                await self._serve(feed, is_leading=True)

    def _is_outranked(self) -> bool:
        return self._tracker.feeder not in (None, self.name)

    async def _serve(self, feed: Feed, *, is_leading: bool) -> None:
        """Returns when it is time to take over, or to stand by."""
        tracker = self._tracker
        async with trio.open_nursery() as nursery:
            if is_leading or tracker.scope is not None:
                nursery.start_soon(self._listen, feed, is_leading)
            while self._is_outranked() != is_leading:
                await tracker.feeder_changed()
            nursery.cancel_scope.cancel()

    async def _listen(self, feed: Feed, is_leading: bool) -> None:
        tracker = self._tracker
        # Only fork events keep an orphan in the scope when its parent was never seen.
        kinds = [EXIT] + [EXEC] * is_leading + [FORK] * (tracker.scope is not None)
        with (
            subscription(kinds) as connector,
            tracker.fed_by(self.name) if is_leading else nullcontext(),
        ):
            self._drops = 0
            try:
                while True:
                    await trio.lowlevel.wait_readable(connector)
                    # Waking costs far more than reading, so in a storm the batches grow.
                    pause = MIN_PAUSE_SECS
                    while count := self._drain(connector, feed, is_leading):
                        await trio.sleep(pause if count < MAX_BATCH // 2 else 0)
                        pause = min(pause * 2, MAX_PAUSE_SECS)
            finally:
                tracker.descendants.clear()

    def _drain(self, connector: socket.socket, feed: Feed, is_leading: bool) -> int:
        tracker = self._tracker
        events, is_empty = receive(connector)
        for kind, pid, child in events:
            if kind == FORK:
                tracker.forked(pid, child)
            elif kind == EXEC:
                tracker.executed(pid)
            else:
                tracker.descendants.discard(pid)
                if is_leading:
                    tracker.exited(pid)
        if is_leading:
            feed.count(len(events))
        # After an overflow the kernel drops every event until the queue has been emptied.
        if is_empty and (lost := drops(connector) - self._drops):
            self._drops += lost
            feed.lost(lost)
            tracker.rescan()
            tracker.descendants.clear()  # an exit may be lost, and its pid used again
        return len(events)
