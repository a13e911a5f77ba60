"""Collect the files and pages that one launch uses. The methods block."""

import functools
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

import attrs

from dipecs_collector.files.path_filter import PathFilter, is_personal
from dipecs_collector.linux import procfs
from dipecs_collector.linux.procfs import PAGE, Mapping
from dipecs_collector.profiling.offsets import ReadOffsets
from dipecs_collector.profiling.residency import ResidencyEstimator, cached_ranges
from dipecs_spec.host.mounts import MountTable
from dipecs_spec.host.processes import ProcessId
from dipecs_spec.host.ranges import from_flags, within
from dipecs_spec.profiles import MAX_PROFILE_FILES, FileRanges, LaunchObservation

MAX_PROCESSES = 256
MAX_FILES = 2 * MAX_PROFILE_FILES

_MAX_MAPPED_PAGES = 2 << 20
_SETTINGS_FILE_BYTES = 1 << 20

_Names: TypeAlias = Callable[[str], str | None]


def _translation(ours: MountTable, mountinfo: bytes) -> _Names:
    theirs = MountTable(mountinfo)

    @functools.lru_cache(MAX_FILES)
    def here(path: str) -> str | None:
        if ours.holder(path) == theirs.holder(path):
            return path
        return next(ours.aliases(path, theirs), None)

    return here


class Footprint:
    """Accumulates samples of a launch's page tables and open files while its processes run."""

    def __init__(self, path_filter: PathFilter) -> None:
        #: Grows whenever a sample finds that the launch has got further.
        self.progress = 0
        self.read_bytes: int | None = None
        self._path_filter = path_filter
        self._own_namespace = procfs.mount_namespace("self")
        self._translation = functools.lru_cache(4)(
            functools.partial(_translation, path_filter.mounts)
        )
        self._faults: dict[ProcessId, int] = {}
        self._opened: set[str] = set()
        self._offsets = ReadOffsets()
        # One byte for each page, in one number, so that adding a sample is a single OR.
        self._touched: dict[Mapping, int] = {}
        self._mapped_pages = 0

    def sample(
        self, processes: Iterable[ProcessId], with_pages: bool = True
    ) -> tuple[set[ProcessId], set[int]]:
        """Sample these processes, and return those still running and their children's pids."""
        alive, children, read = set(), set(), None
        for process in processes:
            with suppress(OSError):
                status = procfs.status(process.pid)
                if status.id != process or status.has_ended:
                    continue
                alive.add(process)
                children.update(procfs.children(process.pid))
                if with_pages:
                    self._sample_process(process, status.minor_faults + status.major_faults)
                read = procfs.read_bytes(process.pid) + (read or 0)
        if read is not None and (self.read_bytes is None or read > self.read_bytes):
            self.progress += (read - (self.read_bytes or 0)) // PAGE
            self.read_bytes = read
        return alive, children

    def _sample_process(self, process: ProcessId, faults: int) -> None:
        pid = process.pid
        here = self._names_of(pid)
        self._note_open_files(pid, here)
        self._offsets.sample(process, here)
        if self._faults.get(process) == faults:
            return
        self._faults[process] = faults
        for mapping, flags in procfs.touched_pages(pid):
            if not (path := here(mapping.path)):
                continue
            if path != mapping.path:
                mapping = attrs.evolve(mapping, path=path)
            if mapping not in self._touched:
                if self._mapped_pages > _MAX_MAPPED_PAGES:
                    continue
                self._mapped_pages += mapping.pages + 128  # and the entry itself
            old = self._touched.get(mapping, 0)
            new = self._touched[mapping] = old | int.from_bytes(flags, "little")
            if new != old:
                self.progress += new.bit_count() - old.bit_count()

    def catch_reads(self, processes: Iterable[ProcessId], secs: float, sleep_ratio: float) -> None:
        """For some seconds, note the open files of each process that has just read from storage.

        Most files are open too briefly for ``sample``. But a process that waits for the disk holds
        the file open meanwhile, so this finds those that cost the launch most, without privilege.
        It sleeps ``sleep_ratio`` times as long as it works.
        """
        end = time.monotonic() + secs
        watched: dict[int, _Names] = {}
        for process in processes:
            with suppress(OSError):
                watched[process.pid] = self._names_of(process.pid)
        read: dict[int, int] = {}
        while watched and time.monotonic() < end:
            began = time.thread_time()
            for pid, here in list(watched.items()):
                try:
                    if read.get(pid) != (now := procfs.read_bytes(pid)):
                        read[pid] = now
                        self._note_open_files(pid, here)
                except OSError:
                    del watched[pid]
            time.sleep(sleep_ratio * (time.thread_time() - began))

    def _names_of(self, pid: int) -> _Names:
        """Return a function that maps paths from the process's mount namespace to ours."""
        if procfs.mount_namespace(pid) == self._own_namespace:
            return str
        return self._translation(procfs.mountinfo(pid))

    def _note_open_files(self, pid: int, here: _Names) -> None:
        for _, name in procfs.open_files(pid):
            if (path := here(name)) and len(self._opened) < MAX_FILES:
                self._opened.add(path)

    def observe(self, launch: LaunchObservation, opened: Iterable[str]) -> LaunchObservation:
        """Fill in the files. ``opened`` are further paths that the launch is known to have used."""
        pages: defaultdict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)
        for mapping, flags in self._touched.items():
            pages[mapping.path, mapping.inode] += from_flags(
                flags.to_bytes(mapping.pages, "little"), mapping.offset, PAGE
            )
        paths = dict.fromkeys([*(path for path, _ in pages), *self._opened, *opened])
        files, cached, copied, estimator = [], [], [], ResidencyEstimator()
        for path in list(paths)[:MAX_FILES]:
            with suppress(OSError), self._open(path) as (fd, status):
                size = status.st_size
                touched = within(pages.get((path, status.st_ino), ()), size)
                was_written = status.st_mtime_ns > launch.started_ms * 1_000_000
                if was_written and not touched and size > _SETTINGS_FILE_BYTES:
                    continue  # its pages are cached because they are the app's output
                if (resident := cached_ranges(fd, size)) is None:
                    resident = estimator.guess(fd, size, touched)
                file = FileRanges(
                    path=path,
                    size=size,
                    mtime_ns=status.st_mtime_ns,
                    inode=status.st_ino,
                    elusive=not (touched or is_personal(path.rpartition("/")[0])),
                    ranges=touched,
                )
                files.append(file)
                cached.append(attrs.evolve(file, ranges=resident))
                if read := within(self._offsets.ranges.get(path, ()), size):
                    copied.append(attrs.evolve(file, ranges=read))
        return attrs.evolve(
            launch,
            files=tuple(files),
            cached=tuple(cached),
            copied=tuple(copied),
            read_bytes=self.read_bytes,
        )

    @contextmanager
    def _open(self, path: str) -> Iterator[tuple[int, os.stat_result]]:
        """Open a regular file on a local disk without following links, or raise ``OSError``."""
        mount = self._path_filter.mounts.holder(path)
        if not self._path_filter.allows(path) or (mount and not mount.is_disk):
            raise PermissionError
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            fd_path = f"/proc/self/fd/{handle}"
            if os.readlink(fd_path) != path:  # noqa: PTH115
                raise PermissionError
            status = os.fstat(handle)
            if not (stat.S_ISREG(status.st_mode) and status.st_size):
                raise PermissionError
            fd = os.open(fd_path, os.O_RDONLY | os.O_NONBLOCK)
        finally:
            os.close(handle)
        try:
            yield fd, status
        finally:
            os.close(fd)
