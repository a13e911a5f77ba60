"""Reads a profile ahead of the app that is starting. It blocks, so it runs in a thread."""

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain

from dipecs_action.linux.page_cache import disk_address
from dipecs_action.linux.thread_settings import highest_io_priority
from dipecs_action.linux.user_files import UserFiles
from dipecs_action.prefetch.disk_speed import Disks, blocked_secs, guess_speed
from dipecs_action.prefetch.loader import still_wanted
from dipecs_action.prefetch.lookups import Lookup, lookups
from dipecs_action.prefetch.read_queue import Piece, ReadQueue, cut
from dipecs_spec.host.mounts import Mount
from dipecs_spec.host.ranges import Ranges, first, intersect, merge, subtract, total
from dipecs_spec.profiles import MAX_PROFILE_BYTES, FileRanges, LaunchProfile, in_order_of_use

#: The app works through the first sweep's bytes while the second is planned.
FIRST_SWEEP_BYTES = 24 << 20
_SWEEP_BYTES = 256 << 20  # another app's sweep waits for no more than this
# A read by the app costs two seeks, and waits for what is in flight. So a deep queue lets few in.
_SWEEP_DEPTH_BYTES = 16 << 20
# The scheduler serves nobody else while a real-time read is in flight, so the queue must empty.
_TURN_SECS, _PAUSE_SECS = 0.15, 0.002
_FLASH_DEPTH_BYTES = 4 << 20
_RUN_BYTES = 8 << 20
_GAP_BYTES = 128 << 10  # it passes under the head anyway
_LOOKUP_THREADS = 8  # folders and inodes cannot be read without waiting

_Part = tuple[FileRanges, Ranges]


