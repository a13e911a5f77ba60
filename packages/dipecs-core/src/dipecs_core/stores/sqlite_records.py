"""Decision records in the state file."""

import logging
import sqlite3
from collections.abc import Iterator

import attrs

from dipecs_core.stores.database import Database
from dipecs_core.stores.erasure import without_app
from dipecs_core.stores.records import Query, settled
from dipecs_spec.codec import FormatError, from_json, to_json
from dipecs_spec.fields import Owner
from dipecs_spec.records import DecisionRecord
from dipecs_spec.warming import Settlement

_STEP = 100

log = logging.getLogger(__name__)


@attrs.frozen
class Audit:
    """One step of a check of the stored evidence. ``damaged`` holds record ids."""

    checked: int
    damaged: tuple[str, ...]


def _decode(body: str) -> DecisionRecord | None:
    try:
        return from_json(body, DecisionRecord)
    except FormatError as error:
        log.warning("a damaged decision record is passed over: %s", error)
        return None


def _index(connection: sqlite3.Connection, seq: int | None, record: DecisionRecord) -> None:
    connection.executemany(
        "INSERT INTO decision_subjects VALUES (?, ?, ?, ?, ?)",
        [(name, record.time_ms, seq, record.owner, record.outcome) for name in record.subjects],
    )


class SqliteRecords:
    def __init__(self, database: Database, keep: int = 100_000) -> None:
        self.keep = keep
        self._database = database

    def add(self, record: DecisionRecord) -> None:
        row = (record.record_id, record.owner, record.time_ms, record.outcome, to_json(record))
        with self._database.transaction() as connection:
            added = connection.execute("INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?)", row)
            _index(connection, added.lastrowid, record)
            connection.execute(
                "DELETE FROM decisions WHERE seq IN (SELECT seq FROM decisions"
                " ORDER BY time_ms, seq LIMIT max(0, (SELECT n FROM decision_count) - ?))",
                (self.keep,),
            )

    def settle(self, settlement: Settlement) -> None:
        with self._database.transaction() as connection:
            query = "SELECT seq, body FROM decisions WHERE record_id = ?"
            for seq, body in connection.execute(query, (settlement.record_id,)).fetchall():
                if record := _decode(body):
                    row = (to_json(settled(record, settlement)), seq)
                    connection.execute("UPDATE decisions SET body = ? WHERE seq = ?", row)

    def find(self, query: Query) -> list[DecisionRecord]:
        # Either table's index holds all that a filter needs, so no body is read in vain.
        table = "decisions" if query.app is None else "decision_subjects"
        filters = {
            "subject = ?": query.app,
            "owner = ?": query.owner,
            "time_ms >= ?": query.since_ms,
            "time_ms <= ?": query.until_ms,
        }
        given = {clause: value for clause, value in filters.items() if value is not None}
        clauses = list(given)
        if query.outcomes:
            clauses.append(f"outcome IN ({', '.join('?' * len(query.outcomes))})")
        order = "ORDER BY time_ms DESC, seq DESC"
        rows = self._database.read(
            f"SELECT body FROM decisions WHERE seq IN (SELECT seq FROM {table}"
            f" WHERE {' AND '.join(clauses) or 'true'} {order} LIMIT ?) {order}",
            *given.values(),
            *query.outcomes,
            query.limit,
        )
        return [record for (body,) in rows if (record := _decode(body))]

    def forget(self, owner: Owner, app: str | None) -> Iterator[None]:
        for rows in self._containing(to_json(app)[1:-1] if app else "", owner):
            with self._database.transaction() as connection:
                for seq, _, body in rows:
                    record = _decode(body) if app else None
                    if app and record and (left := without_app(record, app)):
                        row = (to_json(left), seq)
                        connection.execute("UPDATE decisions SET body = ? WHERE seq = ?", row)
                        connection.execute("DELETE FROM decision_subjects WHERE seq = ?", (seq,))
                        _index(connection, seq, left)
                    else:
                        connection.execute("DELETE FROM decisions WHERE seq = ?", (seq,))
            yield

    def audit(self, owner: Owner | None) -> Iterator[Audit]:
        """Check each piece of evidence against its SHA-256, in short steps."""
        for rows in self._containing("", owner):
            records = [(record_id, _decode(body)) for _, record_id, body in rows]
            yield Audit(
                len(records),
                tuple(
                    record_id
                    for record_id, record in records
                    if record is None or not all(result.is_intact for result in record.results)
                ),
            )

    def outcomes(self, owner: Owner | None) -> dict[str, int]:
        """How many of the kept records ended in each way."""
        query = (
            "SELECT outcome, count(*) FROM decisions WHERE owner = coalesce(?, owner) GROUP BY 1"
        )
        return dict(self._database.read(query, owner))

    def _containing(self, text: str, owner: Owner | None) -> Iterator[list[tuple[int, str, str]]]:
        seq = 0
        while rows := self._database.read(
            "SELECT seq, record_id, body FROM decisions WHERE seq > ?"
            " AND +owner = coalesce(?, owner) AND instr(body, ?) ORDER BY seq LIMIT ?",
            *(seq, owner, text, _STEP),
        ):
            yield rows
            seq = rows[-1][0]

    def __len__(self) -> int:
        return int(self._database.read("SELECT n FROM decision_count")[0][0])
