"""Scores each warm-up as a hit, a miss or unproved, and keeps the hourly budget and back-off."""

import heapq
import logging
import time
from collections.abc import Sequence

import attrs

from dipecs_core.payoff.credit import Credit, credit_launch
from dipecs_spec.decisions.warming import (
    Allowance,
    Fetched,
    FetchedFile,
    PayoffDay,
    PayoffTotals,
    Settlement,
)
from dipecs_spec.fields import OPTIONAL, Unsigned
from dipecs_spec.host.ranges import subtract
from dipecs_spec.profiles import LaunchObservation
from dipecs_spec.protocols.catalog import Table
from dipecs_spec.settings.actions import WarmingSettings

log = logging.getLogger(__name__)

_MINUTE_MS = 60_000
_HOUR_MS = 60 * _MINUTE_MS
#: A warm-up that no launch has used by then is a miss.
EXPIRY_MS = _HOUR_MS
#: The same for filling spare memory with a regular app, which is meant for the whole day.
FILL_EXPIRY_MS = 12 * _HOUR_MS
MAX_OPEN = 64
#: Only the longest ranges of a warm-up are remembered, and can be credited.
MAX_CREDITED_RANGES = 1024
MAX_DAYS = 90
#: In each trial of this many predicted warm-ups, a tenth of the bytes must be used.
TRIAL_WARM_UPS = 12
_LONGEST_PAUSE_MS = 24 * _HOUR_MS
_KEY = "ledger"


@attrs.frozen(kw_only=True)
class OpenWarmUp:
    """A finished warm-up that is not yet scored.

    ``program`` is the name that launches go by, if ``app`` is one that ``dipecs learn`` gave.
    """

    record_id: str
    app: str
    predicted: bool
    read_bytes: Unsigned
    took_ms: Unsigned
    ended_ms: int
    files: tuple[FetchedFile, ...] = ()
    disk_ms: Unsigned = 0
    is_fill: bool = attrs.field(default=False, metadata=OPTIONAL)

    def is_expired(self, now_ms: int) -> bool:
        return abs(now_ms - self.ended_ms) >= (FILL_EXPIRY_MS if self.is_fill else EXPIRY_MS)

    program: str | None = None


@attrs.frozen
class Spending:
    minute: int
    read_bytes: Unsigned


@attrs.frozen(kw_only=True)
class Ledger:
    """The stored state. Only ``open`` names apps, and nothing names a path."""

    open: tuple[OpenWarmUp, ...] = ()
    spent: tuple[Spending, ...] = ()
    totals: PayoffTotals = attrs.Factory(PayoffTotals)
    days: tuple[PayoffDay, ...] = ()
    trial: PayoffTotals = attrs.Factory(PayoffTotals)
    paused_at_ms: int = 0
    pause_ms: Unsigned = 0