class LaunchLoad:
    """One read-ahead. It goes as far as ``allow`` lets it, in stages of at most ``stage_bytes``."""

    def __init__(self, profile: LaunchProfile, disks: Disks, stage_bytes: int) -> None:
        self.is_waiting = False
        #: What had to be read from storage, by path.
        self.read_by_file: Counter[str] = Counter()
        self.read_bytes = 0
        self._lengths: list[int] = []
        self._secs = 0.0
        self._profile = profile
        self._disks = disks
        self._stage_bytes = stage_bytes
        self._disk: Mount | None = None
        self._allowed_bytes = 0
        self._is_stopped = self._is_real_time = False
        self._changed = threading.Condition()

    def allow(self, read_bytes: int) -> None:
        """Set how much may be read in all. Any thread may call this, and ``stop``."""
        with self._changed:
            self._allowed_bytes = min(read_bytes, MAX_PROFILE_BYTES)
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify()

    def saved_secs(self) -> float:
        """How long the app would have waited for what was read, less the time that this took."""
        speed = self._disks.speed(self._disk)
        if not speed.is_measured:  # the guess may be far too slow
            return 0
        # So may a measurement on a busy machine.
        speeds, lengths = (speed, guess_speed(self._disk)), self._lengths.copy()
        return max(0, min(sum(map(each.launch_secs, lengths)) for each in speeds) - self._secs)

    def run(self, uid: int) -> None:
        with UserFiles(uid).assumed() as files:
            largest = max(self._profile.files, key=lambda file: total(file.ranges))
            self._disk = files.mounts.holder(largest.path)
            parts, pending = deque(in_order_of_use(self._profile)), lookups(self._profile)
            is_first = True
            # One sweep shows whether a disk that claims to rotate is slow at all.
            while parts and self._disks.speed(self._disk).rotates and self._wait_for_room():
                size = FIRST_SWEEP_BYTES if is_first else _SWEEP_BYTES
                room = self._allowed_bytes - self.read_bytes
                stage = _take(parts, min(size, self._stage_bytes, room))
                now, pending = ([], pending) if is_first and parts else (pending, [])
                self._sweep(stage, now, files)
                is_first = False
            if parts and self._wait_for_room():
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(self._look_up, pending, files)
                    self._read(self._pieces(parts, files), files)

    def _sweep(self, stage: list[_Part], pending: list[Lookup], files: UserFiles) -> None:
        """Read the folders and inodes, and then the data in disk order."""
        with highest_io_priority() as self._is_real_time:
            with self._disks.head(self._disk):
                began = time.monotonic()
                pieces = self._plan(stage, pending, files)
                self._secs += time.monotonic() - began
            self._read(pieces, files, rotates=True)

    def _plan(self, stage: list[_Part], pending: list[Lookup], files: UserFiles) -> list[Piece]:
        # Inodes lie in the order of their numbers, and a folder's blocks near its files' inodes.
        folders: dict[str, tuple[list[_Part], list[Lookup]]] = defaultdict(lambda: ([], []))
        for part in sorted(stage, key=lambda part: part[0].inode):
            folders[part[0].path.rpartition("/")[0]][0].append(part)
        for lookup in sorted(pending):
            folders[lookup.folder][1].append(lookup)

        def visit(folder: str) -> list[Piece]:
            parts, own_lookups = folders[folder]
            self._look_up(own_lookups, files)
            return list(self._pieces(parts, files, rotates=True))

        with ThreadPoolExecutor(_LOOKUP_THREADS) as pool:
            return sorted(chain.from_iterable(pool.map(visit, folders)))

    def _look_up(self, pending: Iterable[Lookup], files: UserFiles) -> None:
        for lookup in pending:
            if not self._is_stopped:
                lookup.load(files)

    def _pieces(
        self, parts: Iterable[_Part], files: UserFiles, *, rotates: bool = False
    ) -> Iterator[Piece]:
        for file, ranges in parts:
            if self._is_stopped:
                return
            pieces: list[Piece] = []
            with suppress(OSError), files.open(file.path) as (fd, status):
                wanted = still_wanted(file, status)
                wanted = wanted if ranges == file.ranges else intersect(wanted, ranges)
                if rotates:
                    pieces += cut(file.path, status, merge(wanted, _GAP_BYTES), disk_address(fd))
                else:
                    pieces += cut(file.path, status, wanted, lambda _: 0)
            yield from pieces

    def _read(self, pieces: Iterable[Piece], files: UserFiles, *, rotates: bool = False) -> None:
        depth = _SWEEP_DEPTH_BYTES if rotates else _FLASH_DEPTH_BYTES
        head = self._disks.head(self._disk) if rotates else threading.Lock()
        shuts_others_out = rotates and self._is_real_time
        ahead = iter(pieces)
        piece = next(ahead, None)
        while piece and self._wait_for_room():
            with head, ReadQueue(files, depth, self._note) as queue:
                began, blocked, before = time.monotonic(), blocked_secs(), self.read_bytes
                drained_at = began
                while piece and self.read_bytes < self._allowed_bytes and not self._is_stopped:
                    if shuts_others_out and time.monotonic() - drained_at > _TURN_SECS:
                        queue.drain()
                        time.sleep(_PAUSE_SECS)
                        drained_at = time.monotonic()
                    queue.submit(piece)
                    piece = next(ahead, None)
                queue.drain()
            self._secs += time.monotonic() - began
            secs = blocked_secs() - blocked
            self._disks.measured(self._disk, self.read_bytes - before, queue.seeks, secs)

    def _wait_for_room(self) -> bool:
        """Wait until a run of reads is allowed, as single ones would seek. False once stopped."""
        run_bytes = min(_RUN_BYTES, self._stage_bytes // 2)
        with self._changed:
            self.is_waiting = True
            self._changed.wait_for(
                lambda: self._is_stopped or self.read_bytes + run_bytes <= self._allowed_bytes
            )
            self.is_waiting = False
        return not self._is_stopped

    def _note(self, piece: Piece, read_bytes: int) -> None:
        self.read_by_file[piece.path] += read_bytes
        self.read_bytes += read_bytes
        self._lengths.append(read_bytes)


def _take(parts: deque[_Part], room: int) -> list[_Part]:
    """Remove the first ``room`` bytes, and return them with one entry for each file."""
    taken: dict[str, tuple[FileRanges, list[tuple[int, int]]]] = {}
    while parts and room > 0:
        file, ranges = parts.popleft()
        if total(ranges) > room:
            parts.appendleft((file, subtract(ranges, first(ranges, room))))
            ranges = first(ranges, room)
        taken.setdefault(file.path, (file, []))[1].extend(ranges)
        room -= total(ranges)
    return [(file, merge(ranges)) for file, ranges in taken.values()]
