"""Detects corruption in the state file, and copies the readable rows out of a corrupt one."""

import contextlib
import sqlite3
import struct
from pathlib import Path
from typing import Any

import trio

from dipecs_core.stores.connections import CorruptState, StateError, connect_to_read
from dipecs_core.stores.database import Database
from dipecs_core.stores.records import RecordStore, decode
from dipecs_core.stores.schema import TABLES

#: In a larger file, the decision records are checked only after a sign of corruption.
FULL_CHECK_BYTES = 16 << 20
_MAX_RECORDS = 1_000_000

# https://sqlite.org/fileformat.html#wal_file_format
_LOG_HEADER = struct.Struct(">I4xI4x8s8x")
_LOG_MAGIC = (0x377F0682, 0x377F0683)
_FRAME_HEADER = struct.Struct(">4xI8s8x")


def check(connection: sqlite3.Connection, path: Path, *, is_suspect: bool) -> None:
    """Run SQLite's integrity check. Raises ``CorruptState`` or SQLite's own error."""
    names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    if not names >= {*TABLES, "decisions", "decision_subjects", "decision_count"}:
        raise CorruptState("the state file is corrupt: a table is missing")
    is_full = is_suspect or path.stat().st_size < FULL_CHECK_BYTES
    checks = ["integrity_check(1)"] if is_full else [f"quick_check({name})" for name in TABLES]
    if any(connection.execute(f"PRAGMA {each}").fetchall() != [("ok",)] for each in checks):
        raise CorruptState("the state file is corrupt")


def committed_wal_frames(path: Path) -> float:
    """Count the frames that SQLite should accept from the log; infinite if its header is bad.

    SQLite silently stops at the first bad frame. The last commit is left out, since a
    killed writer may not have finished it.
    """
    commits = [0, 0]
    with contextlib.suppress(OSError, struct.error), Path(f"{path}-wal").open("rb") as log:
        magic, page_size, salt = _LOG_HEADER.unpack(log.read(_LOG_HEADER.size))
        if magic not in _LOG_MAGIC:
            return float("inf")
        for number, header in enumerate(iter(lambda: log.read(_FRAME_HEADER.size), b""), 1):
            ends_commit, frame_salt = _FRAME_HEADER.unpack(header)
            if ends_commit and frame_salt == salt:
                commits = [commits[-1], number]
            log.seek(page_size, 1)
    return commits[0]


def copy_tables(corrupt: Path, into: sqlite3.Connection) -> None:
    """Copy the readable rows of the key-value tables, which include the undo journal."""
    with _reader(corrupt) as source, into:
        into.execute("BEGIN")
        for name in TABLES:
            # The table and its index each list the rows, and one of them may be intact.
            listed = _rows(source, f"SELECT rowid FROM {name} NOT INDEXED")
            listed += _rows(source, f"SELECT rowid FROM {name} ORDER BY owner, key")
            for (rowid,) in dict.fromkeys(listed):
                rows = _rows(source, f"SELECT owner, key, body FROM {name} WHERE rowid = ?", rowid)
                into.executemany(f"INSERT OR IGNORE INTO {name} VALUES (?, ?, ?)", rows)


async def copy_records(corrupt: Path, into: Database) -> None:
    """Copy the readable decision records, newest first. Safe to interrupt and run again."""
    records = RecordStore(into, keep=2**31)
    with _reader(corrupt) as source:
        last = _rows(source, "SELECT seq FROM sqlite_sequence")
        last += _rows(source, "SELECT max(seq) FROM decisions")
        newest = next((seq for (seq,) in last if isinstance(seq, int)), 0)
        # One query a row, because a scan would stop at the first corrupt page.
        query = "SELECT record_id, body, reasoning FROM decisions WHERE seq = ?"
        for seq in range(newest, max(0, newest - _MAX_RECORDS), -1):
            for record_id, *stored in _rows(source, query, seq):
                is_copied = into.read("SELECT 1 FROM decisions WHERE record_id = ?", record_id)
                if not is_copied and (record := decode(*stored)):
                    records.add(record)
            await trio.lowlevel.checkpoint()


def _reader(corrupt: Path) -> contextlib.closing[sqlite3.Connection]:
    try:
        return contextlib.closing(connect_to_read(corrupt))
    except StateError:
        return contextlib.closing(sqlite3.connect(":memory:"))


def _rows(source: sqlite3.Connection, query: str, *parameters: object) -> list[Any]:
    """Return the rows that the query yields before it meets corruption."""
    rows: list[Any] = []
    with contextlib.suppress(sqlite3.DatabaseError, UnicodeDecodeError):
        rows.extend(source.execute(query, parameters))
    return rows
