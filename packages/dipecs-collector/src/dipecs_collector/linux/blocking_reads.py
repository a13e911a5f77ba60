"""Reads that may never return, kept off the caller's thread.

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

PATIENCE_SECS = 0.05
STUCK_SECS = 1.5
#: A user has three lanes, so this is room for the stuck reads of over a dozen users.
MAX_THREADS = 128
MAX_THREADS_PER_LANE = 3


class Pending(Exception):
    """The answer is on its way: ask again soon, with the same key."""


class Stuck(Exception):
    """No answer is to be expected."""


@attrs.define
class _Read:
    lane: Hashable
    started: float = attrs.Factory(time.monotonic)
    done: threading.Event = attrs.Factory(threading.Event)
    result: Any = None

    def deliver(self, result: Any) -> None:
        self.result = result
        self.done.set()

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self.started >= STUCK_SECS


class SlowReads:
    """One lane's stuck reads, such as one user's, leave threads for the other lanes."""

    def __init__(self) -> None:
        self.patience = PATIENCE_SECS
        self._reads: dict[Hashable, _Read] = {}

    def call(self, lane: Hashable, key: Hashable, function: Callable[[], T]) -> T:
        """The function's result. Only the first call with a key waits, and only briefly."""
        read = self._reads.get((lane, key))
        if read is None:
            self._make_room(lane)
            read = _Read(lane)
            trio.lowlevel.start_thread_soon(function, read.deliver, name="slow read")
            self._reads[lane, key] = read
            read.done.wait(self.patience)
        if not read.done.is_set():
            raise Stuck if read.is_overdue else Pending
        del self._reads[lane, key]
        return cast("T", read.result.unwrap())

    def _make_room(self, lane: Hashable) -> None:
        for key, read in list(self._reads.items()):
            if read.done.is_set() and read.is_overdue:
                del self._reads[key]
        busy = [read for read in self._reads.values() if not read.done.is_set()]
        in_lane = [read for read in busy if read.lane == lane]
        for reads, limit in ((in_lane, MAX_THREADS_PER_LANE), (busy, MAX_THREADS)):
            if len(reads) >= limit:
                raise Stuck if all(read.is_overdue for read in reads) else Pending
