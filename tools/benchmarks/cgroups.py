"""Control groups of a benchmark's own, to count CPU time and to limit memory."""

import os
import re
import signal
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import attrs

from dipecs_spec.host.mounts import MountTable


def figure(path: Path, label: str = "") -> int:
    return int(re.findall(rf"{label}(\d+)", path.read_text())[0])


@attrs.frozen
class Group:
    path: Path

    @property
    def join(self) -> list[str]:
        """Runs the command that follows inside the group."""
        return ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', str(self.path)]

    def pids(self) -> set[int]:
        return set(map(int, (self.path / "cgroup.procs").read_text().split()))

    def cpu_secs(self) -> float:
        """In user space and in the kernel, with the processes that have ended."""
        return figure(self.path / "cpu.stat", "usage_usec ") / 1e6

    def queued_secs(self) -> float:
        """How long some of its tasks waited for a processor while none of them ran."""
        return figure(self.path / "cpu.pressure", "full .*total=") / 1e6

    def empty(self, spared: Collection[int] = ()) -> None:
        while pids := self.pids().difference(spared):
            for pid in sorted(pids):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)


@contextmanager
def _group(parent: Path) -> Iterator[Group]:
    group = Group(Path(mkdtemp(prefix="dipecs-benchmark-", dir=parent)))
    group.path.chmod(0o755)
    try:
        yield group
    finally:
        group.empty()
        group.path.rmdir()


@contextmanager
def unified_group() -> Iterator[Group]:
    mounts = MountTable(Path("/proc/self/mountinfo").read_bytes())
    with _group(next(Path(mount.point) for mount in mounts if mount.kind == "cgroup2")) as group:
        yield group


@contextmanager
def memory_group(limit_mb: int) -> Iterator[Group]:
    own = re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text())
    if not own:
        sys.exit("this benchmark needs the memory controller of cgroup v1")
    with _group(Path("/sys/fs/cgroup/memory", own[1])) as group:
        (group.path / "memory.limit_in_bytes").write_text(str(limit_mb << 20))
        yield group
