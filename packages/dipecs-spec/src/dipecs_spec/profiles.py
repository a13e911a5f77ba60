"""The bytes that a launch reads. These types hold paths, so they stay in the catalog."""

import attrs

from dipecs_spec.fields import Unsigned


@attrs.frozen(kw_only=True)
class FileRanges:
    """``ranges`` are (offset, length) in bytes. Size and time tell when the file was replaced."""

    path: str = attrs.field(repr=False)
    size: Unsigned
    mtime_ns: int
    ranges: tuple[tuple[int, int], ...]


@attrs.frozen(kw_only=True)
class LaunchProfile:
    """With no ``files`` yet, the executable's ELF dependencies stand in."""

    executable: str | None = attrs.field(default=None, repr=False)
    files: tuple[FileRanges, ...] = ()
    launches: Unsigned = 0


@attrs.frozen(kw_only=True)
class LaunchObservation:
    """What one launch was seen to use, and how much its processes read from storage."""

    app: str
    uid: int
    started_ms: int
    executable: str | None = attrs.field(repr=False)
    files: tuple[FileRanges, ...]
    read_bytes: Unsigned | None
