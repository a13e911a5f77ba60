"""Reads a table of who used which app when, as people and spreadsheets save it."""

import csv
import gzip
import io
import re
import sys
import tarfile
import unicodedata
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any, TypeAlias

import attrs

from dipecs_daemon.errors import BadInput
from dipecs_daemon.usage_times import AmbiguousDates, DateOrder, read_times

MAX_LINES = 10_000_000
MAX_LINE_CHARS = 65_536
MAX_PROBLEMS = 20
_HEADER_WITHIN_LINES = 50
_LINES_IN_A_ROW = 20
#: Headings without case, spaces, punctuation or a unit in brackets. The earlier is preferred.
_HEADINGS = {
    "user": "user userid username uid participant participantid subject subjectid person "
    "device deviceid",
    "time": "timestamp datetime timestampms timestamputc time timems timeutc ts starttime start "
    "startedat started begin eventtime unixtime epoch when date",
    "app": "app appname application applicationname package packagename appid program "
    "programname process processname executable command",
    "date": "date day startdate",
    "event": "eventtype event transition action",
}
#: Where an event column has one of these, its other rows are not uses. LSApp's is "Opened".
_OPENINGS = {"opened", "open", "foreground", "movetoforeground", "activityresumed"}
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")

_Lines: TypeAlias = Iterator[tuple[int, str]]


@attrs.frozen(kw_only=True)
class Usage:
    """``users`` holds each user's (app, timestamp_ms) in order of time.

    Without a user column, the one user is "".

    ``skipped`` counts rows that are no use of an app, and ``invalid`` bad rows. ``problems``
    describes the first of those, by line.
    """

    users: dict[str, list[tuple[str, int]]]
    skipped: int
    invalid: int
    problems: tuple[str, ...]


@attrs.frozen
class _Layout:
    delimiter: str
    headings: Sequence[str]
    columns: dict[str, int]


def read_usage(path: Path, date_order: DateOrder | None = None) -> Usage:
    """Raises ``BadInput`` if the file as a whole is unreadable or ambiguous."""
    try:
        with _open_text(path) as text:
            lines = _numbered(text)
            return _read_rows(lines, _find_header(lines), date_order)
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError):
        problem = "the archive is damaged or cut short; get the file again"
    except OSError as error:
        problem = error.strerror or "it cannot be read"
    except (AmbiguousDates, BadInput) as error:
        problem = str(error)
    raise BadInput(f"{path}: {problem}")


@contextmanager
def _open_text(path: Path) -> Iterator[IO[str]]:
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        if file.peek(2).startswith(b"\x1f\x8b"):
            file = stack.enter_context(gzip.open(file))
        if file.peek(512)[257:262] == b"ustar":  # LSApp's "lsapp.tsv.gz" is a tar archive
            archive = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))
            tables = (m for m in archive if m.isfile() and not Path(m.name).name.startswith("."))
            file = next(map(archive.extractfile, tables), io.BytesIO())
        # Names in another encoding stay distinct, which is all that prediction needs.
        yield stack.enter_context(io.TextIOWrapper(file, "utf-8-sig", "backslashreplace"))


def _numbered(text: IO[str]) -> _Lines:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARS:
            raise BadInput(f"line {number} has over {MAX_LINE_CHARS} characters; is it a table?")
        if number > MAX_LINES:
            raise BadInput(f"it has over {MAX_LINES:,} lines; split it by user")
        yield number, line


def _plain(heading: str) -> str:
    return re.sub(r"[(\[].*|[\W_]", "", heading.lower())


def _find_header(lines: _Lines) -> _Layout:
    for number, line in islice(lines, _HEADER_WITHIN_LINES):
        if "\0" in line:
            raise BadInput("it is not UTF-8 text; save it as CSV or TSV in UTF-8")
        for delimiter in "\t,;|":
            headings = [_plain(cell) for cell in _split(line, delimiter) or ()]
            columns = {}
            for role, names in _HEADINGS.items():
                if name := next((name for name in names.split() if name in headings), None):
                    columns[role] = headings.index(name)
            if {"time", "app"} <= columns.keys():
                for role, column in columns.items():
                    if headings.count(headings[column]) > 1:
                        raise BadInput(f"line {number} names two {role} columns; remove one")
                return _Layout(delimiter, headings, columns)
    raise BadInput(
        f"none of its first {_HEADER_WITHIN_LINES} lines names a time and an app column; "
        "add a header such as user,time,app (separated by tabs, commas or semicolons)"
    )


def _split(text: str, delimiter: str) -> list[str] | None:
    """None if a quote is left open."""
    if '"' not in text:
        return text.split(delimiter)
    with suppress(csv.Error):
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    return None


def _rows(lines: _Lines, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """One csv reader for the whole file would let a stray quote swallow the rows after it."""
    ahead: deque[tuple[int, str]] = deque(islice(lines, _LINES_IN_A_ROW))
    while ahead:
        number, line = ahead.popleft()
        ahead.extend(islice(lines, _LINES_IN_A_ROW - len(ahead)))
        cells = _split(line, layout.delimiter)
        if cells is None:
            cells, text = line.split(layout.delimiter), line
            for taken, (_, more) in enumerate(ahead, 1):
                text += more
                if joined := _split(text, layout.delimiter):
                    used = (joined[column] for column in layout.columns.values())
                    if len(joined) == len(layout.headings) and "\n" not in "".join(used):
                        cells = joined
                        ahead = deque([*islice(ahead, taken, None), *islice(lines, taken)])
                    break
        yield number, cells


def _read_rows(lines: _Lines, layout: _Layout, date_order: DateOrder | None) -> Usage:
    rows: list[tuple[int, str, str, str, bool]] = []
    first_lines: dict[str, int] = {}
    bad: list[tuple[int, str]] = []
    skipped = 0
    for number, cells in _rows(lines, layout):
        if not "".join(cells).strip():
            continue
        row = {
            role: " ".join(cells[column].split()) if column < len(cells) else ""
            for role, column in layout.columns.items()
        }
        if all(_plain(row[role]) == layout.headings[layout.columns[role]] for role in row):
            skipped += 1
        elif "".join(cells[len(layout.headings) :]).strip():
            bad.append((number, "more cells than the header has; quote the one with a separator"))
        elif empty := [role for role in ("user", "time", "app") if row.get(role) == ""]:
            bad.append((number, f"the {empty[0]} is missing"))
        else:
            time = row["time"]
            if "date" in row and _TIME_OF_DAY.match(time):
                time = f"{row['date']} {time}"
            first_lines.setdefault(time, number)
            user, app = (_name(row.get(role, "")) for role in ("user", "app"))
            rows.append((number, user, time, app, _plain(row.get("event", "")) in _OPENINGS))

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
    return Usage(users=users, skipped=skipped, invalid=len(bad), problems=problems)


def _name(cell: str) -> str:
    return sys.intern(unicodedata.normalize("NFC", cell))


def _put_in_order(uses: list[tuple[str, int]]) -> None:
    """Rows of equal time keep their order, which in a newest-first file runs backwards."""
    if uses[0][1] > uses[-1][1] and all(one[1] >= other[1] for one, other in pairwise(uses)):
        uses.reverse()
    uses.sort(key=lambda use: use[1])
