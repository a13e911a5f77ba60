"""Convert log timestamps, which may lack a year and a time zone, to Unix time."""

import contextlib
import functools
from datetime import UTC, datetime, timedelta, tzinfo

from dipecs_collector.android.logcat import Line
from dipecs_spec import FormatError

_NO_SUCH_TIME = "there is no such date or time; if it is 29 February, give --year"
#: A step of this many months, either way, is the turn of a year.
_NEW_YEAR_MONTHS = 10
#: Entries are out of order by less than this, so a longer step back is a change of the clock.
_JITTER_MS = 60_000


class Years:
    """Infers missing years, counting from ``first`` or else so that no date is after ``latest``."""

    def __init__(self, first: int | None, latest: datetime) -> None:
        self.latest = latest
        #: The year that the first date without one was given.
        self.assumed: int | None = None
        self._year = first
        self._month: int | None = None

    def read(self, line: Line) -> tuple[int, bool]:
        """Return Unix milliseconds, and whether they are local time that still needs a zone."""
        if line.time.isdigit():
            return int(line.time) * 1000 + line.ms, False
        dated = line.time if line.time[4] == "-" else f"{self._year_of(line.time)}-{line.time}"
        try:
            moment = datetime.fromisoformat(dated + (line.offset or "Z"))
        except ValueError:
            raise FormatError(_NO_SUCH_TIME) from None
        if not 1970 <= moment.year < 3000:
            raise FormatError(_NO_SUCH_TIME)
        return int(moment.timestamp()) * 1000 + line.ms, line.offset is None

    def _year_of(self, time: str) -> int:
        month = int(time[:2])
        if not 1 <= month <= 12:
            raise FormatError(_NO_SUCH_TIME)
        if self._year is None:
            year = _last_year_with(time[:5], self.latest)
        else:
            if self._month and abs(month - self._month) >= _NEW_YEAR_MONTHS:
                self._year += 1 if month < self._month else -1
            year, self._month = self._year, month
        self.assumed = self.assumed or year
        return year


@functools.lru_cache(maxsize=8)
def _last_year_with(day: str, latest: datetime) -> int:
    latest += timedelta(days=1)  # the phone may be in a zone that is ahead
    for year in range(latest.year, latest.year - 8, -1):
        with contextlib.suppress(ValueError):
            if datetime.fromisoformat(f"{year}-{day}") <= latest:
                return year
    raise FormatError(_NO_SUCH_TIME)


class WallClock:
    """Converts one log's local times, in order, using ``zone`` or else this machine's."""

    def __init__(self, zone: tzinfo | None) -> None:
        self._zone = zone
        self._last_ms = 0

    def moment(self, wall_ms: int) -> int:
        """Return Unix milliseconds. When DST ends, a step back begins the repeated hour."""
        wall = datetime.fromtimestamp(wall_ms // 1000, UTC).replace(tzinfo=self._zone)
        first, second = (
            int(wall.replace(fold=fold).timestamp()) * 1000 + wall_ms % 1000 for fold in (0, 1)
        )
        self._last_ms = second if first < self._last_ms - _JITTER_MS <= second else first
        return self._last_ms
