"""Finds damage in the state file, and takes out of a damaged one what can still be read."""

import contextlib
import sqlite3
import struct
from collections.abc import Generator
from pathlib import Path
from typing import Any

from dipecs_core.stores.connections import (
    CorruptState,
    StateError,
    as_state_error,
    connect_to_read,
    with_side_files,
)
from dipecs_core.stores.schema import TABLES

#: A longer history is read through only after it has given cause.
CHECKED_WHOLE_BYTES = 16 << 20
_MOST_RECORDS = 1_000_000

# https://sqlite.org/fileformat.html#wal_file_format
_LOG_HEADER = struct.Struct(">I4xI4x8s8x")
_LOG_MAGIC = (0x377F0682, 0x377F0683)
_FRAME_HEADER = struct.Struct(">4xI8s8x")


def check(connection: sqlite3.Connection, path: Path, *, is_suspect: bool) -> None:
    """Raises ``CorruptState``."""
    with as_state_error(path):
        named = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        if not named >= {*TABLES, "decisions", "decision_subjects", "decision_count"}:
            raise CorruptState("the state file is corrupt: a table is missing")
        if is_suspect or not path.is_file() or path.stat().st_size < CHECKED_WHOLE_BYTES:
            checks = ["integrity_check(1)"]
        else:
            checks = [f"quick_check({name})" for name in TABLES]
        if any(connection.execute(f"PRAGMA {each}").fetchall() != [("ok",)] for each in checks):
            raise CorruptState("the state file is corrupt")


def frames_promised(path: Path) -> float:
    """How many frames of the write-ahead log SQLite should accept; infinite if it is no log.

    SQLite stops at the first bad frame without a word. The last commit is left out, since a
    killed writer may not have finished it.
    """
    commits = [0, 0]
    with contextlib.suppress(OSError, struct.error), with_side_files(path)[1].open("rb") as log:
        magic, page_size, salt = _LOG_HEADER.unpack(log.read(_LOG_HEADER.size))
        if magic not in _LOG_MAGIC:
            return float("inf")
        for number, header in enumerate(iter(lambda: log.read(_FRAME_HEADER.size), b""), 1):
            ends_commit, frame_salt = _FRAME_HEADER.unpack(header)
            if ends_commit and frame_salt == salt:
                commits = [commits[-1], number]
            log.seek(page_size, 1)
    return commits[0]


def copy_tables(wreck: Path, into: sqlite3.Connection) -> None:
    """All but the decision records. The undo journal is among them."""
    with _reader(wreck) as source, into:
        into.execute("BEGIN")
        for name in TABLES:
            # The table and its index each list the rows, and one of them may be whole.
            listed = _rows(source, f"SELECT rowid FROM {name} NOT INDEXED")
            listed += _rows(source, f"SELECT rowid FROM {name} ORDER BY owner, key")
            for (rowid,) in dict.fromkeys(listed):
                rows = _rows(source, f"SELECT owner, key, body FROM {name} WHERE rowid = ?", rowid)
                into.executemany(f"INSERT OR IGNORE INTO {name} VALUES (?, ?, ?)", rows)


def record_rows(wreck: Path) -> Generator[list[Any], None, None]:
    """For each record, newest first, its id and its stored parts, or nothing."""
    with _reader(wreck) as source:
        last = _rows(source, "SELECT seq FROM sqlite_sequence")
        last += _rows(source, "SELECT max(seq) FROM decisions")
        newest = next((seq for (seq,) in last if isinstance(seq, int)), 0)
        query = "SELECT record_id, body, reasoning FROM decisions WHERE seq = ?"
        for seq in range(newest, max(0, newest - _MOST_RECORDS), -1):
            yield _rows(source, query, seq)


def _reader(wreck: Path) -> contextlib.closing[sqlite3.Connection]:
    try:
        return contextlib.closing(connect_to_read(wreck))
    except StateError:
        return contextlib.closing(sqlite3.connect(":memory:"))


def _rows(source: sqlite3.Connection, query: str, *parameters: object) -> list[Any]:
    """Those that come before the damage."""
    rows: list[Any] = []
    with contextlib.suppress(sqlite3.DatabaseError, UnicodeDecodeError):
        rows.extend(source.execute(query, parameters))
    return rows
