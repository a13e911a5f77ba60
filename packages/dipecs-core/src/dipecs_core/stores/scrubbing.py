"""Rewrites the state file without the remains of deleted rows.

``secure_delete`` zeroes a deleted row, but not the copies that were left as rows moved between
pages. VACUUM leaves none, but bars all writing for as long as it takes.
"""

import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from dipecs_core.stores.connections import StateError
from dipecs_core.stores.schema import TABLES

#: Two columns that identify a row of each table.
_KEYS = dict.fromkeys(TABLES, ("owner", "key")) | {"decisions": ("seq", "owner")}
_WRITES = {"INSERT": "new", "UPDATE": "new", "DELETE": "old"}


def copy_of(path: Path) -> Path:
    return Path(f"{path}.clean")


@contextlib.asynccontextmanager
async def clean_copy(connection: sqlite3.Connection, path: Path) -> AsyncIterator[Path]:
    """Made in a thread. What the connection wrote in the meantime is then carried over."""
    copy = copy_of(path)
    try:
        _note_writes(connection)
        await trio.to_thread.run_sync(_vacuum_into, path, copy)
        _carry_over(connection, copy)
        yield copy
    except sqlite3.ProgrammingError:  # the connection was closed
        raise StateError("the state file was opened anew in the meantime; try again") from None
    finally:
        with contextlib.suppress(sqlite3.Error):
            _stop_noting(connection)
        copy.unlink(missing_ok=True)


def in_place(connection: sqlite3.Connection) -> None:
    """For a file that another program has open, and that therefore cannot be replaced."""
    connection.execute("VACUUM")
    [(blocked, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if blocked:
        raise StateError("another program is reading the state file; close it and try again")


def _note_writes(connection: sqlite3.Connection) -> None:
    connection.execute("CREATE TEMP TABLE written (name, first, second)")
    for name, (first, second) in _KEYS.items():
        for write, row in _WRITES.items():
            connection.execute(
                f"CREATE TEMP TRIGGER {name}_{write} AFTER {write} ON main.{name} BEGIN"
                f" INSERT INTO written VALUES ('{name}', {row}.{first}, {row}.{second}); END"
            )


def _stop_noting(connection: sqlite3.Connection) -> None:
    for name in _KEYS:
        for write in _WRITES:
            connection.execute(f"DROP TRIGGER IF EXISTS temp.{name}_{write}")
    connection.execute("DROP TABLE IF EXISTS temp.written")


def _vacuum_into(path: Path, copy: Path) -> None:
    copy.unlink(missing_ok=True)
    copy.touch(0o600)
    if os.geteuid() == 0:  # root may be working on a user's folder
        os.chown(copy, path.stat().st_uid, path.stat().st_gid, follow_symlinks=False)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.execute("PRAGMA cache_size=-512")
        reader.execute("VACUUM INTO ?", (str(copy),))
    with copy.open("rb") as written:
        os.fsync(written)


def _carry_over(connection: sqlite3.Connection, copy: Path) -> None:
    connection.execute("ATTACH ? AS copy", (str(copy),))
    try:
        connection.execute("PRAGMA copy.journal_mode=MEMORY")  # a half-made copy is never used
        with connection:
            connection.execute("BEGIN")
            for name, (first, second) in _KEYS.items():
                keys = f"SELECT first, second FROM written WHERE name = '{name}'"
                rows = f"{name} WHERE ({first}, {second}) IN ({keys})"
                connection.execute(f"DELETE FROM copy.{rows}")
                connection.execute(
                    f"INSERT INTO copy.{name} SELECT * FROM main.{rows} ORDER BY rowid"
                )
            connection.execute(
                "INSERT INTO copy.decision_subjects SELECT * FROM main.decision_subjects"
                " WHERE seq IN (SELECT first FROM written WHERE name = 'decisions')"
            )
    finally:
        connection.execute("DETACH copy")
