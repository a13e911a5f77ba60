"""The ``proc`` source: emits app launches and exits, and scans if no process events arrive."""

import logging
import threading
import time
from collections import deque

import trio

from dipecs_collector.linux.task_count import await_change, read_tasks
from dipecs_collector.processes.tracker import AppTracker
from dipecs_spec.protocols.sources import Feed
from dipecs_spec.raw import AppLaunched

log = logging.getLogger(__name__)

#: The share of a core for full scans, which alone find an exec in an old process.
SCAN_SHARE = 0.0005
MAX_SCAN_SECS = 30.0


class ProcSource:
    name = "proc"

    def __init__(self, tracker: AppTracker) -> None:
        self._tracker = tracker
        self._is_partial = False

    async def run(self, feed: Feed) -> None:
        tracker = self._tracker
        self._is_partial = tracker.reader.is_partial
        tracker.on_short_lived = feed.count
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._publish, feed)
            nursery.start_soon(tracker.entry_points.run, tracker.find_starts)
            while True:
                async with trio.open_nursery() as scanning:
                    if tracker.event_source is None:
                        scanning.start_soon(self._scan, feed)
                    self._report(feed)
                    await tracker.source_changed()
                    scanning.cancel_scope.cancel()

    def _report(self, feed: Feed) -> None:
        tracker, reader = self._tracker, self._tracker.reader
        how = f"method: {reader.method}"
        if reader.stepped_down:
            how += f" ({reader.stepped_down.reason})"
        notes = {
            "the scope has exited, so only what it left behind is watched": tracker.scope_has_ended,
            "scanning, as no source of process events is active": tracker.event_source is None,
            how: True,
            "/proc has hidepid: other users' processes are hidden": self._is_partial,
        }
        remedy = reader.stepped_down.remedy if reader.stepped_down else None
        feed.ready("; ".join(note for note, holds in notes.items() if holds), remedy)

    async def _publish(self, feed: Feed) -> None:
        while True:
            reports, short_lived = self._tracker.process_due()
            if short_lived:
                feed.count(short_lived)
            for report in reports:
                verb = "launched" if isinstance(report.event, AppLaunched) else "exited"
                log.debug("%s %s, pid %d", report.event.package_name, verb, report.pid)
                feed.emit(report.event, report.uid)
            self._report(feed)
            await self._tracker.wait()

    async def _scan(self, feed: Feed) -> None:
        tracker, stop = self._tracker, threading.Event()
        costs = deque([0.0], maxlen=2)
        tasks, next_scan = read_tasks(tracker.proc_root), 0.0
        try:
            while True:
                if next_scan <= time.monotonic():
                    before = time.thread_time()
                    tracker.rescan()
                    # Use the cheaper of the last two scans, as one may have found many processes.
                    costs.append(time.thread_time() - before)
                    next_scan = time.monotonic() + min(min(costs) / SCAN_SHARE, MAX_SCAN_SECS)
                until = time.monotonic() if tracker.has_recent_pids else next_scan
                old, tasks = await trio.to_thread.run_sync(
                    await_change, tracker.proc_root, tasks, until, stop, abandon_on_cancel=True
                )
                tracker.scan_new_pids(tasks.pids_since(old))
                self._report(feed)
        finally:
            stop.set()
