"""Brings byte ranges into the page cache. It blocks, so it runs in a thread."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import attrs

from dipecs_action.linux.page_cache import PAGE, disk_address, resident, thread_read_bytes
from dipecs_action.linux.thread_settings import idle_io_priority
from dipecs_action.linux.user_files import UserFiles
from dipecs_action.prefetch.disk_speed import DiskTimer
from dipecs_spec.decisions.warming import Fetched, FetchedFile
from dipecs_spec.evidence import Loaded
from dipecs_spec.host.mounts import Mount
from dipecs_spec.host.ranges import Ranges, first, merge, subtract, total, within
from dipecs_spec.profiles import MAX_FILE_BYTES, MAX_PROFILE_BYTES, MAX_PROFILE_FILES, FileRanges

_PIECE_BYTES = 2 << 20  # one read; a cancellation is noticed between reads
# Enough in flight to keep a disk busy, yet little for a launch to queue behind.
_AHEAD_BYTES = 4 << 20
_AHEAD_PIECES = 32
_SETTINGS_FILE_BYTES = 1 << 20


def still_wanted(file: FileRanges, status: os.stat_result) -> Ranges:
    """The profile's ranges that still apply to the file that is now at its path."""
    size = status.st_size
    if (size, status.st_mtime_ns) != (file.size, file.mtime_ns):
        # Apps rewrite their settings and databases at each run. Another file may be unrelated.
        if size <= _SETTINGS_FILE_BYTES and file.ranges == ((0, file.size),):
            return ((0, size),) if size else ()
        if status.st_ino != file.inode:
            return ()
    return first(within(file.ranges, size), MAX_FILE_BYTES)


@attrs.define
class _Target:
    path: str
    status: os.stat_result
    ranges: Ranges
    resident_before: Ranges | None
    hides_residency: bool
    #: The pieces that made the disk work, and by how much.
    fetched: list[tuple[int, int]] = attrs.Factory(list)
    read_bytes: int = 0

    def note(self, offset: int, length: int, read_bytes: int) -> None:
        if read_bytes:
            self.fetched.append((offset, length))
            self.read_bytes += min(length, read_bytes)

    def as_fetched(self) -> FetchedFile:
        ranges, status = merge(self.fetched), self.status
        cached = max(0, total(ranges) - self.read_bytes)
        return FetchedFile(status.st_ino, status.st_mtime_ns, ranges, cached)


@attrs.frozen(order=True)
class _Piece:
    """One read. It sorts by disk address, or by inode where the file system gives none."""

    device: int
    address: int
    inode: int
    offset: int
    length: int
    target: _Target = attrs.field(order=False)


