"""Adds up what reading ahead of launches has saved, in all and by day."""

import attrs

from dipecs_core.payoff.ledger import MAX_DAYS, local_day
from dipecs_spec.decisions.warming import ReadAheadDay, ReadAheadTotals
from dipecs_spec.evidence import ReadAhead
from dipecs_spec.protocols.catalog import Table

_KEY = "read-ahead"


@attrs.frozen
class ReadAheadLedger:
    """The stored state. It names no app."""

    totals: ReadAheadTotals = attrs.Factory(ReadAheadTotals)
    days: tuple[ReadAheadDay, ...] = ()


class ReadAheadPayoff:
    def __init__(self, table: Table[ReadAheadLedger]) -> None:
        self._table = table
        self.ledger = table.get(_KEY) or ReadAheadLedger()

    def add(self, evidence: ReadAhead, now_ms: int) -> None:
        by_day = {entry.day: entry.totals for entry in self.ledger.days}
        today = local_day(now_ms)
        by_day[today] = _plus(by_day.get(today, ReadAheadTotals()), evidence)
        days = tuple(ReadAheadDay(day, by_day[day]) for day in sorted(by_day)[-MAX_DAYS:])
        self._table[_KEY] = self.ledger = ReadAheadLedger(_plus(self.ledger.totals, evidence), days)

    def forget(self) -> None:
        if self.ledger.days:
            self._table[_KEY] = self.ledger = ReadAheadLedger()


def _plus(totals: ReadAheadTotals, evidence: ReadAhead) -> ReadAheadTotals:
    return ReadAheadTotals(
        launches=totals.launches + 1,
        read_bytes=totals.read_bytes + evidence.read_bytes,
        wasted_bytes=totals.wasted_bytes + evidence.wasted_bytes,
        saved_ms=totals.saved_ms + evidence.saved_ms,
    )
