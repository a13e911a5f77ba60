"""Makes a copy of the state file that holds no remains of deleted rows.

``secure_delete`` zeroes a deleted row, but not the copies left behind as rows moved between pages.
VACUUM leaves none but blocks all writes, so VACUUM INTO runs in a thread, and temporary triggers
list the rows that are written meanwhile.
"""

import contextlib
import os
import sqlite3
from pathlib import Path

import trio

from dipecs_core.stores.schema import TABLES

#: Two columns that identify a row of each table.
_KEYS = dict.fromkeys(TABLES, ("owner", "key")) | {"decisions": ("seq", "owner")}


def copy_path(path: Path) -> Path:
    return Path(f"{path}.clean")


async def make_clean_copy(connection: sqlite3.Connection, path: Path, copy: Path) -> None:
    """Close ``connection`` afterwards, also on failure: that drops the triggers."""
    connection.execute("CREATE TEMP TABLE written (name, first, second)")
    for name, (first, second) in _KEYS.items():
        for write, row in (("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old")):
            connection.execute(
                f"CREATE TEMP TRIGGER {name}_{write} AFTER {write} ON main.{name} BEGIN"
                f" INSERT INTO written VALUES ('{name}', {row}.{first}, {row}.{second}); END"
            )
    await trio.to_thread.run_sync(_vacuum_into, path, copy)
    _copy_written_rows(connection, copy)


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


def _copy_written_rows(connection: sqlite3.Connection, copy: Path) -> None:
    connection.execute("ATTACH ? AS copy", (str(copy),))
    connection.execute("PRAGMA copy.journal_mode=MEMORY")  # an incomplete copy is never used
    with connection:
        connection.execute("BEGIN")
        for name, (first, second) in _KEYS.items():
            keys = f"SELECT first, second FROM written WHERE name = '{name}'"
            rows = f"{name} WHERE ({first}, {second}) IN ({keys})"
            connection.execute(f"DELETE FROM copy.{rows}")
            connection.execute(f"INSERT INTO copy.{name} SELECT * FROM main.{rows} ORDER BY rowid")
        connection.execute(
            "INSERT INTO copy.decision_subjects SELECT * FROM main.decision_subjects"
            " WHERE seq IN (SELECT first FROM written WHERE name = 'decisions')"
        )
