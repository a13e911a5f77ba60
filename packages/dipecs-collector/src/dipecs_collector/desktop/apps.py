"""What the desktop's sources ask of the app tracker."""

from typing import Protocol

from dipecs_spec.host.processes import ProcessTable


class Apps(ProcessTable, Protocol):
    @property
    def scope(self) -> int | None:
        """The process whose descendants are watched, or None for all."""

    def app_named(self, name: str, uid: int) -> str:
        """The id of the app with this window class, desktop entry or display name."""
