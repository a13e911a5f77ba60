"""Reads a recording: the collector's rows, golden traces or window lines."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

import attrs

from dipecs_collector.event_rows import MAX_LINE_BYTES, LineSplitter, Row, parse_row
from dipecs_daemon.errors import BadInput
from dipecs_spec.codec import FormatError, from_json, parse_json, structure
from dipecs_spec.context import StructuredContext
from dipecs_spec.trace import GoldenTrace

_CHUNK_BYTES = 2**16


@attrs.frozen
class BadRow:
    line: int
    problem: str


#: None is a row with no event.
Item: TypeAlias = Row | GoldenTrace | StructuredContext | BadRow | None


def read_recording(path: Path) -> Iterator[Item]:
    """In flat memory, whatever the file's size."""
    try:
        with path.open("rb") as file:
            head = file.read(MAX_LINE_BYTES + 1)
            if head.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise BadInput(f"{path} is UTF-16; save it as UTF-8")
            if head.removeprefix(b"\xef\xbb\xbf").lstrip().split(b"\n", 1)[0].strip() == b"{":
                yield _document(path, head)
            else:
                yield from _lines(head, file)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def _document(path: Path, text: bytes) -> GoldenTrace:
    """The original writes a golden trace as one JSON document over many lines."""
    if len(text) > MAX_LINE_BYTES:
        raise BadInput(f"{path}: a golden trace is 1 MiB at most")
    try:
        return from_json(text, GoldenTrace)
    except FormatError as error:
        raise BadInput(
            f"{path} is neither one JSON object a line nor a golden trace: {error}"
        ) from None


def _lines(chunk: bytes, file: BinaryIO) -> Iterator[Item]:
    splitter = LineSplitter()
    while True:
        for number, line in splitter.feed(chunk) if chunk else splitter.finish():
            try:
                item = parse_row(line) or _whole_window(line)
            except FormatError as error:
                item = BadRow(number, str(error))
            yield item
        if not chunk:
            return
        chunk = file.read(_CHUNK_BYTES)


def _whole_window(line: bytes) -> Item:
    """What a line with no raw event holds instead, if anything."""
    if b'"raw_events"' in line or b'"window_id"' in line:
        document = parse_json(line)
        if "raw_events" in document:
            return structure(document, GoldenTrace)
        if "context" in document:
            return structure(document["context"], StructuredContext)
    return None
