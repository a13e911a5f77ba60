"""Converts config values between ``Config``, plain data, command-line text and TOML."""

import contextlib
import typing
from collections.abc import Sequence
from enum import Enum
from typing import Annotated, Any, TypeAlias

import attrs
import tomlkit

from dipecs_daemon.config.schema import Config, config_keys
from dipecs_daemon.config.spelling import key_name, match_choice, nearest_key
from dipecs_daemon.config.toml_text import parse_toml
from dipecs_daemon.editing.folders import full_path, split_folders
from dipecs_spec import FormatError, parse_json, structure, to_json

#: A string, number, boolean or list of strings. None for a key that is not set.
Value: TypeAlias = Any

KEYS = {key: kind for key, kind in config_keys().items() if not attrs.has(kind)}
APP_KEYS = ("policy.ignored_apps", "memory.protected")
FOLDERS_KEY = "sources.exclude_folders"

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def values_of(config: Config) -> dict[str, Value]:
    """Map each dotted key to its value as plain data."""
    values = {}
    for key in KEYS:
        value: object = config
        for name in key.split("."):
            value = getattr(value, name, None)
        values[key] = parse_json(to_json(value))
    return values


def as_toml(value: Value) -> str:
    return "unset" if value is None else tomlkit.item(value).as_string()


def parse_assignments(words: Sequence[str]) -> dict[str, Value]:
    """Parse any number of ``KEY VALUE`` and ``KEY=VALUE`` pairs. Raises ``FormatError``."""
    values = {}
    rest = iter(words)
    for word in rest:
        spelling, equals, text = word.partition("=")
        key = key_name(spelling.strip())
        if key not in KEYS:
            if inner := [each for each in KEYS if each.startswith(f"{key}.")]:
                raise FormatError(f"{key} is a table; its keys are {', '.join(inner)}")
            nearest = nearest_key(spelling, KEYS)
            raise FormatError(f"unknown key {spelling[:100]!r}; the nearest is {nearest}")
        if key in values:
            raise FormatError(f"{key} is given twice")
        given = text if equals else next(rest, None)
        if given == "=":
            given = next(rest, None)
        if given is None:
            raise FormatError(f"{key} needs a value")
        try:
            is_plain_list = key == FOLDERS_KEY and not given.strip().startswith("[")
            if is_plain_list and given.isprintable():
                values[key] = [_read(each, str) for each in split_folders(given)]
            else:
                values[key] = _read(given.strip(), KEYS[key])
            structure(values[key], KEYS[key])
        except FormatError as error:
            raise FormatError(f"{key}: {error}") from None
    if FOLDERS_KEY in values:
        values[FOLDERS_KEY] = list(map(full_path, values[FOLDERS_KEY]))
    return values


def _read(text: str, kind: Any) -> Value:
    """Convert text to ``kind``. Invalid text is returned as is, for the codec to report."""
    if not text.isprintable():
        raise FormatError("expected printable text on one line")
    if typing.get_origin(kind) in (frozenset, tuple):
        return [_read(item, typing.get_args(kind)[0]) for item in _items(text)]
    if typing.get_origin(kind) is Annotated:
        kind = kind.__origin__
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    if kind is bool:
        return _BOOLEANS.get(text.lower(), text)
    if kind in (int, float):
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(text)
    return match_choice(text, (each.value for each in kind)) if issubclass(kind, Enum) else text


def _items(text: str) -> list[str]:
    if text.startswith("[") != text.endswith("]"):
        raise FormatError('expected a list, as a,b or ["a", "b"]')
    if text.startswith("["):
        try:
            return [str(item) for item in parse_toml(f"list = {text}")["list"] if item != ""]
        except FormatError:
            text = text[1:-1]  # the shell removed the quotes
    return [item.strip() for item in text.split(",") if item.strip()]
