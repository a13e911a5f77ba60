"""Reads a profile ahead of the app that is starting. It blocks, so it runs in a thread."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import attrs

from dipecs_action.linux.page_cache import disk_address
from dipecs_action.linux.thread_settings import highest_io_priority
from dipecs_action.linux.user_files import UserFiles
from dipecs_action.prefetch.disk_speed import Disks, DiskSpeed
from dipecs_action.prefetch.loader import still_wanted
from dipecs_action.prefetch.read_queue import Piece, ReadQueue, cut, start_read
from dipecs_spec.evidence import ReadAhead
from dipecs_spec.host.mounts import Mount
from dipecs_spec.host.ranges import first, intersect, subtract, total
from dipecs_spec.profiles import MAX_PROFILE_BYTES, MAX_PROFILE_FILES, FileRanges

_SAMPLES = 12
_SWEEP_DEPTH_BYTES = 16 << 20
_FLASH_DEPTH_BYTES = 4 << 20
_LOOKUP_THREADS = 8
_SMALLEST_STAGE_BYTES = 4 << 20


class LaunchLoad:
    """One read-ahead. It goes through the profile in stages, as far as ``allow`` lets it."""

    def __init__(self, wanted: Sequence[FileRanges], uid: int, disks: Disks) -> None:
        self.is_cold = self.is_waiting = self.is_stopped = False
        self.read_bytes = 0
        self._wanted = list(wanted[:MAX_PROFILE_FILES])
        self._uid = uid
        self._disks = disks
        self._allowed_bytes = 0
        self._changed = threading.Condition()
        self._read: list[tuple[Piece, int]] = []
        self._speed: DiskSpeed | None = None
        self._secs = 0.0

    def allow(self, read_bytes: int) -> None:
        """Set how much may be read in all. Any thread may call this, and ``stop``."""
        with self._changed:
            self._allowed_bytes = min(read_bytes, MAX_PROFILE_BYTES)
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self.is_stopped = True
            self._changed.notify()

    def evidence(self, used_bytes: int) -> ReadAhead:
        read, speed = list(self._read), self._speed
        on_demand = sum(speed.launch_secs(length) for _, length in read) if speed else 0
        saved_secs = on_demand * min(1, used_bytes / (self.read_bytes or 1)) - self._secs
        return ReadAhead(
            files=len({piece.path for piece, _ in read}),
            read_bytes=self.read_bytes,
            saved_ms=max(0, int(1000 * saved_secs)),
        )

    def run(self) -> None:
        files = UserFiles(self._uid)
        if not any(_is_missing(file, offset, files) for file, offset in _samples(self._wanted)):
            return
        self.is_cold = True
        disk = files.mounts.holder(max(self._wanted, key=lambda file: total(file.ranges)).path)
        with highest_io_priority():
            while self._wanted and (room := self._wait_for_room()):
                self._load_stage(self._take(room), files, disk)

    def _wait_for_room(self) -> int:
        with self._changed:
            self.is_waiting = True
            self._changed.wait_for(
                lambda: (
                    self.is_stopped
                    or self._allowed_bytes - self.read_bytes >= _SMALLEST_STAGE_BYTES
                )
            )
            self.is_waiting = False
            return 0 if self.is_stopped else self._allowed_bytes - self.read_bytes

    def _take(self, room: int) -> list[FileRanges]:
        stage: list[FileRanges] = []
        for file in self._wanted:
            if total(file.ranges) > room:
                taken = first(file.ranges, room)
                rest = attrs.evolve(file, ranges=subtract(file.ranges, taken))
                self._wanted[: len(stage) + 1] = [rest]
                return [*stage, attrs.evolve(file, ranges=taken)]
            stage.append(file)
            room -= total(file.ranges)
        self._wanted = []
        return stage

    def _load_stage(self, stage: list[FileRanges], files: UserFiles, disk: Mount | None) -> None:
        speed = self._speed = self._disks.speed(disk)
        depth = _SWEEP_DEPTH_BYTES if speed.rotates else _FLASH_DEPTH_BYTES
        began = time.monotonic()
        with ReadQueue(files, depth, self._note) as queue:
            if speed.rotates:
                with self._disks.head(disk):
                    self._submit(self._in_disk_order(stage, files), queue)
            else:
                self._submit((p for file in stage for p in self._pieces(file, files)), queue)
        self._secs += time.monotonic() - began

    def _submit(self, pieces: Iterable[Piece], queue: ReadQueue) -> None:
        for piece in pieces:
            if self.is_stopped:
                return
            queue.submit(piece)
        queue.drain()

    def _in_disk_order(self, stage: list[FileRanges], files: UserFiles) -> list[Piece]:
        by_inode = sorted(stage, key=lambda file: file.inode)
        with ThreadPoolExecutor(_LOOKUP_THREADS) as pool:
            found = pool.map(lambda file: self._pieces(file, files), by_inode)
            return sorted(piece for pieces in found for piece in pieces)

    def _pieces(self, file: FileRanges, files: UserFiles) -> list[Piece]:
        if not self.is_stopped:
            with suppress(OSError), files.open(file.path) as (fd, status):
                return list(cut(file.path, status, still_wanted(file, status), disk_address(fd)))
        return []

    def _note(self, piece: Piece, read_bytes: int) -> None:
        self._read.append((piece, read_bytes))
        self.read_bytes += read_bytes


def _samples(wanted: Sequence[FileRanges]) -> Iterator[tuple[FileRanges, int]]:
    """Pages that stand for the profile: evenly spaced among its bytes, and among its files."""
    sizes = [total(file.ranges) for file in wanted]
    byte_step, file_step = sum(sizes) // _SAMPLES + 1, len(wanted) // _SAMPLES + 1
    position = byte_step // 2
    for index, (file, size) in enumerate(zip(wanted, sizes, strict=True)):
        if size and index % file_step == 0:
            yield file, sum(first(file.ranges, size // 2 + 1)[-1]) - 1
        while position < size:
            yield file, sum(first(file.ranges, position + 1)[-1]) - 1
            position += byte_step
        position -= size


def _is_missing(file: FileRanges, offset: int, files: UserFiles) -> bool:
    """Asking for a page shows whether it was cached, also where ``mincore`` does not."""
    with suppress(OSError), files.open(file.path) as (fd, status):
        return bool(
            intersect(still_wanted(file, status), ((offset, 1),)) and start_read(fd, offset, 1)
        )
    return False