class Payoff:
    """Keeps one user's ``Ledger``, and writes it only when it changes."""

    def __init__(self, table: Table[Ledger], settings: WarmingSettings) -> None:
        self.settings = settings
        self._table = table
        self._ledger = table.get(_KEY) or Ledger()

    def add_warm_up(
        self,
        app: str,
        record_id: str,
        fetched: Fetched,
        *,
        predicted: bool,
        read_bytes: int,
        took_ms: int,
        now_ms: int,
        program: str | None = None,
        is_fill: bool = False,
    ) -> None:
        """Record a finished warm-up. One that read nothing is neither hit nor miss."""
        if not read_bytes:
            return
        warm_up = OpenWarmUp(
            record_id=record_id,
            app=app,
            predicted=predicted,
            read_bytes=read_bytes,
            took_ms=max(0, took_ms),
            ended_ms=now_ms,
            files=_longest_ranges(fetched.files),
            disk_ms=fetched.disk_ms,
            is_fill=is_fill,
            program=program,
        )
        # Ranges that were read again had been evicted, so earlier warm-ups get no credit for them.
        earlier = (_without(each, fetched.files) for each in self._ledger.open)
        ledger = attrs.evolve(self._ledger, open=(*earlier, warm_up))
        if predicted:
            ledger = _charge(ledger, read_bytes, now_ms)
        self._save(ledger)

    def charge(self, read_bytes: int, now_ms: int) -> None:
        """Charge the hourly budget for prefetching a hot file, which no launch will score."""
        if read_bytes:
            self._save(_charge(self._ledger, read_bytes, now_ms))

    def has_open_warm_up(self, app: str) -> bool:
        return self.open_bytes(app) > 0

    def open_bytes(self, app: str) -> int:
        """What was read for the app's warm-ups that no launch has scored yet."""
        return sum(each.read_bytes for each in self._ledger.open if app in (each.app, each.program))

    def score_launch(self, seen: LaunchObservation, copied_bytes: int | None) -> list[Settlement]:
        """Score the app's warm-ups against a launch, which got ``copied_bytes`` from read()."""
        now_ms = seen.started_ms
        expired = self.expire_warm_ups(now_ms)
        warm_ups = [
            warm_up
            for warm_up in self._ledger.open
            if seen.app in (warm_up.app, warm_up.program)
            and warm_up.ended_ms - warm_up.took_ms <= now_ms
        ]
        if seen.read_bytes is None:
            credits = [Credit(0, each.read_bytes) for each in warm_ups]
        else:
            credits = credit_launch([each.files for each in warm_ups], seen, copied_bytes)
        return expired + self._close(list(zip(warm_ups, credits, strict=True)), now_ms)

    def expire_warm_ups(self, now_ms: int) -> list[Settlement]:
        """Score as misses the warm-ups that have expired, or beyond ``MAX_OPEN``."""
        waiting = self._ledger.open
        outcomes = [
            (warm_up, Credit(0, 0))
            for index, warm_up in enumerate(waiting)
            if warm_up.is_expired(now_ms) or index < len(waiting) - MAX_OPEN
        ]
        return self._close(outcomes, now_ms)

    def allowance(self, now_ms: int, memory_bytes: int | None = None) -> Allowance:
        ledger = self._ledger
        spent = sum(entry.read_bytes for entry in _last_hour(ledger.spent, now_ms))
        return Allowance(
            bytes_left=max(0, self.settings.hourly_bytes(memory_bytes) - spent),
            backed_off=_is_paused(ledger, now_ms),
        )

    def totals(self) -> PayoffTotals:
        return self._ledger.totals

    def history(self) -> tuple[PayoffDay, ...]:
        """Return the totals of the latest days with a scored warm-up, oldest first."""
        return self._ledger.days

    def forget(self, app: str | None) -> None:
        """Drop an app's open warm-ups, or everything. Raises ``OSError`` if that was not saved."""
        kept = tuple(
            warm_up for warm_up in self._ledger.open if app not in (warm_up.app, warm_up.program)
        )
        self._ledger = Ledger() if app is None else attrs.evolve(self._ledger, open=kept)
        self._table[_KEY] = self._ledger

    def _close(
        self, outcomes: Sequence[tuple[OpenWarmUp, Credit]], now_ms: int
    ) -> list[Settlement]:
        if not outcomes:
            return []
        ledger = self._ledger
        settlements = []
        for warm_up, credit in outcomes:
            settlements.append(_settlement(warm_up, credit, now_ms))
            rest = tuple(other for other in ledger.open if other is not warm_up)
            ledger = attrs.evolve(ledger, open=rest)
            # Results during a pause do not extend it. Unproved bytes count as used here.
            # A fill counts against warming only if it was evicted and had to be read again.
            was_harmless = warm_up.is_fill and warm_up.files and not credit.used
            if warm_up.predicted and not was_harmless and not _is_paused(ledger, now_ms):
                at_best = _settlement(warm_up, Credit(credit.used + credit.unproved, 0), now_ms)
                ledger = _update_back_off(ledger, at_best, now_ms)
        days = _add_to_day(ledger.days, settlements, now_ms)
        self._save(attrs.evolve(ledger, totals=ledger.totals.plus(*settlements), days=days))
        return settlements

    def _save(self, ledger: Ledger) -> None:
        self._ledger = ledger
        try:
            self._table[_KEY] = ledger
        except OSError as error:
            log.warning(
                "the warming ledger cannot be saved, and stays in memory: %s", error.strerror
            )


