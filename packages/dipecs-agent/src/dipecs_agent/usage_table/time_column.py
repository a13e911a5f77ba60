"""Tells the column that says when a use began from durations, counters and end times."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import attrs

from dipecs_agent.usage_table.columns import Column, listed, only, plain
from dipecs_agent.usage_table.times import CLOCK, DAY_MS, dated, number, time_format
from dipecs_spec.codec import FormatError

_JUDGED_ROWS = 200
_START = re.compile("start|beg[ia]n|from|launch|open")
#: Words of a heading that name an end, a duration or another event than a use.
_NOT_A_START = re.compile(
    r"\b(end(ed|time|date)?|stop(ped|time)?|finish(ed)?|closed?|until|to|last|duration|elapsed"
    r"|length|spent|total|dwell|mins?|minutes|hours|hrs|install(ed|ation)?)\b"
)
#: A number that gives a time outside of 1973 to 2100 does not count from 1970.
_PLAUSIBLE_MS = range(10**11, 4_102_444_800_000)
#: A spreadsheet puts a time of day on its day zero, which is in 1899, 1900 or 1904.
_START_OF_1905_MS = -2_051_222_400_000


@attrs.frozen
class _Reading:
    """The times that a column gives for the first rows, alone or with a ``date`` column."""

    column: Column
    date: Column | None
    times: Sequence[int | None]

    @classmethod
    def of(cls, column: Column, date: Column | None, order: str | None) -> "_Reading":
        cells = column.cells[:_JUDGED_ROWS]
        cells = list(map(dated, cells, date.cells)) if date else cells
        form = time_format(enumerate(cells), order or "dmy")
        with suppress(FormatError):  # the whole column settles the order, or is refused, later
            form = time_format(enumerate(cells), order)
        return cls(column, date, list(map(form.read, cells)))

    @property
    def days(self) -> set[int]:
        return {time // DAY_MS for time in self.times if time is not None}

    def kind(self) -> str:
        """What most of its cells are: moment, date, clock, number or text."""
        cells = dict(zip(self.column.cells, self.times, strict=False))
        kinds = [_kind(cell, time) for cell, time in cells.items() if cell]
        kind = max(("moment", "date", "clock", "number", "text"), key=kinds.count)
        return "text" if not kinds else "moment" if kind == "date" and "moment" in kinds else kind


def _kind(cell: str, time: int | None) -> str:
    if time is None or time < _START_OF_1905_MS:
        return "clock" if CLOCK.search(cell) or re.fullmatch(r"\d+\.\d\d\.\d\d", cell) else "text"
    if number(cell) is not None and time not in _PLAUSIBLE_MS:
        return "number"
    clock = CLOCK.search(cell)
    is_midnight = clock and re.match(r"(?i)0?0:00(?!:0[1-9]|:[1-5])|12:00(:00)? ?a", clock[0])
    return "date" if is_midnight or not (clock or time % DAY_MS) else "moment"


def time_columns(
    columns: Sequence[Column], chosen: dict[str, Column | None], order: str | None
) -> tuple[Column, Column | None]:
    """The time column and the date column that it needs, if any. ``chosen`` has settled roles."""
    user, time = chosen.get("user"), chosen.get("time")
    users = user.cells if user else [""] * _JUDGED_ROWS
    alone = [_Reading.of(c, None, order) for c in columns if c is time or _may_start(c)]
    fixed = _fixed_per_app(columns, users, chosen.get("app"), order)
    alone = [each for each in alone if each.column is time or each.column not in fixed]
    dates = [each for each in alone if each.kind() == "date" and each.column is not time]
    dates = [each for each in dates if each.column.is_named("date")] or dates

    def date_for(reading: _Reading) -> Column | None:
        if "date" in chosen:
            return chosen["date"]
        if reading.kind() == "moment":  # one day that the date column never has is a placeholder
            trusted = [r for r in dates if r.column.is_named("date") or reading.days == {0}]
            days = {day for each in trusted for day in each.days}
            if len(reading.days) > 1 or not days or _is_near(reading.days, days):
                return None
        elif reading.kind() == "date":
            return None
        return only([*{tuple(each.times): each.column for each in dates}.values()], "date")

    if time:
        return time, date_for(next(each for each in alone if each.column is time))
    found: dict[str, list[_Reading]] = {"moment": [], "number": [], "date": []}
    unfit = []
    for each in alone:
        kind, is_named = each.kind(), each.column.is_named("time")
        if kind == "text" or (kind == "number" and not is_named):
            continue
        reading = _Reading.of(each.column, date, order) if (date := date_for(each)) else each
        is_span = kind == "number" or (kind == "clock" and _are_short(reading))
        if (kind == "clock" and not date) or (is_span and not _is_sorted(reading, users)):
            unfit.append(each.column)
        else:
            found["moment" if kind == "clock" else kind].append(reading)
    # A named column of numbers in order is a clock from zero, unless a real one stands beside it.
    if any(each.is_named("time") for each in unfit):
        found["date"] = []
    varied = [[each for each in group if len(set(each.times)) > 1] for group in found.values()]
    if candidates := next(filter(None, [*varied, *found.values()]), None):
        return _start(candidates, users)
    suspects = [each for each in columns if each.is_named("time")] or columns
    raise FormatError(
        f"no column says when each use began: {listed(suspects)} may hold a duration, an end, one "
        "time for each app, a time without its date or no time; write it as 2024-03-31 17:45:00, "
        "or choose with --column time=HEADING"
    )


def _fixed_per_app(
    columns: Sequence[Column], users: Sequence[str], app: Column | None, order: str | None
) -> list[Column]:
    """The columns that give each of a user's apps one time, as that of its install would."""
    keys = list(zip(users, app.cells if app else (), strict=False))
    apps = len(set(keys))
    fixed: list[Column] = []
    varying: list[Column] = []
    for column in columns:
        is_fixed = len(set(zip(keys, column.cells, strict=False))) == apps
        (fixed if is_fixed else varying).append(column)
    # A few rows may share a time by chance. Another clock shows that they were separate uses.
    has_clock = any(_Reading.of(each, None, order).kind() == "moment" for each in varying)
    is_sure = has_clock or len(keys) > 2 * apps
    return [each for each in fixed if is_sure and len(each.values) > 1]


