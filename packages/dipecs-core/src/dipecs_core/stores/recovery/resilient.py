"""The daemon's database, which survives a full disk, a read-only one and corruption."""

import contextlib
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, Protocol

import trio

from dipecs_core.stores.connections import (
    BUSY_SECS,
    CorruptState,
    NewerState,
    StateError,
    as_state_error,
    connect,
    connect_to_read,
    why_unwritable,
    with_side_files,
)
from dipecs_core.stores.database import Database
from dipecs_core.stores.recovery import quarantine, salvage, scrubbing

RETRY_SECS = 2
#: About what a decision writes. A smaller write may fit where the next one will not.
_PROBE_BYTES = 64 << 10
_TRY_AGAIN = "the state file was corrupt and has been repaired; try again"

log = logging.getLogger(__name__)


class StorageListener(Protocol):
    """Receives reports of write outages and of corruption."""

    def cannot_save(self, reason: str) -> None: ...

    def saves_again(self, reason: str, failed_writes: int) -> None: ...

    def damaged(self, message: str) -> None: ...


class ResilientDatabase(Database):
    """Reads always work. A write that cannot be saved raises ``StateError``.

    Opening fails only for a newer format, or for a file that is unreadable but may be intact:
    starting empty would later overwrite its data.
    """

    _path: Path

    def __init__(self, path: Path, listener: StorageListener) -> None:
        self._listener = listener
        self._outage: str | None = None
        self._failed_writes = 0
        self._is_suspect = False
        self._was_repaired = False
        self._has_work = trio.Event()
        super().__init__(path)
        with contextlib.suppress(OSError):
            scrubbing.copy_path(self._path).unlink()
        self._probe()

    async def run(self, after_repair: Callable[[], object]) -> NoReturn:
        """Salvage records after a repair, and retry during a write outage. Otherwise sleep."""
        while True:
            if self._was_repaired:
                self._was_repaired = False
                after_repair()
            elif self._outage:
                await trio.sleep(RETRY_SECS)
                self._retry()
            elif quarantine.unread(self._path):
                try:
                    await self._salvage_records()
                except StateError:  # already reported to the listener
                    await trio.sleep(RETRY_SECS)
            else:
                self._has_work = trio.Event()
                await self._has_work.wait()

    def read(self, query: str, *parameters: object) -> list[Any]:
        try:
            return super().read(query, *parameters)
        except CorruptState:
            self._repair()
            return super().read(query, *parameters)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self._retry()
        try:
            with super().transaction() as connection:
                yield connection
        except CorruptState:
            self._repair()
            raise
        except StateError as error:
            self._failed_writes += 1
            self._begin_outage(str(error))
            raise

    @contextlib.asynccontextmanager
    async def erasing(self) -> AsyncIterator[None]:
        self._retry()
        await self._salvage_records()
        async with super().erasing():
            yield

    async def _scrub(self, path: Path) -> None:
        try:
            await super()._scrub(path)
        except CorruptState:
            self._repair()
            raise StateError(_TRY_AGAIN) from None
        if quarantine.unread(path):
            raise StateError(_TRY_AGAIN)

    def _open(self) -> None:
        try:
            try:
                self._connection = self._connect()
            except CorruptState as error:
                self._is_suspect = True
                self._replace(error)
                self._connection = connect(self._path)
        except NewerState:
            raise
        except StateError as error:
            self._connection, self._read_only_reason = self._read_only_fallback(), str(error)
            self._begin_outage(str(error))
        else:
            self._read_only_reason, self._is_suspect = None, False

    def _connect(self) -> sqlite3.Connection:
        with as_state_error(self._path), contextlib.ExitStack() as stack:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            for file in with_side_files(self._path)[1:]:
                if file.exists() and not file.is_file():
                    name = quarantine.add(file).name
                    self._listener.damaged(f"{file.name} was no file; it is kept as {name}")
            expected = salvage.committed_wal_frames(self._path)
            connection = stack.enter_context(contextlib.closing(connect(self._path)))
            if expected and connection.execute("PRAGMA wal_checkpoint").fetchone()[1] < expected:
                self._is_suspect = True
                self._listener.damaged(
                    "the state file's write-ahead log was corrupt, so the latest writes are lost"
                )
            salvage.check(connection, self._path, is_suspect=self._is_suspect)
            stack.pop_all()
        return connection

    def _replace(self, error: CorruptState) -> None:
        """Quarantine the file, but only once its replacement holds the undo journal."""
        new = Path(f"{self._path}.new")
        with as_state_error(self._path):
            try:
                quarantine.remove(new)
                with contextlib.closing(connect(new)) as connection:
                    salvage.copy_tables(self._path, connection)
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # closing hides errors
                moved = quarantine.add(self._path, is_unread=True)
                new.replace(self._path)
            finally:
                quarantine.remove(new)
        self._was_repaired = True
        self._has_work.set()
        self._listener.damaged(
            f"{error}; it is kept as {moved.name}, and what can be read of it goes into a new one"
        )

    def _read_only_fallback(self) -> sqlite3.Connection:
        if not self._is_suspect:
            with contextlib.suppress(CorruptState):
                return connect_to_read(self._path)
        connection = connect(None)
        salvage.copy_tables(self._path, connection)
        return connection

    def _repair(self) -> None:
        self._is_suspect = True
        self._reopen()

    def _reopen(self) -> None:
        self.close()
        try:
            self._open()
        except StateError as error:
            self._connection, self._read_only_reason = connect(None), str(error)
            self._begin_outage(str(error))

    def _retry(self) -> None:
        if self._outage and not why_unwritable(self._path):
            if self._read_only_reason:
                self._reopen()
            self._probe()

    def _probe(self) -> None:
        """Test whether writes work, by adding a row and deleting it."""
        try:
            with super().transaction() as connection:
                connection.execute(
                    "REPLACE INTO costs VALUES ('', '', zeroblob(?))", [_PROBE_BYTES]
                )
                connection.execute("DELETE FROM costs WHERE owner = ''")
        except CorruptState:
            self._repair()
        except StateError as error:
            self._begin_outage(str(error))
        else:
            if self._outage:
                self._connection.execute(f"PRAGMA busy_timeout={BUSY_SECS * 1000}")
                self._listener.saves_again(self._outage, self._failed_writes)
            self._outage, self._failed_writes = None, 0

    def _begin_outage(self, reason: str) -> None:
        # If another program holds the lock, waiting at every write would stall the daemon.
        self._connection.execute("PRAGMA busy_timeout=0")
        if reason != self._outage:
            self._outage = reason
            self._has_work.set()
            self._listener.cannot_save(reason)

    async def _salvage_records(self) -> None:
        async with self._maintenance:
            while unread := quarantine.unread(self._path):
                await salvage.copy_records(unread[0], self)
                with as_state_error(self._path):
                    quarantine.unread_marker(unread[0]).unlink(missing_ok=True)
                log.info("copied the readable records from %s", unread[0].name)
