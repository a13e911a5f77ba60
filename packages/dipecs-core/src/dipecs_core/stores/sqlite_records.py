"""Decision records in the state file."""

import logging
import sqlite3
import zlib
from collections.abc import Iterator

import attrs

from dipecs_core.stores.database import Database
from dipecs_core.stores.erasure import without_app
from dipecs_core.stores.records import Query, settled
from dipecs_spec.codec import FormatError, from_json, to_json, unstructure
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


def _encode(record: DecisionRecord) -> tuple[str, bytes]:
    """What happened stays plain JSON. What led to it is most of a record, and is deflated."""
    body = unstructure(record)
    reasoning = {key: body.pop(key) for key in ("situation", "decision", "gate", "verdicts")}
    return to_json(body), zlib.compress(to_json(reasoning).encode())


def _text(body: str, reasoning: bytes) -> str:
    """The whole record's JSON again. A damaged one gives text that is no JSON."""
    try:
        return f"{body[:-1]},{zlib.decompress(reasoning).decode()[1:]}"
    except (zlib.error, TypeError):
        return str(body)[:-1]


def _decode(text: str) -> DecisionRecord | None:
    try:
        return from_json(text, DecisionRecord)
    except FormatError as error:
        log.warning("a damaged decision record is passed over: %s", error)
        return None


def _rewrite(connection: sqlite3.Connection, seq: int, record: DecisionRecord) -> None:
    row = (*_encode(record), seq)
    connection.execute("UPDATE decisions SET body = ?, reasoning = ? WHERE seq = ?", row)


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
        row = (record.record_id, record.owner, record.time_ms, record.outcome, *_encode(record))
        with self._database.transaction() as connection:
            added = connection.execute("INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            _index(connection, added.lastrowid, record)
            connection.execute(
                "DELETE FROM decisions WHERE seq IN (SELECT seq FROM decisions"
                " ORDER BY time_ms, seq LIMIT max(0, (SELECT n FROM decision_count) - ?))",
                (self.keep,),
            )

    def settle(self, settlement: Settlement) -> None:
        with self._database.transaction() as connection:
            query = "SELECT seq, body, reasoning FROM decisions WHERE record_id = ?"
            for seq, *stored in connection.execute(query, (settlement.record_id,)).fetchall():
                if record := _decode(_text(*stored)):
                    _rewrite(connection, seq, settled(record, settlement))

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
            f"SELECT body, reasoning FROM decisions WHERE seq IN (SELECT seq FROM {table}"
            f" WHERE {' AND '.join(clauses) or 'true'} {order} LIMIT ?) {order}",
            *given.values(),
            *query.outcomes,
            query.limit,
        )
        return [record for stored in rows if (record := _decode(_text(*stored)))]

    def forget(self, owner: Owner, app: str | None) -> Iterator[None]:
        name = "" if app is None else to_json(app)[1:-1]
        for rows in self._in_steps(owner):
            with self._database.transaction() as connection:
                for seq, _, text in (row for row in rows if name in row[2]):
                    record = None if app is None else _decode(text)
                    if app is not None and record and (left := without_app(record, app)):
                        _rewrite(connection, seq, left)
                        connection.execute("DELETE FROM decision_subjects WHERE seq = ?", (seq,))
                        _index(connection, seq, left)
                    else:
                        connection.execute("DELETE FROM decisions WHERE seq = ?", (seq,))
            yield

    def audit(self, owner: Owner | None) -> Iterator[Audit]:
        """Check each piece of evidence against its SHA-256, in short steps."""
        for rows in self._in_steps(owner):
            records = [(record_id, _decode(text)) for _, record_id, text in rows]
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

    def _in_steps(self, owner: Owner | None) -> Iterator[list[tuple[int, str, str]]]:
        """Each record's sequence number, id and JSON."""
        seq = 0
        while rows := self._database.read(
            "SELECT seq, record_id, body, reasoning FROM decisions WHERE seq > ?"
            " AND +owner = coalesce(?, owner) ORDER BY seq LIMIT ?",
            *(seq, owner, _STEP),
        ):
            yield [(seq, record_id, _text(*stored)) for seq, record_id, *stored in rows]
            seq = rows[-1][0]

    def __len__(self) -> int:
        return int(self._database.read("SELECT n FROM decision_count")[0][0])
