"""The contract of a store of decision records, and one that keeps them in memory."""

import bisect
from collections.abc import Iterator
from typing import Protocol

import attrs

from dipecs_core.stores.erasure import without_app
from dipecs_spec.decisions.records import DecisionOutcome, DecisionRecord
from dipecs_spec.decisions.warming import Settlement
from dipecs_spec.fields import Owner


@attrs.frozen(kw_only=True)
class Query:
    """None, or no outcome, matches all. Both times are inclusive."""

    owner: Owner | None = None
    app: str | None = None
    since_ms: int | None = None
    until_ms: int | None = None
    outcomes: frozenset[DecisionOutcome] = frozenset()
    limit: int = 20


class RecordStore(Protocol):
    """Keeps each owner's newest ``keep`` records, by time and then by order of arrival."""

    keep: int

    def add(self, record: DecisionRecord) -> None: ...

    def settle(self, settlement: Settlement) -> None:
        """Note what became of a warm-up, if its record is still there."""

    def find(self, query: Query) -> list[DecisionRecord]:
        """Newest first."""

    def forget(self, owner: Owner, app: str | None) -> Iterator[None]:
        """Erase an app, or all, from an owner's records. Each item ends a short step."""

    def __len__(self) -> int: ...


def settled(record: DecisionRecord, settlement: Settlement) -> DecisionRecord:
    return attrs.evolve(record, settlements=(*record.settlements, settlement))


class MemoryRecords:
    def __init__(self, keep: int = 100_000) -> None:
        self.keep = keep
        self._records: list[DecisionRecord] = []

    def add(self, record: DecisionRecord) -> None:
        bisect.insort_right(self._records, record, key=lambda stored: stored.time_ms)
        own = [stored for stored in self._records if stored.owner == record.owner]
        for oldest in own[: -self.keep]:
            self._records.remove(oldest)

    def settle(self, settlement: Settlement) -> None:
        self._records = [
            settled(record, settlement) if record.record_id == settlement.record_id else record
            for record in self._records
        ]

    def find(self, query: Query) -> list[DecisionRecord]:
        return [
            record
            for record in reversed(self._records)
            if query.owner in (None, record.owner)
            and (query.app is None or query.app in record.subjects)
            and (query.since_ms is None or record.time_ms >= query.since_ms)
            and (query.until_ms is None or record.time_ms <= query.until_ms)
            and (not query.outcomes or record.outcome in query.outcomes)
        ][: query.limit]

    def forget(self, owner: Owner, app: str | None) -> Iterator[None]:
        left = (
            record if record.owner != owner else without_app(record, app) if app else None
            for record in self._records
        )
        self._records = [record for record in left if record is not None]
        yield

    def __len__(self) -> int:
        return len(self._records)
