"""Field types that carry a rule of the JSON format."""

from typing import Annotated, TypeAlias

import attrs
import msgspec

#: Metadata of a field that JSON leaves out while it holds its default.
OPTIONAL = {"dipecs.omit_if_default": True}
MAX_APP_ID_CHARS = 128


@attrs.frozen
class Range:
    """Inclusive bounds of a number, checked when JSON is read."""

    low: float
    high: float


Unsigned: TypeAlias = Annotated[int, Range(0, 2**64 - 1), msgspec.Meta(ge=0)]
Unsigned32: TypeAlias = Annotated[int, Range(0, 2**32 - 1)]
Byte: TypeAlias = Annotated[int, Range(0, 255)]
Probability: TypeAlias = Annotated[float, Range(0, 1)]

#: Whose apps and history: a local user's uid, or the name of another device.
Owner: TypeAlias = int | str


def app_id(name: str) -> str:
    """The id of the app with this name: printable, bounded, and never a path."""
    if name.startswith(("/", "./", "../", "~/")):
        name = name.rstrip("/").rpartition("/")[2]
    name = name[:MAX_APP_ID_CHARS]
    if name.isprintable():
        return name
    return "".join(char if char.isprintable() else "\ufffd" for char in name)
