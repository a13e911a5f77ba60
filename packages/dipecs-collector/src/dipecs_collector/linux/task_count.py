"""Detect process starts and exits cheaply, from the task count and last pid in /proc/loadavg."""

import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

POLL_SECS = 1.0


class Tasks(NamedTuple):
    total: int
    newest_pid: int

    def pids_since(self, old: "Tasks") -> range | None:
        """Return the pids allocated since ``old``, or None if no task started or ended."""
        return None if self == old else range(old.newest_pid, self.newest_pid + 1)


def read_tasks(proc_root: Path) -> Tasks:
    with (proc_root / "loadavg").open("rb", buffering=0) as file:
        return _read(file.fileno())


def await_change(
    proc_root: Path, old: Tasks, until: float, stop: threading.Event
) -> tuple[Tasks, Tasks]:
    """Block until a task has started and still runs, or an older one has ended.

    Returns the last two readings. Polling in a thread costs far less than waking trio.
    """
    seen = old
    with (proc_root / "loadavg").open("rb", buffering=0) as file:
        while True:
            is_stopped = stop.wait(POLL_SECS)
            tasks = _read(file.fileno())
            new = range(seen.newest_pid + 1, tasks.newest_pid + 1)
            has_wrapped = tasks.newest_pid < seen.newest_pid
            has_changed = tasks.total != old.total or has_wrapped or any(map(_exists, new))
            if has_changed or is_stopped or time.monotonic() >= until:
                return seen, tasks
            seen = tasks


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _read(loadavg: int) -> Tasks:
    return Tasks(*map(int, os.pread(loadavg, 128, 0).partition(b"/")[2].split()))
