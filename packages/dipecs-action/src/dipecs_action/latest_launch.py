"""The app that started last, and whether it still needs the disk."""

import time
from contextlib import suppress

import trio

from dipecs_action.pinned import field, pin_each
from dipecs_spec.catalog import Resolver

#: A launch that has read nothing for this long is over.
QUIET_SECS = 0.75
#: An app that reads for longer than this is at work, not starting.
MAX_LAUNCH_SECS = 30


class LatestLaunch:
    """The kernel's average of I/O stalls takes seconds to show a cold launch. Its reads do not."""

    def __init__(self, resolver: Resolver) -> None:
        self.app: str | None = None
        self._resolver = resolver
        self._ends_by = 0.0

    def began(self, app: str) -> None:
        self.app, self._ends_by = app, time.monotonic() + MAX_LAUNCH_SECS

    async def wait_until_over(self) -> None:
        before = None
        while self.app and time.monotonic() < self._ends_by:
            seen = (self.app, self._read_bytes(self.app))
            if seen == before:
                self._ends_by = 0
                return
            before = seen
            await trio.sleep(QUIET_SECS)

    def _read_bytes(self, app: str) -> int:
        total = 0
        for process in pin_each(self._resolver.running().get(app, ()), self._resolver.uid):
            with suppress(OSError):  # it has ended, or it hides its counts
                total += int(field(process.read("io"), b"read_bytes")[0])
        return total
