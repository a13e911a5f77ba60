"""docs/limits.md against the source.

A row's comment names a constant for each of its numbers, as ``core.windows.MAX_EVENTS``, or quotes
a file with ``#`` for each, as ``collector/native/api.h: char name[#]``.
"""

import importlib
import re
from pathlib import Path

import pytest

from dipecs_spec.codec import FormatError, parse_json

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs/limits.md").read_text().partition("---|\n")[2].partition("\n\n")[0]
ROWS = re.findall(
    r"^\|[^|]*\| ([^|]+) \| ([^|]+) \| [^|<]+?(?: <!-- (.+) -->)? \|$",
    TABLE,
    re.MULTILINE,
)
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "ms": 0.001, "minutes": 60, "hours": 3600}


def numbers(cell):
    found = re.findall(rf"(\d+(?:,\d{{3}})*)(?: ({'|'.join(UNITS)})\b)?", cell)
    return [int(digits.replace(",", "")) * UNITS.get(unit, 1) for digits, unit in found]


def constant(name):
    module, _, attribute = name.rpartition(".")
    value = getattr(importlib.import_module(f"dipecs_{module}"), attribute)
    return value / 1000 if attribute.endswith("_MS") else value


def quoted(place, text):
    layer, _, rest = place.partition("/")
    package = ROOT / f"packages/dipecs-{layer}"
    file = package / rest if rest.startswith("native/") else package / f"src/dipecs_{layer}" / rest
    [match] = re.finditer(r"(\d+)".join(map(re.escape, text.split("#"))), file.read_text())
    return list(map(int, match.groups()))


@pytest.mark.parametrize(("what", "limit", "source"), ROWS, ids=[row[0] for row in ROWS])
def test_a_row_has_the_value_in_the_source(what, limit, source):
    place, is_quote, text = source.partition(": ")
    assert numbers(limit) == (quoted(place, text) if is_quote else [*map(constant, source.split())])


def test_no_row_escapes_the_check():
    assert len(ROWS) == len(TABLE.splitlines()) > 0


def test_json_past_the_recursion_limit_is_refused():
    with pytest.raises(FormatError, match="nested too deeply"):
        parse_json("[" * 200_000 + "]" * 200_000)
