"""Matches the keys and choices that a person wrote to those of a settings class."""

import difflib
import typing
from collections.abc import Iterable
from enum import Enum
from typing import Any, TypeVar

import attrs

from dipecs_spec import FormatError, structure

T = TypeVar("T")


def structure_settings(document: dict[str, Any], kind: type[T]) -> T:
    """Raises ``FormatError``. Unlike ``structure``, it refuses a key that does not exist."""
    return structure(_spelled_right(document, kind, "", kind), kind)


def key_name(spelling: str) -> str:
    """Letter case, and a dash for an underscore, make no difference."""
    return spelling.lower().replace("-", "_")


def match_choice(spelling: str, choices: Iterable[str]) -> str:
    """The choice that is meant, as ``ReleaseMemory`` by ``release_memory``; else the spelling."""
    plain = {key_name(each).replace("_", ""): str(each) for each in choices}
    return plain.get(key_name(spelling).replace("_", ""), spelling)


def keys_of(kind: Any, prefix: str = "") -> dict[str, Any]:
    """Every table and key, dotted, with its type."""
    keys = {}
    for field in attrs.fields(kind):
        keys[prefix + field.name] = held = _required(field.type)
        if attrs.has(held):
            keys |= keys_of(held, f"{prefix}{field.name}.")
    return keys


def nearest_key(key: str, known: Iterable[str]) -> str:
    """Of two that are about as near, the one in the same table."""
    table, _, name = key_name(key[:100]).rpartition(".")

    def likeness(other: str) -> float:
        other_table, _, other_name = other.rpartition(".")
        return (
            difflib.SequenceMatcher(None, name, key_name(other_name)).ratio()
            + difflib.SequenceMatcher(None, table, other_table).ratio() / 3
        )

    return max(known, key=likeness)


def _spelled_right(value: Any, kind: Any, prefix: str, root: Any) -> Any:
    kind = _required(kind)
    held = typing.get_args(kind)
    if isinstance(value, str) and isinstance(kind, type) and issubclass(kind, Enum):
        return match_choice(value, (each.value for each in kind))
    if isinstance(value, list) and held:
        return [_spelled_right(item, held[0], prefix, root) for item in value]
    if isinstance(value, dict) and typing.get_origin(kind) is dict:
        return {key: _spelled_right(item, held[1], prefix, root) for key, item in value.items()}
    if not (isinstance(value, dict) and attrs.has(kind)):
        return value
    fields = attrs.fields_dict(kind)
    mended = {}
    for key, item in value.items():
        name = key_name(key)
        if name not in fields:
            raise _unknown(prefix, key, item, keys_of(root))
        if name in mended:
            raise FormatError(f"{prefix + name} is set twice; remove one")
        mended[name] = _spelled_right(item, fields[name].type, f"{prefix}{name}.", root)
    return mended


def _unknown(prefix: str, key: str, value: object, known: dict[str, Any]) -> FormatError:
    """A table is compared with the tables, so that ``[warm]`` does not lead to a key."""
    tables = [each for each, kind in known.items() if attrs.has(kind)]
    nearest = nearest_key(prefix + key, tables if tables and isinstance(value, dict) else known)
    problem = f"unknown key {(prefix + key)[:100]!r}; the nearest is {nearest}"
    table, dot, name = nearest.rpartition(".")
    if table + dot != prefix and nearest not in tables:
        problem += f": put {name} " + (f"under [{table}]" if table else "above the first table")
    return FormatError(problem)


def _required(kind: Any) -> Any:
    return typing.get_args(kind)[0] if type(None) in typing.get_args(kind) else kind
