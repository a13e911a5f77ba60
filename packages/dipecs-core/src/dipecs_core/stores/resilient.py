"""The state file as a daemon needs it: it outlasts a full disk, a read-only one and damage."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, Protocol

import trio

from dipecs_core.stores import quarantine, salvage, scrubbing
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
from dipecs_core.stores.takeover import take_over

RETRY_SECS = 2
#: About what a decision writes. A smaller write may fit where the next one will not.
_PROBE_BYTES = 64 << 10
_TRY_AGAIN = "the state file was corrupt and has been repaired; try again"


class Witness(Protocol):
    def cannot_save(self, reason: str) -> None: ...

    def saves_again(self, reason: str, failed_writes: int) -> None: ...

    def damaged(self, message: str) -> None: ...


class ResilientDatabase(Database):
    """Reads go on whatever happens. A write that cannot be saved raises ``StateError``.

    Only a newer format, or a file that may be sound but cannot be read, fails to open: what the
    daemon learned without it would later take the place of what it holds.
    """

    _path: Path

    def __init__(self, path: Path, witness: Witness) -> None:
        self._witness = witness
        self._outage: str | None = None
        self._failed_writes = 0
        self._is_suspect = False
        self._was_repaired = False
        self._troubled = trio.Event()
        super().__init__(path)
        with contextlib.suppress(OSError):
            scrubbing.copy_of(self._path).unlink()
        self._probe()

    async def run(self, after_repair: Callable[[], object]) -> NoReturn:
        """Finish each repair, and try to end each outage. With neither, no timer runs."""
        while True:
            if self._was_repaired:
                self._was_repaired = False
                after_repair()
            elif self._outage:
                await trio.sleep(RETRY_SECS)
                self._retry()
            elif quarantine.unread(self._path):
                try:
                    async with self._upkeep:
                        await self._take_over_records()
                except StateError:  # the witness has heard of it
                    await trio.sleep(RETRY_SECS)
            else:
                self._troubled = trio.Event()
                await self._troubled.wait()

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
        async with self._upkeep:
            await self._take_over_records()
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
            self._connection, self._refusal = self._stand_in(), str(error)
            self._begin_outage(str(error))
        else:
            self._refusal, self._is_suspect = None, False

    def _connect(self) -> sqlite3.Connection:
        with as_state_error(self._path), contextlib.ExitStack() as stack:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            for file in with_side_files(self._path)[1:]:
                if file.exists() and not file.is_file():
                    name = quarantine.set_aside(file).name
                    self._witness.damaged(f"{file.name} was no file; it is kept as {name}")
            promised = salvage.frames_promised(self._path)
            connection = stack.enter_context(contextlib.closing(connect(self._path)))
            if promised and connection.execute("PRAGMA wal_checkpoint").fetchone()[1] < promised:
                self._is_suspect = True
                self._witness.damaged(
                    "the state file's write-ahead log was corrupt, so the latest writes are lost"
                )
            salvage.check(connection, self._path, is_suspect=self._is_suspect)
            stack.pop_all()
        return connection

    def _replace(self, error: CorruptState) -> None:
        """The new file gets its name only once it holds the undo journal."""
        new = Path(f"{self._path}.new")
        with as_state_error(self._path):
            try:
                quarantine.remove(new)
                with contextlib.closing(connect(new)) as connection:
                    salvage.copy_tables(self._path, connection)
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # closing hides errors
                wreck = quarantine.set_aside(self._path, is_unread=True)
                new.replace(self._path)
            finally:
                quarantine.remove(new)
        self._was_repaired = True
        self._troubled.set()
        self._witness.damaged(
            f"{error}; it is kept as {wreck.name}, and what can be read of it goes into a new one"
        )

    def _stand_in(self) -> sqlite3.Connection:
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
            self._connection, self._refusal = connect(None), str(error)
            self._begin_outage(str(error))

    def _retry(self) -> None:
        if self._outage and not why_unwritable(self._path):
            if self._refusal:
                self._reopen()
            self._probe()

    def _probe(self) -> None:
        """Write something and take it back."""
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
                self._witness.saves_again(self._outage, self._failed_writes)
            self._outage, self._failed_writes = None, 0

    def _begin_outage(self, reason: str) -> None:
        # If it is another program's lock, each further wait for it would hold the daemon up.
        self._connection.execute("PRAGMA busy_timeout=0")
        if reason != self._outage:
            self._outage = reason
            self._troubled.set()
            self._witness.cannot_save(reason)

    async def _take_over_records(self) -> None:
        while unread := quarantine.unread(self._path):
            await take_over(unread[0], self)
