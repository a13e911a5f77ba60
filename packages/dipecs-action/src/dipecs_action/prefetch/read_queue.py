"""Starts reads into the page cache, with a bounded number in flight. It blocks."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Self

import attrs

from dipecs_action.linux.page_cache import thread_read_bytes
from dipecs_action.linux.user_files import UserFiles
from dipecs_spec.host.ranges import Ranges

PIECE_BYTES = 1 << 20
_MAX_PIECES = 96  # each holds a descriptor
# WILLNEED silently drops what exceeds the disk's largest request or its readahead window.
_SMALLEST_WINDOW = 128 << 10
# On these, storage delivers fewer bytes than the cache takes. An overlay may lie on any of them.
_COMPRESSING = frozenset({"bcachefs", "btrfs", "erofs", "f2fs", "overlay", "squashfs", "zfs"})


@attrs.frozen(order=True)
class Piece:
    """One read. It sorts by disk address, or by inode where the file system gives none."""

    device: int
    address: int
    inode: int
    offset: int
    length: int
    path: str = attrs.field(order=False, repr=False)


def cut(
    path: str, status: os.stat_result, ranges: Ranges, address: Callable[[int], int]
) -> Iterator[Piece]:
    for start, length in ranges:
        for offset in range(start, start + length, PIECE_BYTES):
            size = min(PIECE_BYTES, start + length - offset)
            yield Piece(status.st_dev, address(offset), status.st_ino, offset, size, path)


class ReadQueue:
    """The reads of one thread. ``on_read`` gets each piece with its bytes that were missing."""

    def __init__(
        self, files: UserFiles, depth_bytes: int, on_read: Callable[[Piece, int], None]
    ) -> None:
        self.errors = 0
        self._files = files
        self._depth_bytes = depth_bytes
        self._on_read = on_read
        self._in_flight: deque[tuple[int, Piece]] = deque()
        self._bytes_in_flight = 0
        self._open = ExitStack()
        self._path, self._fd, self._compresses = "", -1, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()
        for fd, _piece in self._in_flight:
            os.close(fd)

    def submit(self, piece: Piece) -> None:
        """Start a read, first waiting for room. A file that has gone is passed over."""
        while self._bytes_in_flight >= self._depth_bytes or len(self._in_flight) >= _MAX_PIECES:
            self._finish_oldest()
        with suppress(OSError):
            fd = self._descriptor(piece)
            if stored := start_read(fd, piece.offset, piece.length):
                self._on_read(
                    piece, piece.length if self._compresses else min(stored, piece.length)
                )
                self._in_flight.append((os.dup(fd), piece))
                self._bytes_in_flight += piece.length

    def drain(self) -> None:
        """Wait for every read, and close every file."""
        while self._in_flight:
            self._finish_oldest()
        self._close_file()

    def _close_file(self) -> None:
        self._open.close()
        self._path = ""

    def _descriptor(self, piece: Piece) -> int:
        if piece.path != self._path:
            self._close_file()
            self._fd, status = self._open.enter_context(self._files.open(piece.path))
            if (status.st_dev, status.st_ino) != (piece.device, piece.inode):
                raise FileNotFoundError
            mount = self._files.mounts.holder(piece.path)
            self._path, self._compresses = piece.path, bool(mount and mount.kind in _COMPRESSING)
        return self._fd

    def _finish_oldest(self) -> None:
        fd, piece = self._in_flight.popleft()
        self._bytes_in_flight -= piece.length
        try:
            os.pread(fd, 1, piece.offset + piece.length - 1)
        except OSError:
            self.errors += 1
        finally:
            os.close(fd)


def start_read(fd: int, offset: int, length: int) -> int:
    """Ask for the missing pages of a range, and return the bytes that storage has to deliver."""
    before = thread_read_bytes()
    os.posix_fadvise(fd, offset, length, os.POSIX_FADV_WILLNEED)
    if thread_read_bytes() - before < length:
        end = offset + length
        for start in range(offset + _SMALLEST_WINDOW, end, _SMALLEST_WINDOW):
            os.posix_fadvise(fd, start, end - start, os.POSIX_FADV_WILLNEED)
    return thread_read_bytes() - before
