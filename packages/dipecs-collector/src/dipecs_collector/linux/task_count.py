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


def await_change(proc_root: Path, old: Tasks, until: float, stop: threading.Event) -> Tasks:
    """Block until the counts change. Polling in a thread costs far less than waking trio."""
    with (proc_root / "loadavg").open("rb", buffering=0) as file:
        while True:
            is_stopped = stop.wait(POLL_SECS)
            tasks = _read(file.fileno())
            if tasks != old or is_stopped or time.monotonic() >= until:
                return tasks


def _read(loadavg: int) -> Tasks:
    return Tasks(*map(int, os.pread(loadavg, 128, 0).partition(b"/")[2].split()))