def _may_start(column: Column) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", column.heading).lower()
    return not _NOT_A_START.search(words)


def _are_short(reading: _Reading) -> bool:
    """Whether most times of day are before 04:00, as durations written h:mm would be."""
    early = [time % DAY_MS < DAY_MS / 6 for time in reading.times if time is not None]
    return 2 * sum(early) > len(early)


def _is_near(days: set[int], others: set[int]) -> bool:
    return any(abs(day - other) <= 1 for day in days for other in others)  # zones differ by a day


def _start(readings: list[_Reading], users: Sequence[str]) -> tuple[Column, Column | None]:
    named = [each for each in readings if each.column.is_named("time")]
    starts = [each for each in readings if _START.match(plain(each.column.heading))]
    if named:  # another column is a rival only if it may be the start of what a named one ends
        rivals = [r for r in readings if any(_is_end(other, r, users) for other in named)]
        readings = named + [each for each in rivals if each not in named]
        starts = [each for each in starts if each in readings]
    for start in starts or named[:1] or readings:
        if all(
            _is_same_clock(other, start)
            or ((start in starts or not named) and _is_end(other, start, users))
            or (start in starts and _is_sorted(start, users) > _is_sorted(other, users))
            for other in readings
        ):
            return start.column, start.date
    only([each.column for each in readings], "time")
    return readings[0].column, readings[0].date


def _is_same_clock(one: _Reading, other: _Reading) -> bool:
    """Whether two columns hold the same times in different formats or zones."""
    gaps = [a - b for a, b in zip(one.times, other.times, strict=True) if a and b]
    return max(gaps, default=0) - min(gaps, default=0) < 1000


def _is_end(end: _Reading, start: _Reading, users: Sequence[str]) -> bool:
    """Whether each of its times falls between a start and the user's next start."""
    spans = sorted(
        (u, a, b) for u, a, b in zip(users, start.times, end.times, strict=False) if a and b
    )
    fits = [a[1] <= a[2] <= b[1] for a, b in pairwise(spans) if a[0] == b[0]]
    return sum(fits) >= 0.9 * len(fits) > 0 and not _is_same_clock(end, start)


def _is_sorted(reading: _Reading, users: Sequence[str]) -> bool:
    """Whether it is readable and runs one way for each user, nine times in ten."""
    rows = [
        (user, time) for user, time in zip(users, reading.times, strict=False) if time is not None
    ]
    rows.sort(key=lambda row: row[0])
    steps = [b[1] - a[1] for a, b in pairwise(rows) if a[0] == b[0]]
    against = min(sum(step > 0 for step in steps), sum(step < 0 for step in steps))
    return 10 * (against + reading.times.count(None)) <= len(reading.times)
