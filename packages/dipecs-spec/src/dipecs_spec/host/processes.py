"""Live processes, and the apps that they make up."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import attrs


@attrs.frozen
class ProcessId:
    """Unique within one boot: a pid is reused, but not with the same start time."""

    pid: int
    start_ticks: int


@attrs.frozen(kw_only=True)
class AppProcess:
    """``is_desktop`` marks the desktop itself: compositor, panel, sound or message server."""

    id: ProcessId
    app: str
    uid: int
    executable: str | None = attrs.field(repr=False)
    is_desktop: bool = False


class ProcessTable(Protocol):
    """Holds only what may be acted on: in scope, and no kernel thread, service or DiPECS."""

    def find(self, pid: int) -> AppProcess | None:
        """This process, if it belongs to an app."""

    def running(self, uid: int) -> Mapping[str, Sequence[AppProcess]]:
        """A user's apps with all their processes, as of now."""
