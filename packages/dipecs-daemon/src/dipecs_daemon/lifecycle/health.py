"""Collects health warnings (storage, clock, socket) for the log and for ``status``."""

import logging
import time

from dipecs_daemon.clock import now_ms
from dipecs_daemon.formatting import duration
from dipecs_daemon.status_items import Trouble, TroubleKind

#: NTP slews the boot clock along with the wall clock, so only a step changes their offset.
_MIN_STEP_MS = 2000

log = logging.getLogger(__name__)


class HealthMonitor:
    """Keeps the latest warning of each kind. It is the database's ``StorageListener``."""

    def __init__(self) -> None:
        self._latest: dict[TroubleKind, Trouble] = {}
        self._booted_ms = _booted_ms()

    def latest(self) -> tuple[Trouble, ...]:
        self.check_clock()
        return tuple(self._latest.values())

    def note(self, kind: TroubleKind, message: str, *, is_ongoing: bool = False) -> None:
        log.warning("%s", message)
        self._latest[kind] = Trouble(kind, now_ms(), message, is_ongoing)

    def cannot_save(self, reason: str) -> None:
        message = (
            f"{reason}; until that ends, nothing is saved and no change needing an undo is made"
        )
        self.note(TroubleKind.STORAGE, message, is_ongoing=True)

    def saves_again(self, reason: str, failed_writes: int) -> None:
        message = f"saving works again, after {failed_writes} failed writes ({reason})"
        self.note(TroubleKind.STORAGE, message)

    def damaged(self, message: str) -> None:
        self.note(TroubleKind.DAMAGE, message)

    def check_clock(self) -> None:
        """Warn if the wall clock was stepped. Called on other wake-ups, so it needs no timer."""
        if (booted_ms := _booted_ms()) is None:
            return
        step_ms = 0 if self._booted_ms is None else booted_ms - self._booted_ms
        self._booted_ms = booted_ms
        if abs(step_ms) >= _MIN_STEP_MS:
            way = "forward" if step_ms > 0 else "back"
            self.note(TroubleKind.CLOCK, f"the clock was set {way} by {duration(abs(step_ms))}")


def _booted_ms() -> int | None:
    """When the machine booted, by the wall clock. None if the reading was interrupted."""
    before = time.clock_gettime(time.CLOCK_BOOTTIME)
    booted_ms = now_ms() - round(before * 1000)
    return booted_ms if time.clock_gettime(time.CLOCK_BOOTTIME) - before < 0.5 else None
