"""Scan the processes, and report only what changed since the last scan."""

import enum
import errno
import os
import re
import resource
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import attrs

from dipecs_collector._native import ffi, lib
from dipecs_collector.linux import bpf
from dipecs_collector.linux.errors import is_out_of_resources
from dipecs_spec.protocols.sources import Unavailable
from dipecs_spec.vocabulary import ProcState


class Change(enum.Enum):
    APPEARED = lib.DP_APPEARED
    CHANGED = lib.DP_CHANGED
    EXITED = lib.DP_EXITED


class ScanMethod(enum.StrEnum):
    PROC = "/proc"
    TASK_ITERATOR = "BPF task iterator"


@attrs.frozen(kw_only=True)
class ProcessChange:
    """A process as it is now; for an exit, as it was last seen. ``uid`` is the real uid."""

    kind: Change
    pid: int
    start_ticks: int
    ppid: int
    uid: int
    name: str = attrs.field(repr=False)
    state: ProcState
    rss_kb: int
    cpu_ms: int
    threads: int
    is_kernel_thread: bool


_KINDS = tuple(Change)
_STATES = {
    ord("R"): ProcState.RUNNING,
    ord("S"): ProcState.SLEEPING,
    ord("D"): ProcState.SLEEPING,
    ord("I"): ProcState.SLEEPING,
    ord("Z"): ProcState.ZOMBIE,
}


def _convert(process: Any) -> ProcessChange:
    return ProcessChange(
        kind=_KINDS[process.change],
        pid=process.pid,
        start_ticks=process.start_ticks,
        ppid=process.ppid,
        uid=process.uid,
        # The kernel cuts a name at 15 bytes, even within a character.
        name=ffi.string(process.name).decode(errors="replace"),
        state=_STATES.get(process.state, ProcState.UNKNOWN),
        rss_kb=process.rss_kb,
        cpu_ms=process.cpu_ms,
        threads=process.threads,
        is_kernel_thread=bool(process.is_kernel_thread),
    )


def _is_live(proc_root: Path) -> bool:
    """Whether this is a procfs, and its pids are the ones that our system calls take."""
    try:
        status = (proc_root / "self/status").read_bytes()
        is_procfs = (proc_root / "self/status").stat().st_size == 0  # and yet it has text
    except OSError:
        return False
    # NSpid lists a pid for each namespace from that of the procfs down to ours.
    pids = re.findall(rb"^(?:NSpid|Pid):\t(.*)", status, re.MULTILINE)
    return is_procfs and set(pids) == {b"%d" % os.getpid()}


def _check(result: int) -> int:
    if result < 0:
        raise OSError(-result, f"cannot read the processes: {os.strerror(-result)}")
    return result


@contextmanager
def _scanner(root: int, is_live: bool) -> Iterator[Any]:
    # It may keep a quarter of the descriptors. They are numbered from 1024 up where the limit
    # allows, because select(), which Xlib uses, takes only lower ones.
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    scanner = lib.dp_scanner_new(root, is_live, limit // 4, min(limit - limit // 4, 1024))
    if not scanner:
        _check(-ffi.errno)
    try:
        yield scanner
    finally:
        lib.dp_scanner_free(scanner)


def _scan_tasks(scanner: Any, link: int) -> int:
    records: int = lib.dp_bpf_iterate(link)
    if records < 0:
        return records
    try:
        return int(lib.dp_scan_tasks(scanner, records))
    finally:
        os.close(records)


@contextmanager
def _task_iterator(root: int, is_live: bool) -> Iterator[int]:
    """Attach the BPF task iterator, check that it agrees with /proc, and yield its link."""
    if not is_live:
        raise Unavailable(
            "the process folder is not the procfs of this PID namespace",
            "mount /proc anew inside the namespace",
        )
    with bpf.attached("tasks") as [link]:
        me = ffi.new("struct dp_process *")
        _check(lib.dp_read_process(root, os.getpid(), me))
        with _scanner(root, is_live) as scanner:
            count = _scan_tasks(scanner, link)
            if count < 0:
                raise bpf.explain(-count)
            if not any(
                task.pid == me.pid and (task.start_ticks, task.uid) == (me.start_ticks, me.uid)
                for task in lib.dp_changes(scanner)[0:count]
            ):
                raise Unavailable("the task iterator disagrees with /proc, as in a time namespace")
        yield link


class ProcReader:
    """Scans and diffs in C, without the GIL. Any thread may call it.

    It uses the BPF task iterator where that works, unless ``use_bpf`` is false, and else
    ``stepped_down`` says why not. ``proc_root`` may also be a copy of ``/proc``.
    """

    def __init__(
        self, proc_root: str | os.PathLike[str] = "/proc", *, use_bpf: bool = True
    ) -> None:
        self.stepped_down: Unavailable | None = None
        self._scanning = threading.Lock()
        self._iterator: int | None = None
        self._is_live = _is_live(Path(proc_root))
        with ExitStack() as stack:
            self._root = os.open(proc_root, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, self._root)
            if use_bpf:
                try:
                    self._iterator = stack.enter_context(_task_iterator(self._root, self._is_live))
                except Unavailable as why:
                    self.stepped_down = why.with_traceback(None)
            self._scanner = stack.enter_context(_scanner(self._root, self._is_live))
            self._close = weakref.finalize(self, stack.pop_all().close)
            self._close.atexit = False  # another thread may be in the middle of a scan then

    @property
    def method(self) -> ScanMethod:
        return ScanMethod.PROC if self._iterator is None else ScanMethod.TASK_ITERATOR

    @property
    def is_partial(self) -> bool:
        """Whether /proc hides other users' processes, as it does when mounted with hidepid."""
        return self._is_live and self.read(1) is None

    def scan(self) -> list[ProcessChange]:
        """The changes since the last scan, by pid. A reused pid exits, then appears."""
        with self._scanning:
            self._check_open()
            if self._iterator is not None:
                count = _scan_tasks(self._scanner, self._iterator)
                if is_out_of_resources(-count):
                    _check(count)
                if count < 0:
                    self._iterator, self.stepped_down = None, bpf.explain(-count)
            if self._iterator is None:
                count = _check(lib.dp_scan_proc(self._scanner))
            changes = lib.dp_changes(self._scanner)
            return [_convert(changes[index]) for index in range(count)]

    def read(self, pid: int) -> ProcessChange | None:
        """One process as ``APPEARED``, or None if it is gone. The next scan is unaffected."""
        self._check_open()
        process = ffi.new("struct dp_process *")
        result = lib.dp_read_process(self._root, pid, process) if 0 < pid < 2**31 else -errno.ESRCH
        if result == -errno.ESRCH:
            return None
        _check(result)
        return _convert(process)

    def close(self) -> None:
        with self._scanning:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if not self._close.alive:
            raise ValueError("this ProcReader is closed")
