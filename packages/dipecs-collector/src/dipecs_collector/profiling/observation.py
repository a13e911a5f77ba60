"""Turn what was found of a launch into an observation, by looking at the files. This blocks."""

import itertools
import os
import stat
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TypeAlias

import attrs

from dipecs_collector.linux.path_filter import PathFilter, is_personal
from dipecs_collector.profiling.lookups import few_entries, implied_probes, real_probes
from dipecs_collector.profiling.order import FirstUses
from dipecs_collector.profiling.residency import ResidencyEstimator, cached_ranges, seems_cached
from dipecs_spec.host.ranges import Ranges, intersect, merge, total, widen, within
from dipecs_spec.profiles import (
    MAX_PROFILE_FILES,
    AppLayout,
    FileRanges,
    LaunchObservation,
)

MAX_FILES = 2 * MAX_PROFILE_FILES

_SMALL_FILE_BYTES = 1 << 20
#: Other work than was traced uses the pages next to those that were.
_MARGIN_BYTES = 128 << 10
#: A file of this many ranges is an archive, and the kernel reads little around each.
_SCATTERED_RANGES = 16
_UNMAPPED_MARGIN_BYTES = 384 << 10
#: These may hold compressed data, which is what ``read_bytes`` then counts.
_COMPRESSING = frozenset({"bcachefs", "btrfs", "erofs", "f2fs", "squashfs", "ubifs", "zfs"})
_MAX_COMPRESSION = 32
_MAX_SEARCHED = 512

_Pairs: TypeAlias = list[tuple[int, int]]


@attrs.define(kw_only=True, repr=False)
class Findings:
    #: The files and folders that the launch had open or mapped.
    opened: dict[str, None]
    #: Those that some process, perhaps another program's, opened during the launch.
    overheard: Collection[str]
    #: The files and folders of the app's profile.
    known: Collection[str]
    #: Ranges from page tables, by path and inode, and from descriptors' offsets, by path.
    mapped: Mapping[tuple[str, int], _Pairs]
    copied: Mapping[str, Ranges]
    #: Files that were unmapped again, so that their last sample may be far from complete.
    unmapped: Collection[str]
    first_uses: FirstUses
    #: Some of its pread() calls, by path.
    preads: dict[str, _Pairs] = attrs.Factory(dict)
    #: All that the launch used of a file while it was traced.
    traced: dict[str, _Pairs] = attrs.Factory(dict)
    #: Files of which it may have used more.
    partly_traced: set[str] = attrs.Factory(set)
    listed: list[str] = attrs.Factory(list)
    #: None if the launch was not traced.
    probes: list[str] | None = None


