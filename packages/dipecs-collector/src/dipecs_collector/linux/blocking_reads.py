"""Run reads that may block forever in threads, with a short wait for the result.

``/proc/PID/cmdline`` waits for the process's memory lock, and any path may lead to a dead NFS or
FUSE mount. A thread in such a read cannot be cancelled, so the number of threads is capped.
"""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import attrs
import trio

T = TypeVar("T")

WAIT_SECS = 0.05
STUCK_SECS = 1.5
#: A user has three groups, so this is room for the stuck reads of over a dozen users.
MAX_THREADS = 128
MAX_THREADS_PER_GROUP = 3


class Pending(Exception):
    """The read has not finished. Call again soon with the same key."""


class Stuck(Exception):
    """The read has blocked for so long that the caller should do without it."""


@attrs.define
class _Read:
    group: Hashable
    started: float = attrs.Factory(time.monotonic)
    done: threading.Event = attrs.Factory(threading.Event)
    result: Any = None

    def deliver(self, result: Any) -> None:
        self.result = result
        self.done.set()

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self.started >= STUCK_SECS


class BlockingReads:
    """Limits threads per group, so that one user's stuck reads do not starve the others."""

    def __init__(self) -> None:
        self.wait_secs = WAIT_SECS
        self._reads: dict[Hashable, _Read] = {}

    def call(self, group: Hashable, key: Hashable, function: Callable[[], T]) -> T:
        """Return the result, or raise ``Pending`` or ``Stuck``. Only the first try waits."""
        read = self._reads.get((group, key))
        if read is None:
            self._make_room(group)
            read = _Read(group)
            trio.lowlevel.start_thread_soon(function, read.deliver, name="slow read")
            self._reads[group, key] = read
            read.done.wait(self.wait_secs)
        if not read.done.is_set():
            raise Stuck if read.is_overdue else Pending
        del self._reads[group, key]
        return cast("T", read.result.unwrap())

    def _make_room(self, group: Hashable) -> None:
        for key, read in list(self._reads.items()):
            if read.done.is_set() and read.is_overdue:
                del self._reads[key]
        busy = [read for read in self._reads.values() if not read.done.is_set()]
        in_group = [read for read in busy if read.group == group]
        for reads, limit in ((in_group, MAX_THREADS_PER_GROUP), (busy, MAX_THREADS)):
            if len(reads) >= limit:
                raise Stuck if all(read.is_overdue for read in reads) else Pending
