"""What a live daemon holds and spends, read from outside."""

import time
from collections.abc import Callable
from pathlib import Path

import attrs
import psutil

MIB = 2**20


@attrs.frozen
class Holdings:
    rss_mib: float
    descriptors: int
    threads: int


def holdings(pid: int) -> Holdings:
    process = psutil.Process(pid)
    return Holdings(process.memory_info().rss / MIB, process.num_fds(), process.num_threads())


def peak_rss_mib(pid: int) -> float:
    """The kernel's high-water mark, which no sampling can miss."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def cpu_secs(pid: int) -> float:
    """The process's CPU clock, which is finer than the ticks of /proc."""
    return time.clock_gettime((~pid << 3) | 2)


def secs_until(condition: Callable[[], object], limit_secs: float = 40) -> float | None:
    """How long the condition took to hold, or None if it never did."""
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > limit_secs:
            return None
        time.sleep(0.05)
    return time.monotonic() - began