def observe(
    launch: LaunchObservation, findings: Findings, path_filter: PathFilter
) -> LaunchObservation:
    inspector = _Inspector(launch, findings, path_filter)
    for path in itertools.islice(findings.opened, MAX_FILES):
        inspector.add(path, is_certain=True)
    for path in findings.overheard:
        inspector.add(path, is_certain=path in findings.known)
    if findings.probes is None and inspector.unexplained_bytes > _SMALL_FILE_BYTES:
        for path in _files_beside(launch.layout, inspector.unexplained_bytes // 4, path_filter):
            inspector.add(path, is_certain=False)

    files, probes, folders = inspector.files, findings.probes, findings.listed
    if probes is None:
        probes = [probe for path in files for probe in implied_probes(path)]
        folders = inspector.folders
        probes += (entry for folder in folders for entry in few_entries(folder))
    folders = list(dict.fromkeys(folders))
    real = real_probes([*probes, *folders], path_filter)
    # Reading a file or listing a folder looks up the folders above it anyway.
    covered = {*files, *folders}
    for path in (*covered, *real):
        while (path := path.rpartition("/")[0]) and path not in covered:
            covered.add(path)
    # Nor does it take another read to find that a listed folder lacks a name.
    listed = set(folders)
    covered.update(path for path in real if not real[path] and path.rpartition("/")[0] in listed)
    ranks = findings.first_uses.ranks(files)
    return attrs.evolve(
        launch,
        files=tuple(attrs.evolve(file, first_use=ranks[path]) for path, file in files.items()),
        cached=tuple(inspector.cached),
        copied=tuple(inspector.copied),
        compressed=tuple(inspector.compressed),
        folders=tuple(filter(real.get, folders)),
        probes=tuple(path for path in real if path not in covered),
    )


class _Inspector:
    """Finds each file's identity and its cached ranges."""

    def __init__(self, launch: LaunchObservation, findings: Findings, path_filter: PathFilter):
        self.files: dict[str, FileRanges] = {}
        self.cached: list[FileRanges] = []
        self.copied: list[FileRanges] = []
        self.compressed: list[str] = []
        self.folders: list[str] = []
        #: What the launch got from storage by read(), less what the files so far account for.
        self.unexplained_bytes = min(
            launch.copied_bytes or 0, _MAX_COMPRESSION * (launch.read_bytes or 0)
        )
        self._started_ns = launch.started_ms * 1_000_000
        self._findings = findings
        self._path_filter = path_filter
        self._estimator = ResidencyEstimator()
        self._tried: set[str] = set()

    def add(self, path: str, *, is_certain: bool) -> None:
        """A large file that is not certain to be the launch's must fit its unexplained reads."""
        mount = self._path_filter.mounts.holder(path)
        if (
            path in self._tried
            or not self._path_filter.allows(path)
            or (mount and not mount.is_disk)
        ):
            return
        self._tried.add(path)
        findings, kind = self._findings, mount.kind if mount else ""
        try:
            with _opened(path) as (fd, status):
                size = status.st_size
                mapped = findings.mapped.get((path, status.st_ino), ())
                touched = within([*mapped, *findings.traced.get(path, ())], size)
                if (
                    status.st_mtime_ns > self._started_ns
                    and not touched
                    and size > _SMALL_FILE_BYTES
                ):
                    return  # its pages are cached because they are the app's output
                is_doubtful = not is_certain and size > _SMALL_FILE_BYTES
                if (resident := cached_ranges(fd, size)) is None:
                    if is_doubtful and not seems_cached(fd, size):
                        return
                    caught = widen(tuple(findings.preads.get(path, ())), _MARGIN_BYTES, size)
                    if path in findings.unmapped:
                        caught += widen(touched, _UNMAPPED_MARGIN_BYTES, size)
                    resident = merge(caught + self._estimator.guess(fd, size, touched))
        except IsADirectoryError:
            self.folders.append(path)
            return
        except OSError:
            return
        # An overlay's pages belong to the file below it, and ZFS reads past the page cache.
        is_exact = path in findings.traced and kind not in ("overlay", "zfs")
        if is_exact and (mapped or path not in findings.partly_traced):
            if not touched:
                return
            near = widen(touched, _MARGIN_BYTES, size)
            resident = near if len(touched) >= _SCATTERED_RANGES else intersect(resident, near)
        if is_doubtful and not _SMALL_FILE_BYTES < total(resident) <= 2 * self.unexplained_bytes:
            return
        if not mapped:
            self.unexplained_bytes -= total(resident)
        file = self.files[path] = FileRanges(
            path=path,
            size=size,
            mtime_ns=status.st_mtime_ns,
            inode=status.st_ino,
            elusive=not (mapped or is_personal(path.rpartition("/")[0])),
            ranges=touched,
        )
        self.cached.append(attrs.evolve(file, ranges=resident))
        if read := within(findings.copied.get(path, ()), size):
            self.copied.append(attrs.evolve(file, ranges=read))
        if kind in _COMPRESSING:
            self.compressed.append(path)


@contextmanager
def _opened(path: str) -> Iterator[tuple[int, os.stat_result]]:
    """Open a regular file without following links, or raise ``OSError``."""
    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        fd_path = f"/proc/self/fd/{handle}"
        if os.readlink(fd_path) != path:  # noqa: PTH115
            raise PermissionError
        status = os.fstat(handle)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError
        if not (stat.S_ISREG(status.st_mode) and status.st_size):
            raise PermissionError
        fd = os.open(fd_path, os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(handle)
    try:
        yield fd, status
    finally:
        os.close(fd)


def _files_beside(layout: AppLayout, least_bytes: int, path_filter: PathFilter) -> Iterator[str]:
    """Search the app's install folder, for what a helper read before the first sample."""
    folders = (path.rpartition("/")[0].removesuffix("/bin") for path in layout.entry_points)
    shared = {"", "/usr", "/usr/local", "/tmp", *layout.homes, *layout.user_folders}
    ahead = deque(folder for folder in dict.fromkeys(folders) if folder not in shared)
    room = _MAX_SEARCHED
    while ahead and room:
        if not path_filter.allows(folder := ahead.popleft()):
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in itertools.islice(entries, room):
                room -= 1
                if entry.is_dir(follow_symlinks=False):
                    ahead.append(entry.path)
                elif entry.stat(follow_symlinks=False).st_size > max(
                    least_bytes, _SMALL_FILE_BYTES
                ):
                    yield entry.path
