"""Counts the requests of a day."""

import attrs

from dipecs_spec.fields import Unsigned
from dipecs_spec.protocols.catalog import Table

_DAY_MS = 86_400_000
_KEY = "llm-requests"


@attrs.frozen
class Spending:
    """``day`` counts UTC days since 1970."""

    day: int
    requests: Unsigned


@attrs.frozen
class Budget:
    daily_requests: int
    table: Table[Spending]

    def take(self, now_ms: int) -> bool:
        """Count one request if the day has room for it. Raises ``OSError`` if it cannot count."""
        day = now_ms // _DAY_MS
        spent = self.table.get(_KEY)
        requests = spent.requests if spent and spent.day == day else 0
        if requests >= self.daily_requests:
            return False
        self.table[_KEY] = Spending(day, requests + 1)
        return True
