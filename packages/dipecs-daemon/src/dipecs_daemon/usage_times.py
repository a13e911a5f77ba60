"""Reads a column of times, however a person or a spreadsheet has spelled them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from dipecs_spec.codec import FormatError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_NUMBER = re.compile(r"-?\d{1,19}(?:[.,]\d+)?|\d[.,]\d{9,}e\+?\d\d?", re.IGNORECASE)
_GROUPED_NUMBER = re.compile(r"\d{1,3}([ ,.'’])\d{3}(?:\1\d{3})+")
_COMPACT = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)(\d{4}|\d{6})?")
_CLOCK = re.compile(
    r"t?(?<!\d)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\b\.?)?"
    r" ?(?:z\b|utc|gmt)? ?(?:([+-])(\d\d):?(\d\d)?)?"
)
_DAY_OR_MONTH_FIRST = re.compile(r"(?<![\d:/.-])(\d\d?)[/-](\d\d?)[/-](?:\d\d){1,2}(?!\d)")
_SHORT_DATE = re.compile(r"(?<![\d:/.-])(\d\d)([/.-])\d\d?\2(\d\d)(?![\d:.])")
#: Spreadsheets count days from 1899-12-30. These are 1982 to 2064.
_SERIAL_DAYS = (30_000, 60_000)
_SERIAL_OF_EPOCH = 25_569


class DateOrder(StrEnum):
    DAY_FIRST = "dmy"
    MONTH_FIRST = "mdy"
    YEAR_FIRST = "ymd"


def read_times(first_lines: Mapping[str, int], order: DateOrder | None) -> dict[str, int]:
    """Milliseconds since 1970 for each cell that is a time. One without a zone is taken as UTC.

    ``first_lines`` has each distinct cell of the column with its line number. Raises
    ``FormatError`` if the order of day and month cannot be known.
    """
    order = order or _evident_order(first_lines)
    numbers = {cell: number for cell in first_lines if (number := _number(cell)) is not None}
    low, high = _SERIAL_DAYS
    are_days = all(low < number < high for number in numbers.values())
    times = {}
    for cell in first_lines:
        with suppress(ValueError, OverflowError):
            if cell not in numbers:
                times[cell] = (_moment(cell, order) - _EPOCH) // timedelta(milliseconds=1)
            elif are_days:
                times[cell] = round((numbers[cell] - _SERIAL_OF_EPOCH) * 86_400) * 1000
            else:
                times[cell] = _epoch_ms(numbers[cell])
    return times


def _evident_order(first_lines: Mapping[str, int]) -> DateOrder:
    _require_year_last(first_lines)
    witnesses: dict[DateOrder | None, str] = {}
    for cell, line in first_lines.items():
        if match := _DAY_OR_MONTH_FIRST.search(cell):
            first, second = map(int, match.groups())
            witness = f"{match[0]} on line {line}"
            if second <= 12 < first <= 31:
                witnesses.setdefault(DateOrder.DAY_FIRST, witness)
            elif first <= 12 < second <= 31:
                witnesses.setdefault(DateOrder.MONTH_FIRST, witness)
            elif first != second and max(first, second) <= 12:
                witnesses.setdefault(None, witness)
    fix = "pass --date-order dmy or --date-order mdy"
    evident = [order for order in DateOrder if order in witnesses]
    if len(evident) == 2:
        day, month = (witnesses[order] for order in evident)
        raise FormatError(f"{day} has the day first, but {month} has the month first; {fix}")
    if witnesses and not evident:
        raise FormatError(f"{witnesses[None]} could have the day or the month first; {fix}")
    return evident[0] if evident else DateOrder.DAY_FIRST


def _require_year_last(first_lines: Mapping[str, int]) -> None:
    """In a log, the year is the part of a date that changes least."""
    dates = [found for cell in first_lines if (found := _SHORT_DATE.search(cell))]
    if len({date[3] for date in dates}) > len({date[1] for date in dates}):
        raise FormatError(
            f"{dates[0][0]} on line {first_lines[dates[0].string]} could have the year first;"
            " pass --date-order ymd, dmy or mdy"
        )


def _number(cell: str) -> float | None:
    if grouped := _GROUPED_NUMBER.fullmatch(cell):
        return float(cell.replace(grouped[1], ""))
    if _NUMBER.fullmatch(cell) and not _COMPACT.fullmatch(cell):
        return float(cell.replace(",", "."))
    return None


def _epoch_ms(number: float) -> int:
    """Seconds, ms, µs or ns: the first unit that gives a year before 5138."""
    for ms_per_unit in (1e3, 1, 1e-3, 1e-6):
        if abs(number * ms_per_unit) < 1e14:
            return round(number * ms_per_unit)
    raise ValueError


def _moment(cell: str, order: DateOrder) -> datetime:
    if compact := _COMPACT.fullmatch(cell):
        cell = f"{compact[1]}T{compact[2] or '00'}"
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return _spelled_moment(cell.lower(), order)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _spelled_moment(cell: str, order: DateOrder) -> datetime:
    clock = _CLOCK.search(cell)
    if not clock:
        return _date(cell, order)
    hour, minute, second, half, sign, zone_hours, zone_minutes = clock.groups("")
    hours, seconds = int(hour), float(second.replace(",", ".") or 0)
    if hours > (12 if half else 23) or int(minute) > 59 or seconds >= 61:
        raise ValueError
    if half:
        hours = hours % 12 + 12 * (half == "p")
    zone = timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0))
    day = _date(f"{cell[: clock.start()]} {cell[clock.end() :]}", order)
    local = day + timedelta(hours=hours, minutes=int(minute), seconds=seconds)
    return local + zone if sign == "-" else local - zone


def _date(text: str, order: DateOrder) -> datetime:
    month = None
    for word in re.findall(r"[^\W\d_]+", text):
        if len(word) >= 3 and (named := _starting_with(word, _MONTHS)):
            month = named
        elif not _starting_with(word, f"{_WEEKDAYS} st nd rd th at of 年 月 日"):
            raise ValueError
    parts = re.findall(r"\d+", text)
    if month:
        day, year = reversed(parts) if parts and len(parts[0]) == 4 else parts
    elif order is DateOrder.YEAR_FIRST or (parts and len(parts[0]) == 4):
        year, month, day = parts
    elif order is DateOrder.DAY_FIRST:
        day, month, year = parts
    else:
        month, day, year = parts
    if len(year) not in (2, 4):
        raise ValueError
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    return datetime(century + int(year), int(month), int(day), tzinfo=UTC)


def _starting_with(word: str, names: str) -> str | None:
    """The place, counted from 1, of the name that this word abbreviates."""
    places = (str(place) for place, name in enumerate(names.split(), 1) if name.startswith(word))
    return next(places, None)
