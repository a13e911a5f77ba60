"""Collect the files and pages that one launch uses. The methods block."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress

import attrs

from dipecs_collector.linux import procfs
from dipecs_collector.linux.path_filter import PathFilter
from dipecs_collector.linux.procfs import PAGE, Mapping
from dipecs_collector.profiling.folder_watch import FolderWatch
from dipecs_collector.profiling.host_paths import HostPaths, Names
from dipecs_collector.profiling.observation import MAX_FILES, Findings, observe
from dipecs_collector.profiling.offsets import ReadOffsets
from dipecs_collector.profiling.order import FirstUses
from dipecs_collector.profiling.trace import CHUNK_BYTES, Kind, Trace, Tracer
from dipecs_spec.host.processes import ProcessId
from dipecs_spec.host.ranges import from_flags
from dipecs_spec.profiles import LaunchObservation, LaunchProfile

MAX_PROCESSES = 256

_MAX_MAPPED_PAGES = 2 << 20
#: Start times are known to a clock tick.
_TICK_SECS = 0.02


class Footprint(ExitStack):
    """Accumulates samples of a launch's page tables and open files while its processes run.

    After ``start_trace`` or ``start_watch`` it also hears of what is open too briefly for a
    sample, until it is closed. ``known`` is what the app's earlier launches used.
    """

    def __init__(self, path_filter: PathFilter, known: LaunchProfile | None = None) -> None:
        super().__init__()
        #: Grows whenever a sample finds that the launch has got further.
        self.progress = 0
        self.read_bytes: int | None = None
        self.trace: Trace | None = None
        self._watch: FolderWatch | None = None
        self._path_filter = path_filter
        self._known = known or LaunchProfile()
        self._known_paths = {*(file.path for file in self._known.files), *self._known.folders}
        self._host_paths = HostPaths(path_filter.mounts)
        self._pids: set[int] = set()
        self._left: set[int] = set()
        self._faults: dict[ProcessId, int] = {}
        self._mappings: dict[ProcessId, set[str]] = {}
        self._unmapped: set[str] = set()
        self._copied_bytes = 0
        self._opened: dict[str, None] = {}
        self._overheard: dict[str, None] = {}
        self._first_uses = FirstUses()
        self._preads: set[tuple[str, int, int]] = set()
        self._offsets = ReadOffsets()
        # One byte for each page, in one number, so that adding a sample is a single OR.
        self._touched: dict[Mapping, int] = {}
        self._mapped_pages = 0

    def start_trace(self, tracer: Tracer, uid: int) -> None:
        with suppress(OSError):
            self.trace = self.enter_context(tracer.trace(uid))

    def start_watch(self) -> None:
        with suppress(OSError):
            self._watch = watch = FolderWatch(self._path_filter, self._known_paths)
            self.callback(watch.close)
            folders = {*_folders(file.path for file in self._known.files), *self._known.folders}
            watch.add(sorted(folders))
            if self._known.launches <= 1:  # the first launch could only be sampled
                watch.takes_libraries = True
                watch.add_siblings(folders)

    def leave(self, pid: int) -> None:
        """Note that a process has become another app."""
        self._left.add(pid)
        self._pids.discard(pid)
        if self.trace:
            self.trace.remove(pid)

    def sample(self, processes: Iterable[ProcessId]) -> tuple[set[ProcessId], set[int]]:
        """Sample these processes, and return those still running and their children's pids."""
        alive, children, read, copied = set(), set(), None, 0
        for process in processes:
            with suppress(OSError):
                status = procfs.status(process.pid)
                if status.id != process or status.has_ended:
                    continue
                alive.add(process)
                if self.trace and process.pid not in self._pids:
                    self.trace.add(process.pid)
                self._pids.add(process.pid)
                children.update(procfs.children(process.pid))
                self._sample_process(process, status.minor_faults + status.major_faults)
                read = procfs.read_bytes(process.pid) + (read or 0)
                copied += procfs.copied_bytes(process.pid)
        self._copied_bytes = max(copied, self._copied_bytes)
        if read is not None and (self.read_bytes is None or read > self.read_bytes):
            self.progress += (read - (self.read_bytes or 0)) // PAGE
            self.read_bytes = read
        self._take_watched_opens()
        return alive, children

    def _sample_process(self, process: ProcessId, faults: int) -> None:
        pid, now = process.pid, time.monotonic()
        here = self._host_paths.of_process(pid)
        self._note_open_files(pid, here)
        self._offsets.sample(process, here)
        if self._faults.get(process) == faults:
            return
        self._faults[process] = faults
        present: set[str] = set()
        for mapping, flags in procfs.touched_pages(pid):
            if not (path := here(mapping.path)):
                continue
            if path != mapping.path:
                mapping = attrs.evolve(mapping, path=path)
            if mapping not in self._touched:
                if self._mapped_pages > _MAX_MAPPED_PAGES:
                    continue
                self._mapped_pages += mapping.pages + 128  # and the entry itself
                self._note_open(path, now)
            present.add(mapping.path)
            old = self._touched.get(mapping, 0)
            new = self._touched[mapping] = old | int.from_bytes(flags, "little")
            if new != old:
                self.progress += new.bit_count() - old.bit_count()
                added, page = (new ^ old).to_bytes(mapping.pages, "little"), 0
                while (page := added.find(1, page)) >= 0:
                    self._first_uses.note(path, offset := mapping.offset + page * PAGE, now)
                    page += (CHUNK_BYTES - offset % CHUNK_BYTES) // PAGE
        self._unmapped |= self._mappings.get(process, present) - present
        self._mappings[process] = present

    def catch_reads(self, processes: Iterable[ProcessId], secs: float, sleep_ratio: float) -> None:
        """For some seconds, note the open files of each process that has just read from storage.

        Most files are open too briefly for ``sample``. But a process that waits for the disk holds
        the file open meanwhile, so this finds those that cost the launch most, without privilege.
        It sleeps ``sleep_ratio`` times as long as it works.
        """
        end = time.monotonic() + secs
        watched: dict[int, Names] = {}
        for process in processes:
            with suppress(OSError):
                watched[process.pid] = self._host_paths.of_process(process.pid)
        read: dict[int, int] = {}
        while watched and time.monotonic() < end:
            began = time.thread_time()
            for pid, here in list(watched.items()):
                try:
                    if read.get(pid) != (now := procfs.read_bytes(pid)):
                        read[pid] = now
                        self._note_open_files(pid, here)
                        self._note_preads(pid, here)
                except OSError:
                    del watched[pid]
            time.sleep(sleep_ratio * (time.thread_time() - began))

    def _note_open_files(self, pid: int, here: Names) -> None:
        for _, name in procfs.open_files(pid):
            if path := here(name):
                self._note_open(path, time.monotonic())

    def _note_preads(self, pid: int, here: Names) -> None:
        with suppress(OSError):
            for name, offset, length in procfs.waiting_preads(pid):
                if (path := here(name)) and len(self._preads) < MAX_FILES:
                    self._preads.add((path, offset, length))
                    self._first_uses.note(path, offset, time.monotonic())

    def _note_open(self, path: str, now: float) -> None:
        if path not in self._opened and len(self._opened) < MAX_FILES:
            self._opened[path] = None
            self._first_uses.note(path, 0, now)
            if self._watch:
                self._watch.add([*_folders([path]), path])

    def _take_watched_opens(self) -> None:
        for path in self._watch.opened(self._pids) if self._watch else ():
            if path not in self._overheard and len(self._overheard) < MAX_FILES:
                self._overheard[path] = None
                self._first_uses.note(path, 0, time.monotonic())

    def observe(self, launch: LaunchObservation, opened: Iterable[str] = ()) -> LaunchObservation:
        """Fill in the files. ``opened`` are further paths that the launch is known to have used."""
        self._take_watched_opens()
        mapped: defaultdict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)
        for mapping, flags in self._touched.items():
            mapped[mapping.path, mapping.inode] += from_flags(
                flags.to_bytes(mapping.pages, "little"), mapping.offset, PAGE
            )
        findings = Findings(
            opened=dict.fromkeys(itertools.chain(opened, self._opened)),
            overheard=self._overheard,
            known=self._known_paths,
            mapped=mapped,
            unmapped=self._unmapped,
            copied=self._offsets.ranges,
            first_uses=self._first_uses,
        )
        for path, offset, length in self._preads:
            findings.preads.setdefault(path, []).append((offset, length))
        if self.trace:
            age = time.time() - launch.started_ms / 1000
            self._add_trace(findings, self.trace, since=time.monotonic() - age - _TICK_SECS)
        launch = attrs.evolve(
            launch,
            read_bytes=self.read_bytes,
            copied_bytes=self._copied_bytes,
            heard_opens=bool(self.trace or self._watch),
        )
        return observe(launch, findings, self._path_filter)

    def _add_trace(self, findings: Findings, trace: Trace, since: float) -> None:
        findings.probes = []
        early = trace.loaded_earlier(self._pids, since)
        for use in sorted((*early, *trace.uses()), key=lambda use: use.time):
            path = self._host_paths.of_use(use, findings.opened)
            if not (path and self._left.isdisjoint(use.lineage)):
                continue
            if use.kind is Kind.PROBE:
                findings.probes.append(path)
            elif use.kind is Kind.FOLDER:
                findings.listed.append(path)
            elif use.chunks is None:
                findings.opened[path] = None
                findings.partly_traced.add(path)
                self._first_uses.note(path, 0, use.time)
            else:
                findings.opened[path] = None
                ranges = findings.traced.setdefault(path, [])
                for when, more in use.chunks:
                    ranges += more
                    self._first_uses.note(path, more[0][0], when)


def _folders(paths: Iterable[str]) -> Collection[str]:
    return dict.fromkeys(map(os.path.dirname, paths))