def _longest_ranges(files: Sequence[FetchedFile]) -> tuple[FetchedFile, ...]:
    parts = ((part[1], index, part) for index, file in enumerate(files) for part in file.ranges)
    kept: dict[int, list[tuple[int, int]]] = {}
    for _, index, part in heapq.nlargest(MAX_CREDITED_RANGES, parts):
        kept.setdefault(index, []).append(part)
    return tuple(attrs.evolve(files[i], ranges=tuple(sorted(kept[i]))) for i in kept)


def _without(warm_up: OpenWarmUp, fetched: Sequence[FetchedFile]) -> OpenWarmUp:
    again = {(file.inode, file.mtime_ns): file.ranges for file in fetched}
    files = (
        attrs.evolve(file, ranges=ranges)
        for file in warm_up.files
        if (ranges := subtract(file.ranges, again.get((file.inode, file.mtime_ns), ())))
    )
    return attrs.evolve(warm_up, files=tuple(files))


def _settlement(warm_up: OpenWarmUp, credit: Credit, launched_ms: int) -> Settlement:
    used, late_ms = credit.used, max(0, warm_up.ended_ms - launched_ms)
    if used and late_ms:  # that share of it was not yet cached when the launch began
        used = max(0, used - warm_up.read_bytes * late_ms // warm_up.took_ms)
    used = min(used, warm_up.read_bytes)
    unproved = min(credit.unproved, warm_up.read_bytes - used)
    return Settlement(
        record_id=warm_up.record_id,
        app=warm_up.app,
        hit=used > 0,
        used_bytes=used,
        wasted_bytes=warm_up.read_bytes - used - unproved,
        unproved_bytes=unproved,
        saved_ms=warm_up.disk_ms * used // warm_up.read_bytes,
    )


def _last_hour(spent: Sequence[Spending], now_ms: int) -> list[Spending]:
    return [entry for entry in spent if abs(now_ms // _MINUTE_MS - entry.minute) < 60]


def _charge(ledger: Ledger, read_bytes: int, now_ms: int) -> Ledger:
    by_minute = {entry.minute: entry.read_bytes for entry in _last_hour(ledger.spent, now_ms)}
    minute = now_ms // _MINUTE_MS
    by_minute[minute] = by_minute.get(minute, 0) + read_bytes
    return attrs.evolve(ledger, spent=tuple(Spending(*entry) for entry in by_minute.items()))


def _is_paused(ledger: Ledger, now_ms: int) -> bool:
    return abs(now_ms - ledger.paused_at_ms) < ledger.pause_ms


def _update_back_off(ledger: Ledger, settlement: Settlement, now_ms: int) -> Ledger:
    """Add a result to the trial. Each failed trial in a row doubles the pause in warming."""
    trial = ledger.trial.plus(settlement)
    if trial.hits + trial.misses < TRIAL_WARM_UPS:
        return attrs.evolve(ledger, trial=trial)
    paid_off = trial.used_bytes * 9 >= trial.wasted_bytes
    pause_ms = 0 if paid_off else min(_LONGEST_PAUSE_MS, 2 * ledger.pause_ms or _HOUR_MS)
    return attrs.evolve(ledger, trial=PayoffTotals(), paused_at_ms=now_ms, pause_ms=pause_ms)


def local_day(now_ms: int) -> str:
    """The key of a day's totals, as in 2024-03-31."""
    return time.strftime("%Y-%m-%d", time.localtime(now_ms // 1000))


def _add_to_day(
    days: Sequence[PayoffDay], settlements: Sequence[Settlement], now_ms: int
) -> tuple[PayoffDay, ...]:
    by_day = {entry.day: entry.totals for entry in days}
    today = local_day(now_ms)
    by_day[today] = by_day.get(today, PayoffTotals()).plus(*settlements)
    return tuple(PayoffDay(day, by_day[day]) for day in sorted(by_day)[-MAX_DAYS:])
