"""Launches and exits as events, with scanning where no better source tells of processes."""

import logging
import math
import time
from collections import deque

from dipecs_collector.tracker import AppTracker
from dipecs_spec.raw import AppLaunched
from dipecs_spec.sources import Feed

log = logging.getLogger(__name__)

POLL_SECS = 1.0
#: The share of a core for full scans, which alone find an exec in an old process.
SCAN_SHARE = 0.0004
MAX_SCAN_SECS = 30.0


class ProcSource:
    name = "proc"

    def __init__(self, tracker: AppTracker) -> None:
        self._tracker = tracker
        self._census: list[bytes] = []
        self._next_scan = 0.0
        self._costs = deque([0.0], maxlen=2)

    async def run(self, feed: Feed) -> None:
        tracker = self._tracker
        hidden = tracker.reader.is_partial
        is_scanning = None
        next_poll = 0.0
        while True:
            if is_scanning != (is_scanning := tracker.feeder is None):
                notes = ["scanning, as no source of process events is active"] * is_scanning
                notes += ["/proc has hidepid: other users' processes are hidden"] * hidden
                feed.ready("; ".join(notes) or None)
            if is_scanning and next_poll <= time.monotonic():
                self._poll()
                next_poll = time.monotonic() + POLL_SECS
            reports, short_lived = tracker.settle()
            if short_lived:
                feed.count(short_lived)
            for report in reports:
                verb = "launched" if isinstance(report.event, AppLaunched) else "exited"
                log.debug("%s %s, pid %d", report.event.package_name, verb, report.pid)
                feed.emit(report.event, report.uid)
            await tracker.wait(next_poll - time.monotonic() if is_scanning else math.inf)

    def _poll(self) -> None:
        # loadavg ends in "running/tasks last-pid": if neither moved, nothing started or ended.
        census = (self._tracker.proc_root / "loadavg").read_bytes().partition(b"/")[2].split()
        pids_changed, self._census = census != self._census, census
        if self._next_scan <= time.monotonic():
            before = time.thread_time()
            self._tracker.rescan()
            self._costs.append(time.thread_time() - before)
            cost = min(self._costs)  # one scan that had much to discover says little of the next
            self._next_scan = time.monotonic() + min(cost / SCAN_SHARE, MAX_SCAN_SECS)
        self._tracker.poll(pids_changed=pids_changed)
