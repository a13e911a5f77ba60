"""fanotify(7) groups in notification mode, which never delay an open."""

import contextlib
import ctypes
import os
import struct
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Protocol, TypeAlias

import attrs
import trio

from dipecs_collector.linux import libc

CLOSE_WRITE = 0x8
OPEN = 0x20
MOVED_TO = 0x80
_NOTIFY_ONLY = 0x1 | 0x2  # FAN_CLOEXEC and FAN_NONBLOCK; FAN_CLASS_NOTIF is 0
_REPORT_DFID_NAME = 0xC00
_ADD_FILESYSTEM = 0x101
_AT_EMPTY_PATH = 0x1000
_MAX_HANDLE_BYTES = 128
#: The length of the kernel's queue. Reading more at once would let a flood hold up the caller.
QUEUE_EVENTS = 16384
_UNFINISHED = (b".part", b".crdownload")
#: For each owner of files.
_MAX_UNFINISHED = 16
_RENAME_SECS = 10

_METADATA = struct.Struct("I4xQii")
# The metadata; then a record's header, the fsid and the size of the handle that follows.
_NAMED = struct.Struct("I4xQ4xi12xI")
_FSID_AT, _HANDLE_AT = 28, 44

#: An event's mask, a folder in a form that only its group understands, and a file's name.
FanotifyEvent: TypeAlias = tuple[int, bytes, bytes]


@attrs.define
class Batch:
    """Events by pid. ``lost`` is a lower bound, as the kernel does not size an overflow."""

    by_pid: defaultdict[int, list[FanotifyEvent]] = attrs.field(
        factory=lambda: defaultdict(list), repr=False
    )
    size: int = 0
    lost: int = 0


class Group(Protocol):
    async def wait(self) -> None:
        """Wait until ``read`` may return events."""

    async def read(self) -> Batch: ...

    def folder_paths(self, folders: Iterable[bytes]) -> dict[bytes, str]:
        """Resolve folder keys to paths, omitting deleted folders. May block on the disk."""


def _mark(group_fd: int, mask: int, folder_fd: int) -> None:
    """Mark a whole file system. A mount mark would miss other mount namespaces, as in Flatpak."""
    libc.call("fanotify_mark", group_fd, _ADD_FILESYSTEM, ctypes.c_uint64(mask), folder_fd, None)


def _open_handle(mount_fd: int, handle: bytes) -> int:
    return libc.call("open_by_handle_at", mount_fd, handle, os.O_PATH | os.O_CLOEXEC)


class HandleGroup:
    """A group that reports folder handles and file names, which are resolved only on demand."""

    def __init__(self) -> None:
        self.fd = libc.call("fanotify_init", _NOTIFY_ONLY | _REPORT_DFID_NAME, os.O_RDONLY)
        #: Mount points by fsid. A descriptor kept on one would stop it from being unmounted.
        self.points: dict[int, list[str]] = {}

    def mark(self, folder_fd: int) -> int:
        """Watch this folder's file system, and return its key in ``points``.

        Fails for a Btrfs subvolume, most overlays, and without CAP_DAC_READ_SEARCH.
        """
        handle = ctypes.create_string_buffer(
            struct.pack("I", _MAX_HANDLE_BYTES), 8 + _MAX_HANDLE_BYTES
        )
        mount_id = ctypes.byref(ctypes.c_int())
        libc.call("name_to_handle_at", folder_fd, b"", handle, mount_id, _AT_EMPTY_PATH)
        os.close(_open_handle(folder_fd, handle.raw))
        _mark(self.fd, OPEN | CLOSE_WRITE | MOVED_TO, folder_fd)
        return os.fstatvfs(folder_fd).f_fsid & 0xFFFF_FFFF  # musl gives only this half

    def close(self) -> None:
        os.close(self.fd)

    async def wait(self) -> None:
        await trio.lowlevel.wait_readable(self.fd)

    async def read(self) -> Batch:
        batch = Batch()
        by_pid, unpack, size = batch.by_pid, _NAMED.unpack_from, 0
        while size < QUEUE_EVENTS:
            try:
                data = os.read(self.fd, 1 << 16)
            except BlockingIOError:
                break
            start, end = 0, len(data)
            data += bytes(_NAMED.size)  # An overflow event is only metadata.
            while start < end:
                length, mask, pid, handle_bytes = unpack(data, start)
                if length > _HANDLE_AT:
                    name_at = start + _HANDLE_AT + handle_bytes
                    name = data[name_at : data.index(0, name_at)]
                    by_pid[pid].append((mask, data[start + _FSID_AT : name_at], name))
                    size += 1
                else:
                    batch.lost += 1
                start += length
        batch.size = size
        return batch

    def folder_paths(self, folders: Iterable[bytes]) -> dict[bytes, str]:
        paths = {}
        for folder in folders:
            for point in self.points.get(struct.unpack_from("I", folder)[0], ()):
                if path := _path_below(point, handle=folder[8:]):
                    paths[folder] = path
                    break
        return paths


