"""Stops asking a model that keeps failing."""

FAILURES_TO_OPEN = 5
FIRST_PAUSE_MS = 30_000
LONGEST_PAUSE_MS = 3_600_000


class Breaker:
    """Only an answer ends a run of failures; time does not. Each failed probe doubles the pause."""

    def __init__(self) -> None:
        self.failures = 0
        self._pause = range(0)

    @property
    def is_open(self) -> bool:
        return self.failures >= FAILURES_TO_OPEN

    def allows(self, now_ms: int) -> bool:
        """A clock that is set back ends the pause, and so cannot stretch it."""
        return now_ms not in self._pause

    def succeeded(self) -> None:
        self.failures = 0
        self._pause = range(0)

    def failed(self, now_ms: int, retry_after_secs: float = 0) -> None:
        self.failures += 1
        pause_ms = int(retry_after_secs * 1000)
        if self.is_open:
            back_off_ms = FIRST_PAUSE_MS << (self.failures - FAILURES_TO_OPEN)
            pause_ms = max(pause_ms, min(back_off_ms, LONGEST_PAUSE_MS))
        self._pause = range(now_ms, now_ms + pause_ms)
