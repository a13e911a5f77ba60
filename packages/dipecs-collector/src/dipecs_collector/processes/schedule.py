"""Timers for the tracker's scans, which are batched more during a burst of execs."""

import math
import time

import trio

#: The wait before a new process is identified. Most of a build's processes exit sooner.
DELAY_SECS = 0.06
PID_DIFF_SECS = 1.0
BURST_DELAY_SECS = 0.3
BURST_PID_DIFF_SECS = 5.0
BURST_EXECS_PER_SEC = 12
RATE_DECAY_SECS = 2.0


class ScanSchedule:
    """When each kind of scan is next due, on the monotonic clock."""

    def __init__(self) -> None:
        self.due = self.scan_due = self.pid_diff_due = math.inf
        #: Whether a task runs the timers. The forwarder and one-off commands have none.
        self.has_waiter = False
        self._alarm: trio.CancelScope | None = None
        self._executed = -math.inf
        self._exec_rate = 0.0

    def count_exec(self, now: float) -> None:
        decay = math.exp((self._executed - now) / RATE_DECAY_SECS)
        self._exec_rate, self._executed = self._exec_rate * decay + 1 / RATE_DECAY_SECS, now

    @property
    def delay(self) -> float:
        return BURST_DELAY_SECS if self._is_burst else DELAY_SECS

    def wake_in(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        if due < self.due:
            self.due = due
            if self._alarm:
                self._alarm.deadline = min(self._alarm.deadline, trio.current_time() + seconds)

    def scan_in(self, seconds: float) -> None:
        self.scan_due = time.monotonic() + seconds
        self.wake_in(seconds)

    def diff_pids_soon(self) -> None:
        if self.pid_diff_due == math.inf:
            wait = BURST_PID_DIFF_SECS if self._is_burst else PID_DIFF_SECS
            self.pid_diff_due = time.monotonic() + wait
            self.wake_in(wait)

    async def wait(self) -> None:
        self.has_waiter = True
        try:
            with trio.move_on_after(max(0, self.due - time.monotonic())) as self._alarm:
                await trio.sleep_forever()
        finally:
            self._alarm = None

    @property
    def _is_burst(self) -> bool:
        return self._exec_rate > BURST_EXECS_PER_SEC
