"""Parses the TOML that people write: the config, and plugins' manifests."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import IO, Any

from dipecs_spec import FormatError, decode_text

MAX_TOML_BYTES = 2**20
MAX_TOML_DEPTH = 32
NOT_UTF8 = "it is not UTF-8 text; save it as UTF-8"

_TOO_DEEP = f"it is nested more than {MAX_TOML_DEPTH} deep"
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
# tomllib's time and memory grow with the square of a dotted key's length, so it never sees one.
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{MAX_TOML_DEPTH}}}", re.MULTILINE)


def read_toml(path: Path) -> dict[str, Any]:
    """Raises ``OSError`` or ``FormatError``."""
    with path.open("rb") as file:
        return load_toml(file)


def load_toml(file: IO[bytes]) -> dict[str, Any]:
    """Decode and parse an open file. Raises ``OSError`` or ``FormatError``."""
    text = ""
    try:
        for chunk in decode_text(file):
            if len(text := text + chunk) > MAX_TOML_BYTES:
                break
    except UnicodeDecodeError:
        raise FormatError(NOT_UTF8) from None
    return parse_toml(text)


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ``FormatError``, which names the line."""
    if len(text) > MAX_TOML_BYTES:
        raise FormatError("it is larger than 1 MiB")
    if _DEEP_KEY.search(text):
        raise FormatError(_TOO_DEEP)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise FormatError(_TOO_DEEP) from None
    except ValueError as error:
        last_line = text.rstrip().count("\n") + 1
        problem = str(error).replace("end of document", f"the end, line {last_line}")
        raise FormatError(f"not TOML: {problem}; {_remedy(text, problem)}") from None
    if _is_deeper(document, MAX_TOML_DEPTH):
        raise FormatError(_TOO_DEEP)
    return document


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)


def _remedy(text: str, problem: str) -> str:
    """Suggest a fix for a syntax error, such as a non-ASCII quote pasted from a web page."""
    if place := re.search(r"line (\d+), column (\d+)\)$", problem):
        line, column = map(int, place.groups())
        found = text.split("\n")[line - 1][column - 1 : column]
        if not found.isascii():
            return f"type that place again: it holds {unicodedata.name(found, ascii(found))}"
    if problem.startswith(("Cannot overwrite", "Cannot declare")):
        return "give each key and each [table] once"
    return 'write [table] or key = value, with text in "quotes" and comments after #'
