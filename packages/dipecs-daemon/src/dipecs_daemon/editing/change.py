"""A validated change to the config's text, and the keys whose values it changes."""

import difflib
from pathlib import Path

import attrs

from dipecs_daemon.config.schema import parse_config
from dipecs_daemon.editing.document import normalized_text
from dipecs_daemon.editing.values import FOLDERS_KEY, Value, as_toml, values_of
from dipecs_spec import FormatError


@attrs.frozen
class KeyChange:
    key: str
    old: Value
    new: Value

    def __str__(self) -> str:
        return f"{self.key} = {as_toml(self.new)} (was {as_toml(self.old)})"


def needs_restart(change: KeyChange) -> bool:
    if change.key == FOLDERS_KEY:  # a new exclusion takes effect at once
        return not set(change.old) <= set(change.new)
    return change.key in ("window_secs", "sources.disabled")


class Change:
    """The old text (None if there is no file) and the new. Raises ``FormatError`` if invalid."""

    def __init__(self, before: str | None, after: str) -> None:
        self.before = before
        self.after = after
        self.config = parse_config(normalized_text(after))
        try:
            old = values_of(parse_config(normalized_text(before or "")))
        except FormatError:
            old = None
        #: A broken file has no values to compare with, so ``keys`` is empty.
        self.repairs_file = old is None
        self.keys = [
            KeyChange(key, old[key], new)
            for key, new in values_of(self.config).items()
            if old and old[key] != new
        ]

    def diff(self, path: Path) -> list[str]:
        old, new = (text.splitlines() for text in (self.before or "", self.after))
        return list(difflib.unified_diff(old, new, str(path), str(path), lineterm=""))
