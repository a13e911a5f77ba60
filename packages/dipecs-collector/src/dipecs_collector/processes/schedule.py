"""When the tracker next has work, and how long it lets work gather."""

import math
import time

import trio

#: Most processes of a build are gone by then, and so cost nothing to identify.
GRACE_SECS = 0.06
SWEEP_SECS = 1.0
STORM_GRACE_SECS = 0.3
STORM_SWEEP_SECS = 5.0
STORM_EXECS_PER_SEC = 12
STORM_MEMORY_SECS = 2.0


class Agenda:
    """Times are on the monotonic clock."""

    def __init__(self) -> None:
        self.due = self.scan_due = self.sweep_due = math.inf
        #: Whether a task waits for the timers. A feeder or a command has none.
        self.is_attended = False
        self._alarm: trio.CancelScope | None = None
        self._executed = -math.inf
        self._exec_rate = 0.0

    def count_exec(self, now: float) -> None:
        decay = math.exp((self._executed - now) / STORM_MEMORY_SECS)
        self._exec_rate, self._executed = self._exec_rate * decay + 1 / STORM_MEMORY_SECS, now

    @property
    def grace(self) -> float:
        return STORM_GRACE_SECS if self._is_storm else GRACE_SECS

    def wake_in(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        if due < self.due:
            self.due = due
            if self._alarm:
                self._alarm.deadline = min(self._alarm.deadline, trio.current_time() + seconds)

    def scan_in(self, seconds: float) -> None:
        self.scan_due = time.monotonic() + seconds
        self.wake_in(seconds)

    def sweep_soon(self) -> None:
        if self.sweep_due == math.inf:
            wait = STORM_SWEEP_SECS if self._is_storm else SWEEP_SECS
            self.sweep_due = time.monotonic() + wait
            self.wake_in(wait)

    async def wait(self) -> None:
        self.is_attended = True
        try:
            with trio.move_on_after(max(0, self.due - time.monotonic())) as self._alarm:
                await trio.sleep_forever()
        finally:
            self._alarm = None

    @property
    def _is_storm(self) -> bool:
        return self._exec_rate > STORM_EXECS_PER_SEC
