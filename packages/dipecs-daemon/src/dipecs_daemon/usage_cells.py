"""Cuts a usage table, as people and spreadsheets save it, into a header and rows of cells."""

import csv
import gzip
import io
import re
import tarfile
import unicodedata
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeAlias

import attrs

from dipecs_spec.codec import FormatError

MAX_LINES = 10_000_000
MAX_LINE_CHARS = 65_536
MAX_EXPANDED_BYTES = 2**30
GZIP_MAGIC = b"\x1f\x8b"
_HEADER_WITHIN_LINES = 50
_LINES_IN_A_ROW = 20
#: Each role's headings, as ``plain`` gives them. The earlier is preferred.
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

_Lines: TypeAlias = Iterator[tuple[int, str]]
#: The cells of each row, with the number of its first line.
Rows: TypeAlias = Iterator[tuple[int, list[str]]]


@attrs.frozen
class Layout:
    """``columns`` gives the place of each role that the header names, such as ``app``."""

    delimiter: str
    headings: Sequence[str]
    columns: dict[str, int]


@contextmanager
def open_table(path: Path) -> Iterator[tuple[Layout, Rows]]:
    """Raises ``OSError`` or ``FormatError``, also as the rows are read."""
    try:
        with _open_text(path) as text:
            lines = _numbered(text)
            layout = _find_header(lines)
            yield layout, _rows(lines, layout)
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError):
        raise FormatError("the archive is damaged or cut short; get the file again") from None


@contextmanager
def _open_text(path: Path) -> Iterator[IO[str]]:
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        if file.peek(2).startswith(GZIP_MAGIC):
            is_seekable = file.seekable()
            file = stack.enter_context(gzip.open(file))
            if is_seekable:  # a pipe is bounded by its lines alone
                if file.seek(MAX_EXPANDED_BYTES + 1) > MAX_EXPANDED_BYTES:
                    raise FormatError("it expands past 1 GiB; unpack it and give the text")
                file.seek(0)
        if file.peek(512)[257:262] == b"ustar":  # LSApp's "lsapp.tsv.gz" is a tar archive
            archive = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))
            tables = (m for m in archive if m.isfile() and not Path(m.name).name.startswith("."))
            file = next(map(archive.extractfile, tables), io.BytesIO())
        # Names in another encoding stay distinct, which is all that prediction needs.
        yield stack.enter_context(io.TextIOWrapper(file, "utf-8-sig", "backslashreplace"))


def _numbered(text: IO[str]) -> _Lines:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARS:
            raise FormatError(f"line {number} has over {MAX_LINE_CHARS} characters; is it a table?")
        if number > MAX_LINES:
            raise FormatError(f"it has over {MAX_LINES:,} lines; split it by user")
        yield number, line


def plain(word: str) -> str:
    """Without letter case, width, spaces, punctuation or a unit in brackets."""
    return re.sub(r"[(\[].*|[\W_]", "", unicodedata.normalize("NFKC", word).lower())


def _find_header(lines: _Lines) -> Layout:
    for number, line in islice(lines, _HEADER_WITHIN_LINES):
        if "\0" in line:
            raise FormatError("it is not UTF-8 text; save it as CSV or TSV in UTF-8")
        for delimiter in "\t,;|":
            headings = [plain(cell) for cell in _split(line, delimiter) or ()]
            columns = {}
            for role, names in _HEADINGS.items():
                if name := next((name for name in names.split() if name in headings), None):
                    columns[role] = headings.index(name)
            if {"time", "app"} <= columns.keys():
                for role, column in columns.items():
                    if headings.count(headings[column]) > 1:
                        raise FormatError(f"line {number} names two {role} columns; remove one")
                return Layout(delimiter, headings, columns)
    raise FormatError(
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


def _rows(lines: _Lines, layout: Layout) -> Rows:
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
