"""Joins the lines of one log entry.

logcat begins a new line at each newline in an entry. A notification's tag can hold one: base64 as
Android writes it ends in a newline.
"""

from dipecs_collector.android.logcat import NOTIFICATION_TAGS, Line, split_line
from dipecs_collector.android.saved_text import MAX_LINE_CHARS


class LineJoiner:
    """Takes numbered lines, and gives entries under the number of their first line."""

    def __init__(self) -> None:
        self._open: tuple[int, str, Line] | None = None

    def feed(self, number: int, text: str) -> list[tuple[int, str]]:
        if self._open and (rest := _continuation(self._open[2], text)) is not None:
            number, text = self._open[0], f"{self._open[1].rstrip()}\n{rest}"
            self._open = None
        entries = self.finish()
        line = split_line(text) if "notification_" in text else None
        if line and _is_open(line) and len(text) < MAX_LINE_CHARS:
            self._open = number, text, line
            return entries
        return [*entries, (number, text)]

    def finish(self) -> list[tuple[int, str]]:
        """An entry whose end never came."""
        entry, self._open = self._open, None
        return [entry[:2]] if entry else []


def _is_open(line: Line) -> bool:
    return line.tag in NOTIFICATION_TAGS and line.payload[:1] == "[" and line.payload[-1] != "]"


def _continuation(first: Line, text: str) -> str | None:
    """It repeats the first line's heading, or has none and begins with a field's separator."""
    if not (line := split_line(text)):
        return text.strip() if text.startswith((",", "|")) else None
    is_same = (line.time, line.ms, line.tag) == (first.time, first.ms, first.tag)
    return line.payload if is_same and not line.payload.startswith("[") else None
