"""The bytes that a launch reads. These types hold paths, so they stay in the catalog."""

import attrs

from dipecs_spec.fields import OPTIONAL, Unsigned
from dipecs_spec.ranges import Ranges

MAX_PROFILE_FILES = 4096
MAX_PROFILE_BYTES = 1 << 30
MAX_FILE_BYTES = 512 << 20


@attrs.frozen(kw_only=True)
class FileRanges:
    """``ranges`` are (offset, length) in bytes. Size, time and inode tell when it was replaced.

    In a profile, ``credit`` grows with each launch that uses the file and shrinks with each that
    does not, and ``unconfirmed`` is the part of ``ranges`` that no recent launch has vouched for.
    An ``elusive`` file is a program's, not a document, and is read without being mapped: sampling
    sees it only while the launch waits for the disk.
    """

    path: str = attrs.field(repr=False)
    size: Unsigned
    mtime_ns: int
    ranges: Ranges
    inode: Unsigned = attrs.field(default=0, metadata=OPTIONAL)
    elusive: bool = attrs.field(default=False, metadata=OPTIONAL)
    credit: Unsigned = attrs.field(default=0, metadata=OPTIONAL)
    unconfirmed: Ranges = attrs.field(default=(), metadata=OPTIONAL)


@attrs.frozen(kw_only=True)
class LaunchProfile:
    """With no ``files`` yet, the executable's ELF dependencies stand in.

    No dependency within ``excluded`` may be opened. The catalog fills that in, and never stores it.
    """

    executable: str | None = attrs.field(default=None, repr=False)
    files: tuple[FileRanges, ...] = ()
    launches: Unsigned = 0
    excluded: tuple[str, ...] = attrs.field(default=(), repr=False, metadata=OPTIONAL)


@attrs.frozen(kw_only=True)
class LaunchObservation:
    """What one launch was seen to use, and how much its processes read from storage.

    ``files`` are the files that it opened or mapped, each with the ranges that it provably
    touched, if any. ``cached`` holds the parts of those files that it may have read: what is in
    the page cache afterwards, or a guess where the kernel hides that. ``saw_every_open`` says
    that a file which is not listed was not used. A ``provisional`` observation is an early look
    at a launch that will be reported again.
    """

    app: str
    uid: int
    started_ms: int
    executable: str | None = attrs.field(repr=False)
    files: tuple[FileRanges, ...]
    read_bytes: Unsigned | None
    cached: tuple[FileRanges, ...] = ()
    saw_every_open: bool = False
    provisional: bool = False
