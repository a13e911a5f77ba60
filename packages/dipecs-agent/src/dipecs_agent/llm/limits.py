"""Limits requests to a language model: a circuit breaker and a daily budget."""

import attrs

from dipecs_spec import Table, Unsigned

FAILURES_TO_OPEN = 5
FIRST_PAUSE_MS = 30_000
LONGEST_PAUSE_MS = 3_600_000
_DAY_MS = 86_400_000
_KEY = "llm-requests"


class Breaker:
    """Pauses requests after repeated failures, doubling the pause until one succeeds."""

    def __init__(self) -> None:
        self.failures = 0
        self._pause = range(0)

    @property
    def is_open(self) -> bool:
        return self.failures >= FAILURES_TO_OPEN

    def allows(self, now_ms: int) -> bool:
        """Whether a request may go now. Setting the clock back ends a pause."""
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


@attrs.frozen
class DailyRequests:
    """The requests made on one day. ``day`` counts UTC days since 1970."""

    day: int
    requests: Unsigned


@attrs.frozen
class Budget:
    daily_requests: int
    table: Table[DailyRequests]
    key: str = _KEY

    def has_room(self, now_ms: int) -> bool:
        return self._spent(now_ms) < self.daily_requests

    def count(self, now_ms: int) -> None:
        """Count one request. Raises ``OSError`` if it cannot."""
        self.table[self.key] = DailyRequests(now_ms // _DAY_MS, self._spent(now_ms) + 1)

    def share(self, users: int, table: Table[DailyRequests]) -> "Budget":
        """One user's equal share, counted in that user's table."""
        return Budget(max(1, self.daily_requests // users), table, f"{_KEY}-own")

    def _spent(self, now_ms: int) -> int:
        spent = self.table.get(self.key)
        return spent.requests if spent and spent.day == now_ms // _DAY_MS else 0
