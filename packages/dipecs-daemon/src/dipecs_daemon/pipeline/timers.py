"""When one owner's pipeline next has work. trio's clock is used, as it cannot be set."""

import enum
import math

import trio

#: After a decision the situation is checked again, at doubling intervals within these bounds.
#: A fixed short interval would cost more CPU time than an idle daemon may use.
FIRST_RECHECK_SECS = 2
LAST_RECHECK_SECS = 64
#: The longest interval while a warm-up waits for the disk to become idle.
BUSY_RECHECK_SECS = 8
#: Starts of one app that are closer together than this count as one launch.
BURST_SECS = 1.0
_TRIES_PER_BURST = 3


class Due(enum.Enum):
    UNDO = enum.auto()
    WINDOW = enum.auto()
    RECHECK = enum.auto()


class Timers:
    def __init__(self) -> None:
        self._deadlines: dict[Due, float] = {}
        self._sleep = trio.CancelScope()
        self._recheck_secs: float = FIRST_RECHECK_SECS

    async def wait(self) -> Due:
        """Sleep until a timer expires, and clear it. Of several, the first in ``Due`` wins."""
        while True:
            with trio.CancelScope() as self._sleep:
                self._rearm()
                await trio.sleep_forever()
            for due in Due:
                if self._deadlines.get(due, math.inf) <= trio.current_time():
                    self.cancel(due)
                    return due

    def set(self, due: Due, secs: float) -> None:
        """Start a timer, unless it is already set to expire sooner."""
        deadline = trio.current_time() + secs
        self._deadlines[due] = min(deadline, self._deadlines.get(due, math.inf))
        self._rearm()

    def cancel(self, due: Due) -> None:
        self._deadlines.pop(due, None)
        self._rearm()

    def is_set(self, due: Due) -> bool:
        return due in self._deadlines

    def recheck(self, *, back_off: bool = False, at_once: bool = False) -> None:
        """Restart the recheck timer, at its shortest interval or at twice the last one."""
        secs = self._recheck_secs * 2 if back_off else FIRST_RECHECK_SECS
        self._recheck_secs = FIRST_RECHECK_SECS / 2 if at_once else min(secs, LAST_RECHECK_SECS)
        self.cancel(Due.RECHECK)
        self.set(Due.RECHECK, 0 if at_once else self._recheck_secs)

    def skip_early_rechecks(self) -> None:
        """Leave out the first two rechecks. The later ones keep their times."""
        self._recheck_secs = 4 * FIRST_RECHECK_SECS
        self.cancel(Due.RECHECK)
        self.set(Due.RECHECK, (1 + 2 + 4) * FIRST_RECHECK_SECS)

    def _rearm(self) -> None:
        self._sleep.deadline = min(self._deadlines.values(), default=math.inf)


class LaunchBursts:
    """Limits the read-aheads of an app that starts again and again, as in a script's loop.

    A burst gets one load. A start that found nothing to load, such as a launcher's probe, does
    not use it up, but only a few starts of a burst are looked at.
    """

    def __init__(self) -> None:
        #: By app: its latest start, and the tries that its burst has left.
        self._bursts: dict[str, tuple[float, int]] = {}
        self._in_progress: set[str] = set()

    def begin(self, app: str) -> bool:
        now = trio.current_time()
        self._bursts = {a: each for a, each in self._bursts.items() if now - each[0] < BURST_SECS}
        _, tries = self._bursts.get(app, (now, _TRIES_PER_BURST))
        may_try = tries > 0 and app not in self._in_progress
        self._bursts[app] = now, tries - may_try
        if may_try:
            self._in_progress.add(app)
        return may_try

    def end(self, app: str, *, has_loaded: bool) -> None:
        self._in_progress.discard(app)
        if has_loaded and app in self._bursts:
            self._bursts[app] = self._bursts[app][0], 0
