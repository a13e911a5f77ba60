"""Measures the daemon's own CPU time and memory, and stores daily totals."""

import contextlib
import datetime
import os
import time
from pathlib import Path

from dipecs_daemon.status_items import Cost, CostDay
from dipecs_spec import Table

MAX_DAYS = 400


class CostMeter:
    def __init__(self, days: Table[Cost]) -> None:
        self._days = days
        self._started = time.monotonic()
        self._saved = Cost(0, 0, 0)
        self._resident_pages = 0

    def now(self) -> Cost:
        """Return the usage since this process started."""
        with contextlib.suppress(OSError):  # with no descriptor left, reuse the last reading
            self._resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        return Cost(
            uptime_ms=round((time.monotonic() - self._started) * 1000),
            cpu_ms=round(time.process_time() * 1000),
            rss_bytes=self._resident_pages * os.sysconf("SC_PAGE_SIZE"),
        )

    def save(self) -> None:
        """Add to today's row what was spent since the last call."""
        now, today = self.now(), datetime.date.today().isoformat()
        before = self._days.get(today) or Cost(0, 0, 0)
        self._days[today] = Cost(
            uptime_ms=before.uptime_ms + now.uptime_ms - self._saved.uptime_ms,
            cpu_ms=before.cpu_ms + now.cpu_ms - self._saved.cpu_ms,
            rss_bytes=max(before.rss_bytes, now.rss_bytes),
        )
        self._saved = now
        for day in list(self._days)[:-MAX_DAYS]:
            del self._days[day]

    def save_if_due(self) -> None:
        """Save every ten minutes at most. Called after decisions, so never while idle."""
        if self.now().uptime_ms - self._saved.uptime_ms > 600_000:
            with contextlib.suppress(OSError):  # the next write adds it
                self.save()

    def history(self) -> tuple[CostDay, ...]:
        return tuple(
            CostDay(day, cost) for day in sorted(self._days) if (cost := self._days.get(day))
        )
