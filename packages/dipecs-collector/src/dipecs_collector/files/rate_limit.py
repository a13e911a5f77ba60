"""Rate-limit file events, since each one costs a stored record and perhaps a prefetch."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import attrs

from dipecs_spec.raw import FileSystemAccess
from dipecs_spec.vocabulary import FsAccessType

T = TypeVar("T")

#: Opens that are closer together than this count as one use of the file.
OCCASION_GAP_SECS = 30
HOT_OCCASIONS = 3
QUIET_SECS = 600
_DOWNLOAD_QUIET_SECS = 30
_REMEMBERED_USERS = 64


@attrs.define
class _History:
    occasions: int = 0
    opened_at: float = -math.inf
    emitted_at: float = -math.inf
    emitted_as_hot: bool = False


@attrs.define
class _TokenBucket:
    """A token bucket: ``burst`` events at once, and one more every ``every_secs``."""

    burst: int
    every_secs: float
    _full_at: float = -math.inf

    def has_one(self, now: float) -> bool:
        return self._full_at - now <= (self.burst - 1) * self.every_secs

    def spend(self, now: float) -> None:
        self._full_at = max(self._full_at, now) + self.every_secs


class _LruDict(Generic[T]):
    """A ``defaultdict`` that evicts the least recently used key."""

    def __init__(self, make: Callable[[], T], size: int) -> None:
        self._make = make
        self._size = size
        self._items: OrderedDict[Hashable, T] = OrderedDict()

    def __getitem__(self, key: Hashable) -> T:
        if key not in self._items:
            self._items[key] = self._make()
            if len(self._items) > self._size:
                self._items.popitem(last=False)
        self._items.move_to_end(key)
        return self._items[key]


class RateLimiter:
    """Limits file events per user, app and file, in bounded memory."""

    def __init__(self) -> None:
        self._users = _LruDict(_UserLimits, _REMEMBERED_USERS)

    def admit(self, event: FileSystemAccess, now: float) -> FileSystemAccess | None:
        """Return the event to emit, with ``is_hot_file`` set, or None to drop it."""
        return self._users[event.uid].admit(event, now)


class _UserLimits:
    def __init__(self) -> None:
        self._files = _LruDict(_History, 1024)
        self._per_app = _LruDict(lambda: _TokenBucket(8, 30), 256)
        self._opens = _TokenBucket(24, 10)
        self._downloads = _TokenBucket(8, 30)

    def admit(self, event: FileSystemAccess, now: float) -> FileSystemAccess | None:
        if event.access_type is FsAccessType.CREATE:
            history = self._files[event.file_path]
            due = now - history.emitted_at >= _DOWNLOAD_QUIET_SECS
            allowances = [self._downloads]
        else:
            history = self._files[event.package_name, event.file_path]
            history.occasions += now - history.opened_at >= OCCASION_GAP_SECS
            history.opened_at = now
            event = attrs.evolve(event, is_hot_file=history.occasions >= HOT_OCCASIONS)
            due = (
                now - history.emitted_at >= QUIET_SECS
                or event.is_hot_file != history.emitted_as_hot
            )
            allowances = [self._per_app[event.package_name], self._opens]
        if not due or not all(allowance.has_one(now) for allowance in allowances):
            return None
        for allowance in allowances:
            allowance.spend(now)
        history.emitted_at, history.emitted_as_hot = now, event.is_hot_file
        if event.access_type is FsAccessType.CREATE:
            # inotify would take the prefetch that follows for someone's open.
            self._files[None, event.file_path].emitted_at = now
        return event
