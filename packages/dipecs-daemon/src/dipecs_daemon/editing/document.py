"""Sets keys in TOML text, preserving its comments and formatting."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from dipecs_daemon.config.spelling import key_name
from dipecs_daemon.config.toml_text import NOT_UTF8, parse_toml
from dipecs_daemon.editing.values import Value
from dipecs_spec import FormatError

_BOM = "\ufeff"
_NEWLINE = re.compile(r"\r\n?|\n")


def normalized_text(text: str) -> str:
    """Strip the byte order mark and normalize line ends, as ``load_config`` does."""
    if re.search("[\ud800-\udfff]", text):
        raise FormatError(NOT_UTF8)
    return _NEWLINE.sub("\n", text.removeprefix(_BOM))


def edited(text: str, values: Mapping[str, Value]) -> str:
    """Return the text with these keys set and all else unchanged. Raises ``FormatError``."""
    plain = normalized_text(text)
    if plain and not plain.endswith("\n"):
        plain += "\n"
    expected = parse_toml(plain)
    for key, value in values.items():
        _put(expected, key, value)
        plain = _set_key(plain, key, value, expected)
    newline = found[0] if (found := _NEWLINE.search(text)) else "\n"
    return _BOM * text.startswith(_BOM) + plain.replace("\n", newline)


def _set_key(text: str, key: str, value: Value, expected: dict[str, Any]) -> str:
    """Set one key with tomlkit, and check the result with the daemon's own parser."""
    with contextlib.suppress(TOMLKitError, ValueError):
        document = tomlkit.parse(text)
        _put(document, key, value)
        if parse_toml(result := _move_above_comment(text, tomlkit.dumps(document))) == expected:
            return result
    raise FormatError(f"{key} cannot be set without disturbing the rest; edit the file by hand")


def _move_above_comment(old: str, new: str) -> str:
    """Move a new key above the next table's comment. tomlkit inserts it below that comment."""
    before, after = old.split("\n"), new.split("\n")
    pairs = enumerate(zip(before, after, strict=False))
    top = at = next((index for index, (one, other) in pairs if one != other), 0)
    added = after[at : at + len(after) - len(before)]
    if before[at].lstrip().startswith("[") and after[at + len(added) :] == before[at:]:
        while top and before[top - 1].lstrip().startswith("#"):
            top -= 1
    if top == at:
        return new
    while top and not before[top - 1].strip():
        top -= 1
    return "\n".join([*before[:top], *filter(None, added), *before[top:]])


def _put(table: Any, key: str, value: Value) -> None:
    name, _, rest = key.partition(".")
    name = next((spelling for spelling in table if key_name(spelling) == name), name)
    if rest:
        if name not in table:
            table[name] = {}
        if not isinstance(table[name], dict):
            raise FormatError(f"expected a table at {name}")
        _put(table[name], rest, value)
    elif isinstance(value, list) and isinstance(table.get(name), list):
        _update_list(table[name], value)
    else:
        table[name] = list(value) if isinstance(value, list) else value


def _update_list(items: list[str], wanted: list[str]) -> None:
    """Update a list item by item, to keep the items' comments. Order never matters here."""
    for index in reversed(range(len(items))):
        if items[index] not in wanted:
            del items[index]
    for item in wanted:
        if item not in items:
            items.append(item)
