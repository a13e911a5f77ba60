"""The state file: its schema, its version, and tables of JSON values."""

import contextlib
import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar, get_args

from dipecs_spec.codec import FormatError, from_json, to_json
from dipecs_spec.fields import Owner

T = TypeVar("T")
TableName = Literal["profiles", "leases", "models", "payoffs", "switches", "costs"]

log = logging.getLogger(__name__)

# Migration N takes a file from format version N to N + 1. A released one never changes.
# ``owner`` has no declared type, so that a uid stays a number and a device's name a string.
_MIGRATIONS = (
    "".join(
        f"CREATE TABLE {name} (owner NOT NULL, key TEXT NOT NULL, body TEXT NOT NULL,"
        " UNIQUE (owner, key));"
        for name in ("profiles", "leases", "models", "payoffs", "switches", "costs")
    )
    + """
    CREATE TABLE decisions (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        record_id TEXT NOT NULL,
        owner NOT NULL,
        time_ms INTEGER NOT NULL,
        outcome TEXT NOT NULL,
        body TEXT NOT NULL,
        reasoning BLOB NOT NULL
    );
    CREATE INDEX decisions_by_id ON decisions (record_id);
    CREATE INDEX decisions_by_time ON decisions (time_ms, seq, owner, outcome);
    CREATE TABLE decision_subjects (
        subject TEXT NOT NULL,
        time_ms INTEGER NOT NULL,
        seq INTEGER NOT NULL REFERENCES decisions ON DELETE CASCADE,
        owner NOT NULL,
        outcome TEXT NOT NULL,
        PRIMARY KEY (subject, time_ms, seq)
    ) WITHOUT ROWID;
    CREATE INDEX decision_subjects_by_seq ON decision_subjects (seq);

    -- count(*) reads a whole index, which is too much for every insert.
    CREATE TABLE decision_count (n INTEGER NOT NULL);
    INSERT INTO decision_count VALUES (0);
    CREATE TRIGGER decision_added AFTER INSERT ON decisions
        BEGIN UPDATE decision_count SET n = n + 1; END;
    CREATE TRIGGER decision_removed AFTER DELETE ON decisions
        BEGIN UPDATE decision_count SET n = n - 1; END;
    """,
)
FORMAT_VERSION = len(_MIGRATIONS)
_CHECKED_WHOLE_BYTES = 16 * 2**20


class StateError(OSError):
    """The state file cannot be used. The message says why."""


class CorruptState(StateError):
    pass


def _suspicion(path: Path) -> Path:
    """Left beside a file in which corruption was met, for the next start to find."""
    return path.with_suffix(".suspect")


