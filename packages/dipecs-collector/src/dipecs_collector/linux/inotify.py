"""inotify(7) for trio."""

import ctypes
import enum
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import attrs
import trio

from dipecs_collector.linux import libc

_HEADER = struct.Struct("iIII")


class Mask(enum.IntFlag):
    """fanotify gives its events the same numbers."""

    MODIFY = 0x2
    ATTRIB = 0x4
    CLOSE_WRITE = 0x8
    CLOSE_NOWRITE = 0x10
    OPEN = 0x20
    MOVED_FROM = 0x40
    MOVED_TO = 0x80
    CREATE = 0x100
    DELETE = 0x200
    DELETE_SELF = 0x400
    MOVE_SELF = 0x800
    OVERFLOW = 0x4000
    IGNORED = 0x8000
    ONLYDIR = 0x100_0000
    ADD = 0x2000_0000
    ISDIR = 0x4000_0000


@attrs.frozen
class Change:
    """``name`` is empty when the change is to the watched file or folder itself."""

    watch: int
    mask: Mask
    name: str = attrs.field(repr=False)


class Inotify:
    """An inotify instance, used as a context manager."""

    def __init__(self) -> None:
        self.fd = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self._watches: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        trio.lowlevel.notify_closing(self.fd)
        os.close(self.fd)

    def watch(self, path: Path | str, mask: Mask) -> int:
        """Add a watch and return its descriptor, which is the same for the same inode."""
        watch = libc.call("inotify_add_watch", self.fd, os.fsencode(path), ctypes.c_uint32(mask))
        self._watches.add(watch)
        return watch

    def keep_only(self, watches: Iterable[object]) -> None:
        for watch in self._watches.difference(watches):
            self.unwatch(watch)

    def unwatch(self, watch: int) -> None:
        self._watches.discard(watch)
        try:
            libc.call("inotify_rm_watch", self.fd, watch)
        except OSError:
            return  # The kernel drops the watch of a deleted file by itself.

    async def changes(self) -> list[Change]:
        """Wait for the next changes."""
        await trio.lowlevel.wait_readable(self.fd)
        return self.read()

    def read(self) -> list[Change]:
        """The changes that are queued, if any."""
        try:
            data = os.read(self.fd, 1 << 16)
        except BlockingIOError:
            return []
        changes = []
        offset = 0
        while offset < len(data):
            watch, mask, _, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            name = data[offset - length : offset].rstrip(b"\0")
            changes.append(Change(watch, Mask(mask), os.fsdecode(name)))
        return changes
