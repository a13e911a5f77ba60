"""A cgroup of the benchmark's own, which measures I/O wait and can read like a hard disk."""

import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import attrs

from dipecs_spec.host.mounts import MountTable

BYTES_PER_SEC = 100_000_000
READS_PER_SEC = 150


@attrs.frozen
class Group:
    """``unified`` is in cgroup v2. ``blkio`` is its twin where v1 holds the I/O controller."""

    unified: Path
    blkio: Path | None
    disk: str

    @property
    def join(self) -> list[str]:
        """Runs the command that follows inside the group."""
        joins = (
            f"echo $$ > {path}/cgroup.procs && " for path in (self.unified, self.blkio) if path
        )
        return ["sh", "-c", "".join(joins) + 'exec "$@"', "sh"]

    def wait_secs(self) -> float:
        """How long any of its tasks has waited for I/O so far."""
        pressure = (self.unified / "io.pressure").read_text()
        return int(re.findall(r"total=(\d+)", pressure)[0]) / 1e6

    def read_bytes(self) -> int:
        if self.blkio:
            stats = (self.blkio / "blkio.throttle.io_service_bytes").read_text()
        else:
            stats = (self.unified / "io.stat").read_text()
        counts = re.findall(rf"^{self.disk} (?:Read |rbytes=)(\d+)", stats, re.MULTILINE)
        return sum(map(int, counts))

    def throttle(self, bytes_per_sec: int, reads_per_sec: int) -> None:
        if self.blkio:
            for limit, value in (("bps", bytes_per_sec), ("iops", reads_per_sec)):
                setting = self.blkio / f"blkio.throttle.read_{limit}_device"
                setting.write_text(f"{self.disk} {value}")
        else:
            limits = f"{self.disk} rbps={bytes_per_sec} riops={reads_per_sec}"
            (self.unified / "io.max").write_text(limits)

    def empty(self) -> None:
        """End what the commands left behind, which would keep their files mapped."""
        while pids := (self.unified / "cgroup.procs").read_text().split():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            time.sleep(0.02)


@contextmanager
def io_group(name: str, folder: Path, *, slow: bool) -> Iterator[Group]:
    """A new group. It counts reads from the disk of ``folder``, and with ``slow`` limits them."""
    device = folder.stat().st_dev
    disk = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    disk = disk.parent if (disk / "partition").exists() else disk
    number = (disk / "dev").read_text().strip()
    mounts = MountTable(Path("/proc/self/mountinfo").read_bytes())
    unified = next(Path(mount.point) for mount in mounts if mount.kind == "cgroup2")
    blkio = Path("/sys/fs/cgroup/blkio")
    name = f"dipecs-{name}-{os.getpid()}"
    group = Group(unified / name, blkio / name if blkio.is_dir() else None, number)
    with ExitStack() as stack:
        for path in filter(None, (group.unified, group.blkio)):
            path.mkdir()
            stack.callback(path.rmdir)
        stack.callback(group.empty)
        # cgroup v1 counts only where there is a limit.
        group.throttle(*((BYTES_PER_SEC, READS_PER_SEC) if slow else (2**40, 2**30)))
        yield group