def _path_below(point: str, handle: bytes) -> str | None:
    """Resolve a handle through a mount point. Returns None if that mount does not show it."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, mount_fd := os.open(point, os.O_RDONLY | os.O_DIRECTORY))
        stack.callback(os.close, fd := _open_handle(mount_fd, handle))
        path = os.readlink(f"/proc/self/fd/{fd}")  # noqa: PTH115
        if path == point or path == "/":
            return path if os.path.samestat(os.fstat(fd), os.fstat(mount_fd)) else None
        return None if path.endswith(" (deleted)") else path
    return None


@attrs.frozen
class _Unfinished:
    fd: int
    pid: int
    until: float
    owner: int


class DescriptorGroup:
    """A group that reports an open descriptor per event. It works on any file system.

    It gets no rename events, so the descriptor of a partial download is kept briefly to learn its
    final name.
    """

    def __init__(self) -> None:
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC | os.O_LARGEFILE
        self.fd = libc.call("fanotify_init", _NOTIFY_ONLY, flags)
        self._unfinished: list[_Unfinished] = []

    def close(self) -> None:
        for fd in (self.fd, *(each.fd for each in self._unfinished)):
            os.close(fd)

    def mark(self, folder_fd: int) -> None:
        _mark(self.fd, OPEN | CLOSE_WRITE, folder_fd)

    async def wait(self) -> None:
        if not self._unfinished:
            await trio.lowlevel.wait_readable(self.fd)

    async def read(self) -> Batch:
        return await trio.to_thread.run_sync(self._read)

    def _read(self) -> Batch:
        batch = Batch()
        waiting, self._unfinished = self._unfinished, []
        for each in waiting:
            self._take(batch, MOVED_TO, each.fd, each.pid, each.until)
        until = time.monotonic() + _RENAME_SECS
        while batch.size + batch.lost < QUEUE_EVENTS:
            try:
                # Each event comes with a new descriptor, so few are taken at a time.
                data = os.read(self.fd, 64 * _METADATA.size)
            except BlockingIOError:
                break
            except OSError:
                batch.lost += 1  # The file could not be opened, and its event is gone.
                continue
            for _, mask, fd, pid in _METADATA.iter_unpack(data):
                if fd < 0:
                    batch.lost += 1
                else:
                    batch.size += 1
                    self._take(batch, mask, fd, pid, until)
        return batch

    def _take(self, batch: Batch, mask: int, fd: int, pid: int, until: float) -> None:
        """Add the file to the batch under its present name, and close or keep its descriptor."""
        try:
            path = os.readlink(b"/proc/self/fd/%d" % fd)  # noqa: PTH115
        except OSError:
            path = b""
            batch.lost += 1
        if mask != OPEN and path.endswith(_UNFINISHED):
            owner = os.fstat(fd).st_uid
            kept = sum(each.owner == owner for each in self._unfinished)
            if time.monotonic() < until and kept < _MAX_UNFINISHED:
                self._unfinished.append(_Unfinished(fd, pid, until, owner))
                return
        elif path and not path.endswith(b" (deleted)"):
            folder, _, name = path.rpartition(b"/")
            batch.by_pid[pid].append((mask, folder or b"/", name))
        os.close(fd)

    def folder_paths(self, folders: Iterable[bytes]) -> dict[bytes, str]:
        return {folder: os.fsdecode(folder) for folder in folders}
