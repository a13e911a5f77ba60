"""The mount table, from ``mountinfo`` of proc(5)."""

import os
import re
from pathlib import Path

import attrs

_ESCAPE = re.compile(r"\\([0-7]{3})")


@attrs.frozen(kw_only=True)
class Mount:
    """The folder ``root`` of a file system, shown at ``point``."""

    device: str
    root: str = attrs.field(repr=False)
    point: str = attrs.field(repr=False)
    kind: str
    options: tuple[str, ...] = attrs.field(repr=False)


def read_mounts(proc_root: Path = Path("/proc")) -> list[Mount]:
    """This process's mounts, oldest first. No mounted file system is touched."""
    mounts = []
    for line in os.fsdecode((proc_root / "self/mountinfo").read_bytes()).split("\n"):
        before, separator, after = line.partition(" - ")
        if separator:
            _, _, device, root, point, *_ = before.split(" ")
            kind, *_, options = after.split(" ")
            mounts.append(
                Mount(
                    device=device,
                    root=_unescape(root),
                    point=_unescape(point),
                    kind=kind,
                    options=tuple(options.split(",")),
                )
            )
    return mounts


def _unescape(field: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 8)), field)
