"""Accepts config keys and choices in any case, and suggests the nearest key for a typo."""

import difflib
import typing
from collections.abc import Iterable
from enum import Enum
from typing import Any, TypeVar

import attrs

from dipecs_spec import FormatError, structure

T = TypeVar("T")


def structure_settings(document: dict[str, Any], kind: type[T]) -> T:
    """Build settings from parsed TOML. Raises ``FormatError``, also for an unknown key."""
    return structure(_normalized(document, kind, "", kind), kind)


def key_name(spelling: str) -> str:
    """Normalize a key to lower case, with underscores for dashes."""
    return spelling.lower().replace("-", "_")


def match_choice(spelling: str, choices: Iterable[str]) -> str:
    """Map ``release_memory`` to ``ReleaseMemory``. Text that matches nothing is unchanged."""
    plain = {key_name(each).replace("_", ""): str(each) for each in choices}
    return plain.get(key_name(spelling).replace("_", ""), spelling)


def keys_of(kind: Any, prefix: str = "") -> dict[str, Any]:
    """Map the dotted name of every table and key to its type."""
    keys = {}
    for field in attrs.fields(kind):
        keys[prefix + field.name] = inner = _without_none(field.type)
        if attrs.has(inner):
            keys |= keys_of(inner, f"{prefix}{field.name}.")
    return keys


def nearest_key(key: str, known: Iterable[str]) -> str:
    """Return the most similar known key, preferring one in the same table."""
    table, _, name = key_name(key[:100]).rpartition(".")

    def similarity(other: str) -> float:
        other_table, _, other_name = other.rpartition(".")
        return (
            difflib.SequenceMatcher(None, name, key_name(other_name)).ratio()
            + difflib.SequenceMatcher(None, table, other_table).ratio() / 3
        )

    return max(known, key=similarity)


def _normalized(value: Any, kind: Any, prefix: str, root: Any) -> Any:
    kind = _without_none(kind)
    inner = typing.get_args(kind)
    if isinstance(value, str) and isinstance(kind, type) and issubclass(kind, Enum):
        return match_choice(value, (each.value for each in kind))
    if isinstance(value, list) and inner:
        return [_normalized(item, inner[0], prefix, root) for item in value]
    if isinstance(value, dict) and typing.get_origin(kind) is dict:
        return {key: _normalized(item, inner[1], prefix, root) for key, item in value.items()}
    if not (isinstance(value, dict) and attrs.has(kind)):
        return value
    fields = attrs.fields_dict(kind)
    normalized = {}
    for key, item in value.items():
        name = key_name(key)
        if name not in fields:
            raise _unknown(prefix, key, item, keys_of(root))
        if name in normalized:
            raise FormatError(f"{prefix + name} is set twice; remove one")
        normalized[name] = _normalized(item, fields[name].type, f"{prefix}{name}.", root)
    return normalized


def _unknown(prefix: str, key: str, value: object, known: dict[str, Any]) -> FormatError:
    """Build the error for an unknown key. For an unknown table, it suggests a table."""
    tables = [each for each, kind in known.items() if attrs.has(kind)]
    nearest = nearest_key(prefix + key, tables if tables and isinstance(value, dict) else known)
    problem = f"unknown key {(prefix + key)[:100]!r}; the nearest is {nearest}"
    table, dot, name = nearest.rpartition(".")
    if table + dot != prefix and nearest not in tables:
        problem += f": put {name} " + (f"under [{table}]" if table else "above the first table")
    return FormatError(problem)


def _without_none(kind: Any) -> Any:
    return typing.get_args(kind)[0] if type(None) in typing.get_args(kind) else kind
