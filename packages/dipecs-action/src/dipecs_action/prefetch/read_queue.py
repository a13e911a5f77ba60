"""Starts reads into the page cache, with a bounded number in flight. It blocks."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import attrs

from dipecs_action.linux.page_cache import thread_read_bytes
from dipecs_action.linux.user_files import UserFiles
from dipecs_spec.host.ranges import Ranges

_PIECE_BYTES = 1 << 20
_MAX_PIECES = 96  # each holds a descriptor
_SEEK_BYTES = 512 << 10  # a shorter gap passes under the head sooner than a seek would end
# One WILLNEED drops what exceeds both the disk's largest request and its readahead window, but
# takes this much.
_WINDOW_BYTES = 128 << 10
# Where files may be compressed, storage delivers fewer bytes than the cache takes. So a block of
# this size counts in full if it made the disk work at all. An overlay may lie on Btrfs.
_COMPRESSED_BLOCKS = {
    **dict.fromkeys(("bcachefs", "btrfs", "f2fs", "overlay"), 128 << 10),
    **dict.fromkeys(("erofs", "squashfs", "zfs"), 1 << 20),
}
_READS_ARE_COUNTED = Path("/proc/self/io").exists()  # needs CONFIG_TASK_IO_ACCOUNTING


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
    for offset, length in ranges:
        for start, size in _blocks(offset, length, _PIECE_BYTES):
            yield Piece(status.st_dev, address(start), status.st_ino, start, size, path)


class ReadQueue:
    """The reads of one thread. ``on_read`` gets a piece and how much of it the cache lacked.

    With ``touch``, each piece is also read in full, which marks its pages as used.
    """

    def __init__(
        self,
        files: UserFiles,
        depth_bytes: int,
        on_read: Callable[[Piece, int], None],
        *,
        touch: bool = False,
    ) -> None:
        self.errors = self.seeks = 0
        self._files = files
        self._depth_bytes = depth_bytes
        self._on_read = on_read
        self._touch = touch
        self._buffer = memoryview(bytearray(_PIECE_BYTES if touch else 1))
        self._in_flight: deque[tuple[int, Piece, int]] = deque()
        self._bytes_in_flight = self._head = 0
        self._open = ExitStack()
        self._path, self._fd, self._compressed_block = "", -1, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_file()
        for fd, _piece, _missing in self._in_flight:
            os.close(fd)

    def submit(self, piece: Piece) -> None:
        """Start a read, first waiting for room. A file that has gone is passed over."""
        while self._bytes_in_flight >= self._depth_bytes or len(self._in_flight) >= _MAX_PIECES:
            self._finish_oldest()
        with suppress(OSError):
            if missing := self._start(self._descriptor(piece), piece):
                self._on_read(piece, missing)
                self.seeks += not piece.address or abs(piece.address - self._head) > _SEEK_BYTES
                self._head = piece.address + piece.length
            if missing or self._touch:
                self._in_flight.append((os.dup(self._fd), piece, missing))
                self._bytes_in_flight += piece.length

    def drain(self) -> None:
        """Wait for every read, and close every file."""
        while self._in_flight:
            self._finish_oldest()
        self._close_file()

    def _start(self, fd: int, piece: Piece) -> int:
        if not self._compressed_block:
            return min(piece.length, start_read(fd, piece.offset, piece.length))
        blocks = _blocks(piece.offset, piece.length, self._compressed_block)
        return sum(length for offset, length in blocks if start_read(fd, offset, length))

    def _descriptor(self, piece: Piece) -> int:
        if piece.path != self._path:
            self._close_file()
            self._fd, status = self._open.enter_context(self._files.open(piece.path))
            if (status.st_dev, status.st_ino) != (piece.device, piece.inode):
                raise FileNotFoundError
            mount = self._files.mounts.holder(piece.path)
            self._path = piece.path
            self._compressed_block = _COMPRESSED_BLOCKS.get(mount.kind, 0) if mount else 0
        return self._fd

    def _close_file(self) -> None:
        self._open.close()
        self._path = ""

    def _finish_oldest(self) -> None:
        fd, piece, missing = self._in_flight.popleft()
        self._bytes_in_flight -= piece.length
        tail, before = self._buffer[: piece.length], thread_read_bytes()
        try:
            os.preadv(fd, [tail], piece.offset + piece.length - len(tail))
        except OSError:
            self.errors += 1
        else:
            if late := min(piece.length - missing, thread_read_bytes() - before):
                self._on_read(piece, late)
        finally:
            os.close(fd)


def start_read(fd: int, offset: int, length: int) -> int:
    """Ask for the missing pages of a range, and return the bytes that storage has to deliver.

    This tells whether they were cached, also where ``mincore`` does not.
    """
    before, end = thread_read_bytes(), offset + length
    for start in range(offset, end, _WINDOW_BYTES):
        os.posix_fadvise(fd, start, end - start, os.POSIX_FADV_WILLNEED)
        if (stored := thread_read_bytes() - before) >= length:
            break
    return stored if _READS_ARE_COUNTED else length


def _blocks(offset: int, length: int, size: int) -> Iterator[tuple[int, int]]:
    """Split a range at the multiples of ``size``."""
    end = offset + length
    while offset < end:
        step = min(size - offset % size, end - offset)
        yield offset, step
        offset += step
