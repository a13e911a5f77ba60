"""How executors turn a target into paths and pids, and where small state is kept."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

from dipecs_spec.host.processes import AppProcess
from dipecs_spec.profiles import LaunchProfile

T = TypeVar("T")


class Resolver(Protocol):
    """Looks up one user's launch profiles, running processes and file handles."""

    @property
    def uid(self) -> int: ...

    def profile(self, app: str) -> LaunchProfile | None: ...

    def running(self) -> Mapping[str, Sequence[AppProcess]]: ...

    def path(self, handle: str) -> str | None: ...

    def hot_files(self, app: str) -> Sequence[str]:
        """Handles of the files that this app opens again and again, latest first."""


class Table(Protocol[T]):
    """Stored values by key. A dict will do; the daemon's are rows in SQLite.

    A write raises ``OSError`` if it could not be saved, as on a full disk.
    """

    def get(self, key: str, /) -> T | None: ...

    def __setitem__(self, key: str, value: T, /) -> None: ...

    def __delitem__(self, key: str, /) -> None: ...

    def __iter__(self) -> Iterator[str]: ...
