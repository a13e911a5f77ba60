"""Schedules the rewrite of the state file that removes remains of deleted private rows."""

import contextlib
import logging
import math
from collections.abc import AsyncIterator
from typing import NoReturn

import trio

from dipecs_core.stores import Database

_KEY = "scrub-owed"
#: A scrub rewrites the whole file, so the next one waits this many times as long as it took.
_PAUSE_FACTOR = 50

log = logging.getLogger(__name__)


class Scrubber:
    """Stores a pending scrub as a flag in the file, so it survives a crash or a full disk."""

    def __init__(self, database: Database, uid: int) -> None:
        self._database = database
        self._switches = database.table("switches", uid, bool)
        self._requested = trio.Event()
        self._requests = 0
        self._next_turn: dict[int, float] = {}

    @property
    def is_pending(self) -> bool:
        return bool(self._switches.get(_KEY))

    def request(self) -> None:
        """Have ``run`` rewrite the file soon."""
        self._requests += 1
        self._switches[_KEY] = True
        self._requested.set()

    @contextlib.asynccontextmanager
    async def erasing(self) -> AsyncIterator[None]:
        """Scrub after this block, which also serves earlier requests."""
        async with self._database.erasing():
            self._switches[_KEY] = True
            yield
            served = self._requests
        if served == self._requests:  # else more was deleted while the file was being copied
            del self._switches[_KEY]

    @contextlib.asynccontextmanager
    async def erasing_for(self, uid: int) -> AsyncIterator[None]:
        """Like ``erasing``, but a user who caused a scrub just now leaves this one to ``run``."""
        started = trio.current_time()
        is_early = started < self._next_turn.get(uid, started)
        if is_early and not self._database.has_unfinished_repair():
            try:
                yield
            finally:
                self.request()
            return
        self._next_turn[uid] = math.inf
        try:
            async with self.erasing():
                yield
        finally:
            now = trio.current_time()
            self._next_turn[uid] = now + _PAUSE_FACTOR * (now - started)

    async def run_pending(self) -> None:
        try:
            if self.is_pending:
                async with self.erasing():
                    pass
        except OSError as error:
            log.warning("deleted paths could not be scrubbed from the state file: %s", error)

    async def run(self) -> NoReturn:
        while True:
            self._requested = trio.Event()
            started = trio.current_time()
            await self.run_pending()
            await trio.sleep(_PAUSE_FACTOR * (trio.current_time() - started))
            await self._requested.wait()
