"""Every process at first, then only what changed."""

import enum
import errno
import os
import resource
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import attrs

from dipecs_collector._native import ffi, lib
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
        name=bytes.decode(ffi.string(process.name), errors="replace"),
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
        is_procfs = (proc_root / "self/ns/pid").samefile("/proc/self/ns/pid")
    except OSError:
        return False
    return is_procfs and f"\nNSpid:\t{os.getpid()}\n".encode() in status


class ProcReader:
    """Scans and diffs in C, without the GIL. It may be called from any thread."""

    def __init__(self, proc_root: str | os.PathLike[str] = "/proc") -> None:
        self._lock = threading.Lock()
        with ExitStack() as stack:
            self._root = os.open(proc_root, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, self._root)
            limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            self._scanner = lib.dp_scanner_new(
                self._root, _is_live(Path(proc_root)), limit // 4, min(limit - limit // 4, 1024)
            )
            stack.callback(lib.dp_scanner_free, self._scanner)
            self._resources = stack.pop_all()

    @property
    def method(self) -> ScanMethod:
        return ScanMethod.PROC

    def scan(self) -> list[ProcessChange]:
        with self._lock:
            count = lib.dp_scan_proc(self._scanner)
            if count < 0:
                raise OSError(-count, os.strerror(-count))
            changes = lib.dp_changes(self._scanner)
            return [_convert(changes[index]) for index in range(count)]

    def read(self, pid: int) -> ProcessChange | None:
        process = ffi.new("struct dp_process *")
        error = -lib.dp_read_process(self._root, pid, process)
        if error == errno.ESRCH:
            return None
        if error:
            raise OSError(error, os.strerror(error))
        return _convert(process)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
