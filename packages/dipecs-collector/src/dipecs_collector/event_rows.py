"""The rows of a JSONL file of events: the Android collector's, or bare ``RawEvent`` objects."""

import codecs
import typing

import attrs

from dipecs_spec.codec import FormatError, parse_json, structure
from dipecs_spec.raw import RawEvent

MAX_LINE_BYTES = 1 << 20

_VARIANTS = {kind.__name__: kind for kind in typing.get_args(RawEvent)}
#: Stands in for a line that was too long to keep. No real line holds a newline.
_OVERLONG = b"\n"


@attrs.frozen
class Row:
    """``clock_ms`` is when the row was captured, or else the event's own time."""

    clock_ms: int
    event: RawEvent


def parse_row(line: bytes) -> Row | None:
    """None for a row without an event. Raises ``FormatError``, which never quotes the row."""
    if line == _OVERLONG or len(line) > MAX_LINE_BYTES:
        raise FormatError("the line is longer than 1 MiB")
    row = parse_json(line)
    if type(row) is not dict:
        raise FormatError("expected an object")
    tagged = row.get("rawEvent")
    if tagged is None:
        if "rawEvent" in row or not _is_bare_event(row):
            return None
        event = _read_event(row)
        return Row(event.timestamp_ms, event)
    event = _read_event(tagged)
    clock_ms = row.get("timestampMs")
    if clock_ms is None:
        return Row(event.timestamp_ms, event)
    if type(clock_ms) is not int or not -(2**63) <= clock_ms < 2**63:
        raise FormatError("expected a whole number at timestampMs")
    return Row(clock_ms, event)


def _is_bare_event(row: dict[str, object]) -> bool:
    """A lone capitalised key is meant as a variant, so that a misspelt one is reported."""
    if len(row) == 1:
        return next(iter(row))[:1].isupper()
    return not _VARIANTS.keys().isdisjoint(row)


def _read_event(tagged: object) -> RawEvent:
    kind: object = RawEvent
    if type(tagged) is dict and len(tagged) == 1:
        # Naming the class spares hashing the whole union for every row.
        [(name, fields)] = tagged.items()
        if name in _VARIANTS:
            tagged, kind = fields, _VARIANTS[name]
    event: RawEvent = structure(tagged, kind)
    return event


class LineSplitter:
    """Cuts chunks of bytes into numbered lines, leaving out blank ones.

    A line over 1 MiB is not kept. It comes out, as soon as it passes the limit, as a marker that
    ``parse_row`` refuses like any other bad row.
    """

    def __init__(self, number: int = 1) -> None:
        #: Of the line that is not yet complete.
        self.number = number
        self._unfinished = bytearray()
        self._discarding = False

    def feed(self, chunk: bytes) -> list[tuple[int, bytes]]:
        """The lines that this chunk completes."""
        *lines, rest = chunk.split(b"\n")
        found = []
        if lines:
            lines[0] = b"" if self._discarding else bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
            self._discarding = False
            for number, line in enumerate(lines, self.number):
                if len(line) > MAX_LINE_BYTES:
                    found.append((number, _OVERLONG))
                # Files that were joined with cat have a byte order mark at each seam.
                elif line := line.removeprefix(codecs.BOM_UTF8).strip():
                    found.append((number, line))
            self.number += len(lines)
        if self._discarding:
            return found
        if len(self._unfinished) + len(rest) > MAX_LINE_BYTES:
            self._unfinished.clear()
            self._discarding = True
            found.append((self.number, _OVERLONG))
        else:
            self._unfinished += rest
        return found

    def finish(self) -> list[tuple[int, bytes]]:
        """The last line, if the file ends without a newline."""
        return self.feed(b"\n")
