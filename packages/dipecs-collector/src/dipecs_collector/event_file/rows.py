"""The rows of a JSONL file of events: the Android collector's, or bare ``RawEvent`` objects."""

import codecs
import typing
from typing import Any

import attrs

from dipecs_spec import Feed, FormatError, RawEvent, parse_json, structure

MAX_ROW_BYTES = 1 << 20


def _folded(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").strip()


_VARIANTS = {kind.__name__: kind for kind in typing.get_args(RawEvent)}
_FIELDS = {name: frozenset(attrs.fields_dict(kind)) for name, kind in _VARIANTS.items()}
_EVENT_KEYS = {_folded(name): name for name in ("rawEvent", *_VARIANTS)}
#: Stands in for a line that was too long to keep. No real line holds a newline.
_OVERLONG = b"\n"


@attrs.frozen
class EventRow:
    """``clock_ms`` is when the row was captured, or else the event's own time."""

    clock_ms: int
    event: RawEvent


def parse_event_row(line: bytes) -> EventRow | None:
    """None for a row without an event. Raises ``FormatError``, which never quotes the row."""
    if line == _OVERLONG or len(line) > MAX_ROW_BYTES:
        raise FormatError("the line is longer than 1 MiB")
    row = _read_object(line)
    tagged = row.get("rawEvent")
    if tagged is None:
        if "rawEvent" in row:
            return None
        if not _is_bare_event(row):
            _refuse_misspelt({k: v for k, v in row.items() if type(v) is dict}, _EVENT_KEYS)
            return None
        event = _read_event(row)
        return EventRow(event.timestamp_ms, event)
    event = _read_event(tagged)
    clock_ms = row.get("timestampMs")
    if clock_ms is None:
        if "timestamp_ms" not in row:  # the event's own, repeated
            _refuse_misspelt(row, {"timestampms": "timestampMs"})
        return EventRow(event.timestamp_ms, event)
    if type(clock_ms) is not int or not -(2**63) <= clock_ms < 2**63:
        raise FormatError("expected a whole number at timestampMs")
    return EventRow(clock_ms, event)


def deliver_row(line: bytes, feed: Feed) -> FormatError | None:
    """Emit the row's event, or count the row. Returns what is wrong with a bad one."""
    try:
        row = parse_event_row(line)
    except FormatError as error:
        feed.lost(1)
        return error
    if row:
        feed.emit(row.event)
    else:
        feed.count(1)
    return None


def _read_object(line: bytes) -> dict[str, Any]:
    if line.startswith(b"["):
        raise FormatError("expected an object, not a list; `jq -c '.[]'` gives one a line")
    try:
        row = parse_json(line)
    except FormatError as error:
        problem = f"{error}; {_remedy(line)}"
    else:
        if type(row) is dict:
            return row
        problem = "expected an object"
    raise FormatError(problem)  # out here, so that it carries no context


def _remedy(line: bytes) -> str:
    if b"\0" in line:
        return "it holds NUL bytes; if the file is UTF-16, save it as UTF-8"
    if b"\r" in line:
        return "end each line with LF or CRLF, not CR"
    return "write one whole JSON object on each line, in UTF-8"


def _refuse_misspelt(data: dict[str, object], names: dict[str, str]) -> None:
    """Unknown keys are ignored, which would silently lose a known one in another letter case."""
    for key in data:
        if (name := names.get(_folded(key))) and name not in data:
            raise FormatError(f"a key is spelt another way; write it as {name}")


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
            if type(fields) is dict and not fields.keys() <= _FIELDS[name]:
                _refuse_misspelt(fields, {_folded(each): each for each in _FIELDS[name]})
    event: RawEvent = structure(tagged, kind)
    return event


class LineSplitter:
    """Cuts chunks of bytes into numbered lines, leaving out blank ones.

    A line over 1 MiB is not kept. It comes out, as soon as it passes the limit, as a marker that
    ``parse_event_row`` refuses like any other bad row.
    """

    def __init__(self, number: int = 1) -> None:
        #: Of the line that is not yet complete.
        self.number = number
        self._unfinished = bytearray()
        self._discarding = False

    @property
    def is_mid_line(self) -> bool:
        return bool(self._unfinished.removeprefix(codecs.BOM_UTF8).strip())

    def feed(self, chunk: bytes) -> list[tuple[int, bytes]]:
        """The lines that this chunk completes."""
        *lines, rest = chunk.split(b"\n")
        found = []
        if lines:
            lines[0] = b"" if self._discarding else bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
            self._discarding = False
            for number, line in enumerate(lines, self.number):
                if len(line) > MAX_ROW_BYTES:
                    found.append((number, _OVERLONG))
                # Files that were joined with cat have a byte order mark at each seam.
                elif line := line.removeprefix(codecs.BOM_UTF8).strip():
                    found.append((number, line))
            self.number += len(lines)
        if self._discarding:
            return found
        if len(self._unfinished) + len(rest) > MAX_ROW_BYTES:
            self._unfinished.clear()
            self._discarding = True
            found.append((self.number, _OVERLONG))
        else:
            self._unfinished += rest
        return found

    def finish(self) -> list[tuple[int, bytes]]:
        """The last line, if the file ends without a newline."""
        return self.feed(b"\n")
