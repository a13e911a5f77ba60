"""Brings byte ranges into the page cache. It blocks, so it runs in a thread."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import attrs

from dipecs_action.linux.page_cache import PAGE, disk_address, resident
from dipecs_action.linux.thread_settings import idle_io_priority
from dipecs_action.linux.user_files import UserFiles
from dipecs_action.prefetch.disk_speed import DiskTimer
from dipecs_action.prefetch.lookups import lookups
from dipecs_action.prefetch.read_queue import Piece, ReadQueue, cut
from dipecs_spec.decisions.warming import Fetched, FetchedFile
from dipecs_spec.evidence import Loaded
from dipecs_spec.host.mounts import Mount
from dipecs_spec.host.ranges import Ranges, first, merge, subtract, total, within
from dipecs_spec.profiles import (
    MAX_FILE_BYTES,
    MAX_PROFILE_BYTES,
    MAX_PROFILE_FILES,
    FileRanges,
    LaunchProfile,
)

# Enough in flight to keep a disk busy, yet little for a launch to queue behind.
_DEPTH_BYTES = 4 << 20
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


class Load:
    """One warm-up, which ends with the folders and probes of ``profile``.

    ``evidence`` may be read at any time, also after a cancellation.
    """

    def __init__(self, max_bytes: int | None, profile: LaunchProfile | None = None) -> None:
        self._profile = profile
        self._max_bytes = MAX_PROFILE_BYTES if max_bytes is None else max_bytes
        self.evidence = Loaded(files=0, skipped_files=0, requested_bytes=0, read_bytes=0)
        self.hit_limit = self.was_preempted = False
        #: Whether most of the wanted bytes are in files that cannot be loaded any more.
        self.is_mostly_gone = False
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
            self._read(pieces, targets, files, check_cancelled)
            self.secs = time.monotonic() - started
            disk_ms = int(1000 * timer.secs(self.evidence.read_bytes))
            self.fetched = Fetched(tuple(t.as_fetched() for t in targets if t.fetched), disk_ms)
            for lookup in sorted(lookups(self._profile)) if self._profile else ():
                check_cancelled()
                if self.hit_limit or self.was_preempted:
                    break
                lookup.load(files)
            if self.evidence.resident_before_bytes is not None:
                after = sum(_resident_bytes(target, files) for target in targets)
                self.evidence = attrs.evolve(self.evidence, resident_after_bytes=after)

    def _plan(
        self, wanted: Sequence[FileRanges], files: UserFiles, check_cancelled: Callable[[], None]
    ) -> tuple[list[_Target], list[Piece]]:
        targets: list[_Target] = []
        pieces: list[Piece] = []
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
                        pieces += cut(file.path, status, missing, disk_address(fd))
                        disks[files.mounts.holder(file.path)] += total(missing)
        wanted_bytes = sum(min(total(file.ranges), MAX_FILE_BYTES) for file in wanted)
        self.is_mostly_gone = 2 * (MAX_PROFILE_BYTES - room) < min(wanted_bytes, MAX_PROFILE_BYTES)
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
        self,
        pieces: Iterable[Piece],
        targets: Iterable[_Target],
        files: UserFiles,
        check_cancelled: Callable[[], None],
    ) -> None:
        by_path = {target.path: target for target in targets}

        def note(piece: Piece, read_bytes: int) -> None:
            by_path[piece.path].note(piece.offset, piece.length, read_bytes)
            in_all = self.evidence.read_bytes + read_bytes
            self.evidence = attrs.evolve(self.evidence, read_bytes=in_all)

        with ReadQueue(files, _DEPTH_BYTES, note, touch=True) as queue:
            for piece in pieces:
                check_cancelled()
                # Cached pages cost nothing, even where they cannot be seen. So the limit is on
                # what has been read, and near it nothing may be left in flight and uncounted.
                if self.evidence.read_bytes + _DEPTH_BYTES + 2 * piece.length > self._max_bytes:
                    queue.drain()
                room = max(0, self._max_bytes - self.evidence.read_bytes) // PAGE * PAGE
                length = min(piece.length, room - piece.offset % PAGE)
                self.hit_limit |= length < piece.length
                if length <= 0:
                    break
                queue.submit(attrs.evolve(piece, length=length))
            queue.drain()
        self.read_errors, self.seeks = queue.errors, queue.seeks


def _resident_bytes(target: _Target, files: UserFiles) -> int:
    if target.resident_before == target.ranges:
        return total(target.ranges)
    with suppress(OSError), files.open(target.path) as (fd, status):
        return total(resident(fd, status.st_size, target.ranges) or ())
    return 0
