"""Opens a usage table, as people and spreadsheets save it, and cuts it into rows of cells."""

import csv
import gzip
import io
import os
import tarfile
import tempfile
import zlib
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeAlias

from dipecs_spec.codec import FormatError

MAX_LINES = 10_000_000
MAX_LINE_CHARS = 65_536
MAX_EXPANDED_BYTES = 2**30
_LINES_IN_A_ROW = 20

#: The cells of each row, with the number of its first line.
Rows: TypeAlias = Iterator[tuple[int, list[str]]]


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """A seekable text that is within the limits. A pipe or an archive is copied to make one."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        is_plain = file.seekable()
        try:
            if file.peek(2).startswith(b"\x1f\x8b"):
                file, is_plain = stack.enter_context(gzip.open(file)), False
            if file.peek(512)[257:262] == b"ustar":  # LSApp's "lsapp.tsv.gz" is a tar archive
                archive = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))
                file, is_plain = _first_table(archive), False
            # Names in another encoding stay distinct, which is all that prediction needs.
            text: IO[str] = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace")
            copy = None if is_plain else stack.enter_context(_temporary_text())
            _check_limits(stack.enter_context(text), copy)
        except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError):
            raise FormatError("the archive is damaged or cut short; get the file again") from None
        yield copy or text


def _first_table(archive: tarfile.TarFile) -> IO[bytes] | None:
    for member in archive:
        if member.offset_data + member.size > MAX_EXPANDED_BYTES:
            raise FormatError("it expands past 1 GiB; unpack it and give the text")
        if member.isfile() and not Path(member.name).name.startswith("."):
            return archive.extractfile(member)
    return io.BytesIO()


def _temporary_text() -> IO[str]:
    """In /var/tmp, as SQLite does it, because /tmp is often memory."""
    on_disk = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return tempfile.TemporaryFile("w+", encoding="utf-8", dir="/var/tmp" if on_disk else None)


def _check_limits(text: IO[str], copy: IO[str] | None) -> None:
    """Counts lines a block at a time, so that a refusal does not wait for rows to be parsed."""
    lines = size = 0
    while block := text.read(MAX_LINE_CHARS):
        if not lines and "\0" in block.partition("\n")[0]:
            raise FormatError("it is not UTF-8 text; save it as CSV or TSV in UTF-8")
        block += text.readline(MAX_LINE_CHARS + 1)
        lines += block.count("\n") + (block[-1] != "\n")
        if len(block) - block.rfind("\n", 0, -1) - 1 > MAX_LINE_CHARS:
            raise FormatError(f"line {lines} has over {MAX_LINE_CHARS} characters; is it a table?")
        if lines > MAX_LINES:
            raise FormatError(f"it has over {MAX_LINES:,} lines; split it by user")
        if copy and (size := size + copy.write(block)) > MAX_EXPANDED_BYTES:
            raise FormatError("it expands past 1 GiB; give the text as a plain file")


def split(text: str, delimiter: str) -> list[str] | None:
    """None if a quote is left open."""
    if '"' not in text:
        return text.split(delimiter)
    with suppress(csv.Error):
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    return None


def rows(text: IO[str], after: int, delimiter: str, width: int, used: Collection[int]) -> Rows:
    """The rows below line ``after``. Only a column that is not ``used`` may hold line breaks.

    One csv reader for the whole file would let a stray quote swallow the rows after it.
    """
    text.seek(0)
    lines = islice(enumerate(text, 1), after, None)
    ahead: deque[tuple[int, str]] = deque()
    while numbered := ahead.popleft() if ahead else next(lines, None):
        number, line = numbered
        cells = split(line, delimiter)
        if cells is None:
            cells = line.split(delimiter)
            ahead.extend(islice(lines, _LINES_IN_A_ROW - len(ahead)))
            for taken, (_, more) in enumerate(ahead, 1):
                line += more
                if joined := split(line, delimiter):
                    if len(joined) == width and not any("\n" in joined[place] for place in used):
                        cells, ahead = joined, deque(islice(ahead, taken, None))
                    break
        yield number, cells