class Load:
    """One warm-up. ``evidence`` may be read at any time, also after a cancellation."""

    def __init__(self, max_bytes: int | None) -> None:
        self._max_bytes = MAX_PROFILE_BYTES if max_bytes is None else max_bytes
        self.evidence = Loaded(files=0, skipped_files=0, requested_bytes=0, read_bytes=0)
        self.hit_limit = self.was_preempted = False
        self.read_errors = 0
        self.seeks = 0
        self.fetched = Fetched()
        self.secs = 0.0
        self.disk: Mount | None = None

    def preempt(self) -> None:
        """End after the reads that are in flight. Any thread may call this."""
        self.was_preempted, self._max_bytes = True, 0

    def run(
        self, wanted: Sequence[FileRanges], files: UserFiles, check_cancelled: Callable[[], None]
    ) -> None:
        with idle_io_priority():
            targets, pieces = self._plan(wanted, files, check_cancelled)
            started, timer = time.monotonic(), DiskTimer(self.disk)
            self._read(pieces, files, check_cancelled)
            self.secs = time.monotonic() - started
            disk_ms = int(1000 * timer.secs(self.evidence.read_bytes))
            self.fetched = Fetched(tuple(t.as_fetched() for t in targets if t.fetched), disk_ms)
            if self.evidence.resident_before_bytes is not None:
                after = sum(_resident_bytes(target, files) for target in targets)
                self.evidence = attrs.evolve(self.evidence, resident_after_bytes=after)

    def _plan(
        self, wanted: Sequence[FileRanges], files: UserFiles, check_cancelled: Callable[[], None]
    ) -> tuple[list[_Target], list[_Piece]]:
        targets: list[_Target] = []
        pieces: list[_Piece] = []
        disks: Counter[Mount | None] = Counter()
        room = MAX_PROFILE_BYTES
        # Inodes are read from disk too, and lie in the order of their numbers.
        for file in sorted(wanted[:MAX_PROFILE_FILES], key=lambda file: file.inode):
            check_cancelled()
            with suppress(OSError), files.open(file.path) as (fd, status):
                if ranges := first(still_wanted(file, status), room):
                    room -= total(ranges)
                    cached = resident(fd, status.st_size, ranges)
                    hides_residency = files.hides_residency(fd, status.st_size)
                    targets.append(_Target(file.path, status, ranges, cached, hides_residency))
                    if missing := subtract(ranges, cached or ()):
                        pieces += _cut(targets[-1], missing, disk_address(fd))
                        disks[files.mounts.holder(file.path)] += total(missing)
        self.disk = max(disks, key=disks.__getitem__, default=None)
        shown = (target.resident_before for target in targets if not target.hides_residency)
        seen = [total(ranges) for ranges in shown if ranges is not None]
        self.evidence = Loaded(
            files=len(targets),
            skipped_files=len(wanted) - len(targets),
            requested_bytes=MAX_PROFILE_BYTES - room,
            read_bytes=0,
            resident_before_bytes=sum(seen) if len(seen) == len(targets) else None,
        )
        return targets, sorted(pieces)

    def _read(
        self, pieces: Iterable[_Piece], files: UserFiles, check_cancelled: Callable[[], None]
    ) -> None:
        # WILLNEED only starts a read, and silently drops what exceeds the readahead window. The
        # read that follows waits for those pages and fetches the rest.
        buffer = memoryview(bytearray(_PIECE_BYTES))
        in_flight: deque[tuple[ExitStack, int, _Piece, int, int]] = deque()
        start = thread_read_bytes()
        is_counted = Path("/proc/thread-self/io").exists()  # needs CONFIG_TASK_IO_ACCOUNTING
        asked = head = 0

        def account() -> int:
            read = thread_read_bytes() - start if is_counted else asked
            self.evidence = attrs.evolve(self.evidence, read_bytes=read)
            return read

        def finish_oldest() -> None:
            opened, fd, piece, length, submitted = in_flight.popleft()
            with opened:
                try:
                    before = thread_read_bytes()
                    os.preadv(fd, [buffer[:length]], piece.offset)
                except OSError:
                    self.read_errors += 1
                else:
                    read = submitted + thread_read_bytes() - before
                    piece.target.note(piece.offset, length, read)

        try:
            for piece in pieces:
                check_cancelled()
                # Cached pages cost nothing, even where they cannot be seen. So the limit is on
                # what has been read, and near it nothing may be left in flight and uncounted.
                while in_flight and (
                    len(in_flight) >= _AHEAD_PIECES
                    or (ahead := sum(entry[3] for entry in in_flight)) >= _AHEAD_BYTES
                    or self.evidence.read_bytes + ahead + piece.length > self._max_bytes
                ):
                    finish_oldest()
                before = account()
                room = max(0, self._max_bytes - before) // PAGE * PAGE
                length = min(piece.length, room - piece.offset % PAGE)
                if length > 0:
                    with suppress(OSError), ExitStack() as opened:
                        fd, status = opened.enter_context(files.open(piece.target.path))
                        if os.path.samestat(status, piece.target.status):
                            mark = thread_read_bytes()
                            os.posix_fadvise(fd, piece.offset, length, os.POSIX_FADV_WILLNEED)
                            submitted = thread_read_bytes() - mark
                            in_flight.append((opened.pop_all(), fd, piece, length, submitted))
                            asked += length
                if account() > before:
                    self.seeks += not piece.address or abs(piece.address - head) > 16 * PAGE
                    head = piece.address + length
                if length < piece.length:
                    self.hit_limit = True
                    if length <= 0:
                        break
            while in_flight:
                check_cancelled()
                finish_oldest()
        finally:
            for opened, *_ in in_flight:
                opened.close()
            account()


def _cut(target: _Target, missing: Ranges, address: Callable[[int], int]) -> Iterator[_Piece]:
    status = target.status
    for start, length in missing:
        for offset in range(start, start + length, _PIECE_BYTES):
            size = min(_PIECE_BYTES, start + length - offset)
            yield _Piece(status.st_dev, address(offset), status.st_ino, offset, size, target)


def _resident_bytes(target: _Target, files: UserFiles) -> int:
    if target.resident_before == target.ranges:
        return total(target.ranges)
    with suppress(OSError), files.open(target.path) as (fd, status):
        return total(resident(fd, status.st_size, target.ranges) or ())
    return 0
