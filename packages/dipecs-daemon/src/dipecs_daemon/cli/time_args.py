"""Parses the times given to ``--since`` and ``--until``."""

import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo

_UNIT_SECS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_AGO = re.compile(rf"([0-9]{{1,6}}(?:\.[0-9]+)?) ?({'|'.join(_UNIT_SECS)})(?: ago)?")
_DAYS_BACK = {"today": 0, "yesterday": 1}
_EXAMPLES = "write 30m, 2h, 3d, today, yesterday, 2025-03-31 or 2025-03-31T14:05"
_UNCLEAR_ZONE = "that time zone is ambiguous; write Z or an offset, as in +01:00"


def span_ms(text: str, now_ms: int) -> tuple[int, int]:
    """Return the first and last millisecond of the local day, or the instant, that ``text`` names.

    Raises ``ValueError`` if the text is invalid or ambiguous.
    """
    if ago := _AGO.fullmatch(text):
        instant = now_ms - round(float(ago[1]) * _UNIT_SECS[ago[2]] * 1000)
        return instant, instant
    if text.lower() in _DAYS_BACK:
        return _whole_day(date.fromtimestamp(now_ms / 1000) - timedelta(_DAYS_BACK[text.lower()]))
    parsed, has_time = _parse_date(text)
    if not has_time:
        return _whole_day(parsed.date())
    if parsed.timestamp() != parsed.replace(fold=1).timestamp():
        raise ValueError("the clocks changed in that hour; add an offset, as in +01:00")
    return _ms(parsed), _ms(parsed)


def _parse_date(text: str) -> tuple[datetime, bool]:
    """Parse a full date, and say whether it has a time of day."""
    from dateutil import parser  # only `why --since` and `--until` load it

    if re.search(r"(UTC|GMT|Z)\s*[+-]", text, re.IGNORECASE):  # dateutil inverts the sign of UTC+2
        raise ValueError(_UNCLEAR_ZONE)
    if re.search(r"[+-]\d\d:\d\d:\d\d", text):  # it cannot read an offset with seconds
        return datetime.fromisoformat(text), True
    # dateutil takes missing fields from the default, so two defaults show which are missing.
    one, other = datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 1)
    try:
        parsed, again = (parser.parse(text, default=e, tzinfos=_offset) for e in (one, other))
    except parser.ParserError:
        raise ValueError(_EXAMPLES) from None
    year = f"{parsed.year:04}"
    if parsed.date() != again.date() or year not in text:
        raise ValueError(_EXAMPLES)
    if not re.match(rf"\D*{year}", text):  # after a year, the month always comes first
        swapped = parser.parse(text, dayfirst=True, ignoretz=True).date()
        if swapped != parsed.date():
            raise ValueError(f"that is ambiguous; write {parsed.date()} or {swapped}")
    return parsed, parsed.hour == again.hour


def _offset(name: str | None, secs: int | None) -> tzinfo | None:
    """Accept a numeric offset or UTC. An abbreviation such as CST can mean several zones."""
    if name not in (None, "UTC", "GMT"):
        raise ValueError(_UNCLEAR_ZONE)
    return None if secs is None else timezone(timedelta(seconds=secs))


def _whole_day(day: date) -> tuple[int, int]:
    return _ms(datetime.combine(day, time.min)), _ms(datetime.combine(day, time(23, 59, 59))) + 999


def _ms(instant: datetime) -> int:
    return round(instant.timestamp() * 1000)