@contextlib.contextmanager
def _as_state_error(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            if path:
                with contextlib.suppress(OSError):
                    _suspicion(path).touch(0o600)
            raise CorruptState(f"the state file is corrupt: {error}") from error
        if path and not shutil.disk_usage(path.parent).free:
            raise StateError("the disk that holds the state file is full") from error
        raise StateError(f"the state file cannot be used: {error}") from error


class Database:
    """Opens, and creates or migrates, the file at ``path``; with None, one in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        if path is not None and not path.exists():
            # SQLite would make it readable to all. It gives its side files the same mode.
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        with _as_state_error(self._path):
            self._connection = sqlite3.connect(path or ":memory:", isolation_level=None)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @classmethod
    def recovering(cls, path: Path) -> Self:
        """Like the constructor, but a corrupt file is set aside and a new one begun."""
        try:
            with contextlib.ExitStack() as stack:
                database = stack.enter_context(contextlib.closing(cls(path)))
                # A long history is read through only after it has given cause.
                is_brief = path.stat().st_size < _CHECKED_WHOLE_BYTES
                whole = is_brief or _suspicion(path).exists()
                for part in ("1",) if whole else get_args(TableName):
                    if database.read(f"PRAGMA quick_check({part})") != [("ok",)]:
                        raise CorruptState("the state file is corrupt")
                stack.pop_all()
                return database
        except CorruptState as error:
            aside = f"{path}.corrupt-{time.time_ns()}"
            for suffix in ("", "-wal", "-shm"):
                with contextlib.suppress(FileNotFoundError):
                    Path(f"{path}{suffix}").rename(aside + suffix)
            log.warning("%s; it is kept as %s, and a new one is begun", error, Path(aside).name)
            return cls(path)
        finally:
            with contextlib.suppress(OSError):
                _suspicion(path).unlink()

    def _prepare(self) -> None:
        if (version := self._version()) > FORMAT_VERSION:
            raise StateError(
                f"the state file has format version {version}, and this DiPECS reads up to "
                f"{FORMAT_VERSION}: upgrade DiPECS, or choose another --state-dir"
            )
        # In WAL mode, NORMAL loses no commit when the process dies. A power cut may, but that
        # also ends every process that the undo journal speaks of.
        for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
            self.read(f"PRAGMA {pragma}")
        self.read("PRAGMA secure_delete=ON")
        self.read("PRAGMA cache_size=-512")
        for number, script in enumerate(_MIGRATIONS[version:], version + 1):
            try:
                with _as_state_error(self._path), self._connection:
                    self._connection.executescript(
                        f"BEGIN IMMEDIATE; {script}; PRAGMA user_version={number}; COMMIT"
                    )
            except StateError:
                if self._version() < number:  # else another process was quicker
                    raise

    def _version(self) -> int:
        return int(self.read("PRAGMA user_version")[0][0])

    def read(self, query: str, *parameters: object) -> list[Any]:
        with _as_state_error(self._path):
            return self._connection.execute(query, parameters).fetchall()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with _as_state_error(self._path), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def table(self, name: TableName, owner: Owner, kind: type[T]) -> "StoredTable[T]":
        return StoredTable(self, name, owner, kind)

    def owners(self) -> set[Owner]:
        """Everyone of whom something is stored."""
        names = ("decisions", *get_args(TableName))
        rows = self.read(" UNION ".join(f"SELECT owner FROM {name}" for name in names))
        return {owner for (owner,) in rows}

    def scrub(self) -> None:
        """Leave no copy of deleted data in free pages or in the write-ahead log."""
        self.read("VACUUM")
        [(blocked, _, _)] = self.read("PRAGMA wal_checkpoint(TRUNCATE)")
        if blocked:
            raise StateError("another program is reading the state file; close it and try again")

    def close(self) -> None:
        self._connection.close()


class StoredTable(Generic[T]):
    """One owner's values in one table. Keys iterate in the order of their last write."""

    def __init__(self, database: Database, name: TableName, owner: Owner, kind: Any) -> None:
        self._database = database
        self._name = name
        self._owner = owner
        self._kind = kind

    def get(self, key: str, /) -> T | None:
        query = f"SELECT body FROM {self._name} WHERE owner = ? AND key = ?"
        for (body,) in self._database.read(query, self._owner, key):
            try:
                value: T = from_json(body, self._kind)
                return value
            except FormatError as error:
                log.warning("a damaged row of %s is passed over: %s", self._name, error)
        return None

    def __setitem__(self, key: str, value: T, /) -> None:
        row = (self._owner, key, to_json(value, self._kind))
        with self._database.transaction() as connection:
            connection.execute(f"REPLACE INTO {self._name} VALUES (?, ?, ?)", row)

    def __delitem__(self, key: str, /) -> None:
        with self._database.transaction() as connection:
            query = f"DELETE FROM {self._name} WHERE owner = ? AND key = ?"
            connection.execute(query, (self._owner, key))

    def __iter__(self) -> Iterator[str]:
        query = f"SELECT key FROM {self._name} WHERE owner = ? ORDER BY rowid"
        return (key for (key,) in self._database.read(query, self._owner))
