"""Opens and migrates the state file, and turns SQLite's errors into ``StateError``."""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from dipecs_core.stores.schema import FORMAT_VERSION, MIGRATIONS

#: How long to wait for another program's lock. The daemon is blocked meanwhile.
BUSY_SECS = 2
_MIN_FREE_BYTES = 256 << 10
# In WAL mode, NORMAL loses no commit when the process dies. A power cut may, but that also ends
# every process in the undo journal.
_PRAGMAS = (
    *("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON", "secure_delete=ON"),
    *("cache_size=-512", "temp_store=MEMORY", f"journal_size_limit={4 << 20}"),
)


class StateError(OSError):
    """The state file cannot be used. The message says why."""


class CorruptState(StateError):
    """The state file is corrupt."""


class NewerState(StateError):
    """A newer DiPECS wrote the state file."""


def with_side_files(path: Path) -> tuple[Path, Path, Path]:
    """The file, its write-ahead log, and that log's index."""
    return path, Path(f"{path}-wal"), Path(f"{path}-shm")


def why_unwritable(path: Path) -> str | None:
    """Say whether permissions or a full disk keep the file from being written."""
    with contextlib.suppress(OSError):
        folder = next(each for each in path.absolute().parents if each.exists())
        if not os.access(folder, os.W_OK, effective_ids=True):
            return "the state folder is read-only"
        if path.exists() and not os.access(path, os.W_OK, effective_ids=True):
            return "the state file is read-only"
        if shutil.disk_usage(folder).free < _MIN_FREE_BYTES:
            return "the disk that holds the state file is full"
    return None


@contextlib.contextmanager
def as_state_error(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError, StateError):
        raise
    except UnicodeDecodeError as error:  # SQLite's message quoted a corrupt schema
        raise CorruptState("the state file is corrupt") from error
    except (sqlite3.DatabaseError, OSError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise CorruptState(f"the state file is corrupt: {error}") from error
        cause = error.strerror if isinstance(error, OSError) else error
        reason = (path and why_unwritable(path)) or f"the state file cannot be used: {cause}"
        raise StateError(reason) from error


def connect(path: Path | None) -> sqlite3.Connection:
    """Creates or migrates the file. With None, the database is in memory."""
    with as_state_error(path), contextlib.ExitStack() as stack:
        if path and not path.exists():
            # SQLite would make it world-readable. It gives its side files the same mode.
            path.touch(0o600)
        elif path and not path.is_file():
            raise CorruptState("something that is no file has the state file's name")
        connection = stack.enter_context(contextlib.closing(_open(path)))
        version = _version(connection)
        for file in with_side_files(path) if path else ():
            with contextlib.suppress(OSError):  # a copy from a backup may be world-readable
                if file.stat().st_mode & 0o077:
                    file.chmod(0o600)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        _migrate(connection, version)
        stack.pop_all()
    return connection


def connect_to_read(path: Path) -> sqlite3.Connection:
    """Open a snapshot without writing anything, so it works on a full or read-only disk."""
    with as_state_error(None), contextlib.ExitStack() as stack:
        if not path.is_file():
            return _empty()
        # ``immutable`` ignores the write-ahead log. To read the log, SQLite writes a -shm file
        # unless it has an exclusive lock, which the lock-free ``unix-none`` VFS always grants.
        has_log = with_side_files(path)[1].is_file()
        options = "?mode=ro&" + ("vfs=unix-none" if has_log else "immutable=1")
        connection = stack.enter_context(contextlib.closing(_open(path, options)))
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
        connection.execute("PRAGMA writable_schema=ON")  # or a truncated file cannot be read
        if not _version(connection):
            return _empty()
        stack.pop_all()
    return connection


def _empty() -> sqlite3.Connection:
    connection = connect(None)
    connection.execute("PRAGMA query_only=ON")
    return connection


def _open(path: Path | None, options: str = "") -> sqlite3.Connection:
    name = path.absolute().as_uri() + options if path else ":memory:"
    connection = sqlite3.connect(name, timeout=BUSY_SECS, isolation_level=None, uri=True)
    connection.text_factory = lambda text: text.decode(errors="replace")  # it may be damaged
    return connection


def _version(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise NewerState(
            f"the state file has format version {version}, and this DiPECS reads up to "
            f"{FORMAT_VERSION}: upgrade DiPECS, or choose another --state-dir"
        )
    if version < 0:
        raise CorruptState("the state file is corrupt")
    # A file that was restored from an SQL dump has the tables, but has lost the number.
    tables = "SELECT count(*) FROM sqlite_master WHERE name = 'decision_count'"
    return version or int(connection.execute(tables).fetchone()[0])


def _migrate(connection: sqlite3.Connection, version: int) -> None:
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        try:
            with connection:
                connection.executescript(
                    f"BEGIN IMMEDIATE; {script}; PRAGMA user_version={number}; COMMIT"
                )
        except sqlite3.OperationalError:
            if _version(connection) < number:  # else another process migrated it first
                raise
