"""The bytes that a launch reads. These types hold paths, so they stay in the catalog."""

from enum import StrEnum

import attrs

from dipecs_spec.fields import OPTIONAL, Unsigned
from dipecs_spec.host.ranges import Ranges

MAX_PROFILE_FILES = 4096
MAX_PROFILE_BYTES = 1 << 30
MAX_FILE_BYTES = 512 << 20


class FileOrigin(StrEnum):
    """Why a profile may hold a file: the app runs it, owns it, or ``dipecs learn`` recorded it."""

    PROGRAM = "Program"
    APP = "App"
    TAUGHT = "Taught"


@attrs.frozen(kw_only=True)
class FileRanges:
    """The (offset, length) ranges of one file. Size, mtime and inode detect a replaced file.

    In a profile, ``credit`` grows with each launch that uses the file and shrinks with each that
    does not, and ``unconfirmed`` is the part of ``ranges`` that no recent launch has confirmed.
    An ``elusive`` file is a program's, not a document, and is read without being mapped: sampling
    sees it only while the launch waits for the disk. ``origin`` is None in an observation, and
    in a profile that release 0.4.0 stored.
    """

    path: str = attrs.field(repr=False)
    size: Unsigned
    mtime_ns: int
    ranges: Ranges
    inode: Unsigned = attrs.field(default=0, metadata=OPTIONAL)
    elusive: bool = attrs.field(default=False, metadata=OPTIONAL)
    credit: Unsigned = attrs.field(default=0, metadata=OPTIONAL)
    unconfirmed: Ranges = attrs.field(default=(), metadata=OPTIONAL)
    origin: FileOrigin | None = attrs.field(default=None, metadata=OPTIONAL)


@attrs.frozen(kw_only=True)
class LaunchProfile:
    """What an app reads as it starts. With no ``files`` yet, its ELF dependencies are used.

    No dependency within ``excluded`` may be opened. The catalog fills that in, and never stores it.
    """

    executable: str | None = attrs.field(default=None, repr=False)
    files: tuple[FileRanges, ...] = ()
    launches: Unsigned = 0
    excluded: tuple[str, ...] = attrs.field(default=(), repr=False, metadata=OPTIONAL)


@attrs.frozen(kw_only=True, repr=False)
class AppLayout:
    """The real paths that tell an app's files from its user's."""

    #: What the launch's first process ran, before and after each exec.
    executables: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()
    #: The executables of its other processes.
    helpers: tuple[str, ...] = ()
    #: The account's home, and the launch's ``$HOME``.
    homes: tuple[str, ...] = ()
    #: The XDG base directories for config, cache, data and state.
    base_folders: tuple[str, ...] = ()
    #: The XDG user directories, such as Documents and Downloads.
    user_folders: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class LaunchObservation:
    """What one launch was seen to use, and how much its processes read from storage.

    ``files`` are the files that it opened or mapped, each with the ranges that it provably
    touched, if any. ``cached`` holds the parts of those files that it may have read: what is in
    the page cache afterwards, or a guess where the kernel hides that. ``copied`` holds the parts
    that it was seen to read with read(). ``saw_every_open`` says that a file which is not listed
    was not used. A ``provisional`` observation is an early look at a launch that will be reported
    again, or at one that is not recorded. Of an ``unattended`` launch, which nobody asked to
    learn, a profile takes only the app's files, by ``layout``.
    """

    app: str
    uid: int
    started_ms: int
    executable: str | None = attrs.field(repr=False)
    files: tuple[FileRanges, ...]
    read_bytes: Unsigned | None
    cached: tuple[FileRanges, ...] = ()
    copied: tuple[FileRanges, ...] = attrs.field(default=(), metadata=OPTIONAL)
    saw_every_open: bool = False
    provisional: bool = False
    #: What DiPECS read from storage ahead of this launch. ``read_bytes`` leaves it out.
    read_ahead_bytes: Unsigned = attrs.field(default=0, metadata=OPTIONAL)
    unattended: bool = attrs.field(default=False, metadata=OPTIONAL)
    layout: AppLayout = attrs.field(default=AppLayout(), repr=False, metadata=OPTIONAL)
