"""Times as people type them after ``--since`` and ``--until``."""

import re
from datetime import date, datetime, time, timedelta

_UNIT_SECS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_AGO = re.compile(rf"([0-9]{{1,6}}(?:\.[0-9]+)?) ?({'|'.join(_UNIT_SECS)})(?: ago)?")
_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_DAY_AND_TIME = re.compile(rf"{_DAY.pattern}[T ][0-9]{{2}}:[0-9]{{2}}.*")
_DAYS_BACK = {"today": 0, "yesterday": 1}


def span_ms(text: str, now_ms: int) -> tuple[int, int]:
    """The first and last millisecond that the text names: a whole local day, or one instant.

    Raises ``ValueError`` for anything that could be read in two ways.
    """
    if ago := _AGO.fullmatch(text):
        instant = now_ms - round(float(ago[1]) * _UNIT_SECS[ago[2]] * 1000)
        return instant, instant
    if text.lower() in _DAYS_BACK:
        return _whole(date.fromtimestamp(now_ms / 1000) - timedelta(_DAYS_BACK[text.lower()]))
    if _DAY.fullmatch(text):
        return _whole(date.fromisoformat(text))
    if _DAY_AND_TIME.fullmatch(text):
        moment = datetime.fromisoformat(text)
        if moment.timestamp() != moment.replace(fold=1).timestamp():
            raise ValueError("the clocks changed in that hour; add an offset, as in +01:00")
        return _ms(moment), _ms(moment)
    raise ValueError("write 30m, 2h, 3d, today, yesterday, 2025-03-31 or 2025-03-31T14:05")


def _whole(day: date) -> tuple[int, int]:
    return _ms(datetime.combine(day, time.min)), _ms(datetime.combine(day, time(23, 59, 59))) + 999


def _ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
