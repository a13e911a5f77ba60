"""The text of a saved log or bug report, out of its zip and in bounded pieces."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

from dipecs_collector.android.logcat import MAX_LINE_CHARS
from dipecs_spec import FormatError, decode_text

MAX_EXPANDED_BYTES = 1 << 30
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")


def blocks(file: io.BufferedReader) -> Iterator[str]:
    """Runs of whole lines, each ending in a newline. An overlong line loses part of its middle.

    Raises ``FormatError`` for a zip that is damaged, too large or no bug report.
    """
    try:
        with contextlib.ExitStack() as stack:
            stream: IO[bytes] = file
            if file.peek(4).startswith(ZIP_MAGIC):
                archive = stack.enter_context(zipfile.ZipFile(file))
                stream = stack.enter_context(archive.open(_report_in(archive)))
            rest = ""
            for chunk in decode_text(stream, "replace"):
                whole, newline, rest = (rest + chunk).rpartition("\n")
                rest = rest[:MAX_LINE_CHARS]
                if newline:
                    yield whole + newline
            if rest:
                yield rest + "\n"
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError):
        raise FormatError("the zip is damaged or cut short; take the bug report again") from None


def _report_in(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """``zipfile`` reads no more than the size that a member states, so that can be trusted."""
    texts = [
        each for each in archive.infolist() if each.filename.lower().endswith((".txt", ".log"))
    ]
    reports = [
        each
        for each in texts
        if PurePosixPath(each.filename).name.startswith(("bugreport", "dumpstate-"))
    ]
    member = max(reports or texts, key=lambda each: each.file_size, default=None)
    if member is None:
        raise FormatError("the zip holds no bug report, which is a .txt file")
    if member.file_size > MAX_EXPANDED_BYTES:
        raise FormatError("the zip expands past the limit of 1 GiB; unpack it and give the text")
    # Other methods expand a whole block at once, whatever its size.
    if member.flag_bits & 1 or member.compress_type not in (
        zipfile.ZIP_STORED,
        zipfile.ZIP_DEFLATED,
    ):
        raise FormatError("the zip is encrypted or not deflated; unpack it and give the text")
    return member
