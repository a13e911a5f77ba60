"""Reads a table of who used which app when, as people and spreadsheets save it."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import attrs

from dipecs_daemon.errors import BadInput
from dipecs_daemon.usage_cells import Layout, Rows, open_table, plain
from dipecs_daemon.usage_times import DateOrder, read_times
from dipecs_spec.codec import FormatError

MAX_PROBLEMS = 20
#: Where an event column has one of these, its other rows are not uses. LSApp's is "Opened".
_OPENINGS = {"opened", "open", "foreground", "movetoforeground", "activityresumed"}
_DOTTED_TIME = re.compile(r"\d\d?\.\d\d(?:\.\d\d)?")
#: A number that is too small to count from 1970 says nothing without its date either.
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d|\d{1,4}(?:[.,]\d+)?$|\d{6}$")


@attrs.frozen(kw_only=True)
class Usage:
    """``users`` holds each user's (app, timestamp_ms) in order of time.

    Without a user column, the one user is "".

    ``skipped`` counts rows that are no use of an app, and ``invalid`` bad rows. ``problems``
    describes the first of those, by line. ``doubts`` are about what may be meant another way.
    """

    users: dict[str, list[tuple[str, int]]]
    skipped: int
    invalid: int
    problems: tuple[str, ...]
    doubts: tuple[str, ...] = ()


def read_usage(path: Path, date_order: DateOrder | None = None) -> Usage:
    """Raises ``BadInput`` if the file as a whole is unreadable or ambiguous."""
    try:
        with open_table(path) as (layout, table):
            return _read_rows(table, layout, date_order)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or 'it cannot be read'}") from None
    except FormatError as error:
        raise BadInput(f"{path}: {error}") from None


def _read_rows(table: Rows, layout: Layout, date_order: DateOrder | None) -> Usage:
    rows: list[tuple[int, str, str, str, bool]] = []
    first_lines: dict[str, int] = {}
    bad: list[tuple[int, str]] = []
    skipped = 0
    has_dates = layout.columns.get("date") not in (None, layout.columns["time"])
    for number, cells in table:
        if not "".join(cells).strip():
            continue
        row = {
            role: " ".join(cells[column].split()) if column < len(cells) else ""
            for role, column in layout.columns.items()
        }
        if all(plain(row[role]) == layout.headings[layout.columns[role]] for role in row):
            skipped += 1
        elif "".join(cells[len(layout.headings) :]).strip():
            bad.append((number, "more cells than the header has; quote the one with a separator"))
        elif empty := [role for role in ("user", "time", "app") if row.get(role) == ""]:
            bad.append((number, f"the {empty[0]} is missing"))
        else:
            time = _dated(row["time"], row["date"]) if has_dates else row["time"]
            first_lines.setdefault(time, number)
            user, app = (_name(row.get(role, "")) for role in ("user", "app"))
            rows.append((number, user, time, app, plain(row.get("event", "")) in _OPENINGS))

    times = read_times(first_lines, date_order)
    only_openings = any(is_opening for *_, is_opening in rows)
    users: dict[str, list[tuple[str, int]]] = {}
    for number, user, time, app, is_opening in rows:
        if only_openings and not is_opening:
            skipped += 1
        elif time in times:
            users.setdefault(user, []).append((app, times[time]))
        else:
            bad.append((number, "the time is unreadable; write it as 2024-03-31 17:45:00"))
    for uses in users.values():
        _put_in_order(uses)
    problems = tuple(f"line {number}: {what}" for number, what in sorted(bad)[:MAX_PROBLEMS])
    doubts = [
        *_namesakes("users", users),
        *_namesakes("apps", {app for uses in users.values() for app, _ in uses}),
    ]
    if users and "event" in layout.columns and not only_openings:
        doubts.append("no event is Opened or Foreground, so every row counts as a use")
    return Usage(
        users=users, skipped=skipped, invalid=len(bad), problems=problems, doubts=tuple(doubts)
    )


def _dated(time: str, date: str) -> str:
    if _DOTTED_TIME.fullmatch(time):
        return f"{date} {time.replace('.', ':')}"
    return f"{date} {time}" if _TIME_OF_DAY.match(time) else time


def _namesakes(what: str, names: Iterable[str]) -> Iterator[str]:
    """They are not merged: ``Mail`` and ``mail`` are two programs."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        if other != name:
            yield f"{other} and {name} count as two {what}; if they are one, spell them alike"
            return


def _name(cell: str) -> str:
    return sys.intern(unicodedata.normalize("NFC", cell))


def _put_in_order(uses: list[tuple[str, int]]) -> None:
    """Rows of equal time keep their order, which in a newest-first file runs backwards."""
    if uses[0][1] > uses[-1][1] and all(one[1] >= other[1] for one, other in pairwise(uses)):
        uses.reverse()
    uses.sort(key=lambda use: use[1])
