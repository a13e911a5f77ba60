"""The protocol that every event source implements, and the sink that it reports to."""

from typing import Protocol

import attrs

from dipecs_spec.fields import Owner, Unsigned
from dipecs_spec.raw import RawEvent


class Unavailable(Exception):
    """Something that a source needs is missing.

    Both texts are shown to people, so neither holds private text. ``lasting`` says that trying
    again is pointless, as without a privilege; a bus or a display may come back.
    """

    def __init__(self, reason: str, remedy: str | None = None, *, lasting: bool = True) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy
        self.lasting = lasting


class Feed(Protocol):
    """Takes a source's events and status. No method blocks; call them from the trio thread."""

    def ready(self, note: str | None = None, remedy: str | None = None) -> None:
        """Report that the source works. ``note`` says how, and ``remedy`` how to improve it."""

    def standby(self, reason: str) -> None:
        """Report that the source could work but is not in use, as when a better one runs."""

    def emit(self, event: RawEvent, owner: Owner | None = None) -> None:
        """Send and count an event. With no owner it concerns everyone on the machine."""

    def count(self, records: int) -> None:
        """Count records that were handled without an event."""

    def lost(self, records: int) -> None:
        """Count records that were dropped or malformed."""


class Source(Protocol):
    @property
    def name(self) -> str: ...

    async def run(self, feed: Feed) -> None:
        """Probe, call ``feed.ready`` or ``feed.standby``, then work until cancelled.

        Raises ``Unavailable`` if it cannot work. After any other exception it is run again.
        """


@attrs.frozen(kw_only=True)
class SourceStatus:
    active: bool
    events: Unsigned
    dropped: Unsigned
    reason: str | None = None
    remedy: str | None = None
    restarts: Unsigned = 0
