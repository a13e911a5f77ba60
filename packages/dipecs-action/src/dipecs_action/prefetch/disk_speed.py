"""How long a disk takes to read: a guess from sysfs, corrected by each warm-up."""

import threading
import time
from contextlib import suppress
from pathlib import Path

import attrs

from dipecs_spec.host.mounts import Mount

# A launch reads on demand, a readahead window at a time, and each read is a seek.
_BYTES_PER_FAULT = 512 << 10
# Below this, a load's time says more about the CPU than about the disk.
_MIN_MEASURED_BYTES = 4 << 20


@attrs.frozen
class DiskSpeed:
    secs_per_byte: float
    secs_per_seek: float
    is_measured: bool = False

    @property
    def rotates(self) -> bool:
        return self.secs_per_seek >= 1.5e-3

    def launch_secs(self, length: int) -> float:
        """How long a launch would wait for one missing range."""
        return length * self.secs_per_byte + (1 + length // _BYTES_PER_FAULT) * self.secs_per_seek

    def after(self, read_bytes: int, seeks: int, secs: float) -> "DiskSpeed":
        """Correct the estimate by a measured load, splitting the error between both costs."""
        if read_bytes < _MIN_MEASURED_BYTES or secs <= 0:
            return self
        transfer, seeking = read_bytes * self.secs_per_byte, seeks * self.secs_per_seek
        error = secs / (transfer + seeking)
        share = transfer / (transfer + seeking)
        # The guess may be far off in both: virtual disks claim to rotate, whatever they are.
        weights = (share / 2, (1 - share) / 2) if self.is_measured else (1, 1)
        return DiskSpeed(
            self.secs_per_byte * error ** weights[0],
            self.secs_per_seek * error ** weights[1],
            is_measured=True,
        )


HARD_DISK = DiskSpeed(1 / 100e6, 8e-3)
MEMORY_CARD = DiskSpeed(1 / 80e6, 1e-3)
SATA_SSD = DiskSpeed(1 / 450e6, 2e-4)
NVME = DiskSpeed(1 / 1500e6, 1e-4)


def whole_disk(mount: Mount, sysfs: Path) -> Path:
    """The sysfs directory of the whole disk under a mount."""
    device = sysfs / "dev/block" / mount.device
    if not device.exists() and mount.source.startswith("/dev/"):  # btrfs makes up its numbers
        device = sysfs / "class/block" / Path(mount.source).resolve().name
    device = device.resolve()
    while lower := next(device.glob("slaves/*"), None):  # under encryption, LVM or RAID
        device = lower.resolve()
    return device.parent if (device / "partition").exists() else device


def guess_speed(mount: Mount | None, sysfs: Path = Path("/sys")) -> DiskSpeed:
    if mount is None:
        return SATA_SSD
    device = whole_disk(mount, sysfs)
    try:
        if (device / "queue/rotational").read_text().strip() == "1":
            return HARD_DISK
    except OSError:
        return SATA_SSD
    if device.name.startswith("mmcblk"):
        return MEMORY_CARD
    return NVME if device.name.startswith("nvme") else SATA_SSD


class DiskTimer:
    """Times the calling thread's reads, less what it waited for other work. It errs low."""

    def __init__(self, mount: Mount | None, sysfs: Path = Path("/sys")) -> None:
        self._stat = mount and whole_disk(mount, sysfs) / "stat"
        self._speed = guess_speed(mount, sysfs)
        self._began = blocked_secs(), self._moved_bytes()

    def secs(self, read_bytes: int) -> float:
        blocked, moved = blocked_secs() - self._began[0], self._moved_bytes() - self._began[1]
        own_share = read_bytes / max(moved, read_bytes, 1)
        # At idle priority a few small reads by others can hold ours up for long. So no more counts
        # than this kind of disk needs to read as much in one run.
        return max(0, min(blocked * own_share, read_bytes * self._speed.secs_per_byte))

    def _moved_bytes(self) -> int:
        with suppress(OSError):
            if self._stat:
                fields = self._stat.read_bytes().split()
                return 512 * (int(fields[2]) + int(fields[6]))  # sectors read and written
        return 0


def blocked_secs() -> float:
    """A clock that advances only while this thread is blocked: not running or runnable."""
    queued_ns = 0
    with suppress(OSError):
        queued_ns = int(Path("/proc/thread-self/schedstat").read_bytes().split()[1])
    return time.monotonic() - time.thread_time() - queued_ns / 1e9


class Disks:
    """Keeps a speed estimate for each disk."""

    def __init__(self) -> None:
        self._speeds: dict[str, DiskSpeed] = {}
        self._heads: dict[Path | None, threading.Lock] = {}

    def head(self, mount: Mount | None) -> threading.Lock:
        """Held for a sweep, as two at once would make a rotating disk seek between them."""
        device = whole_disk(mount, Path("/sys")) if mount else None
        return self._heads.setdefault(device, threading.Lock())

    def speed(self, mount: Mount | None) -> DiskSpeed:
        source = mount.source if mount else ""
        if source not in self._speeds:
            self._speeds[source] = guess_speed(mount)
        return self._speeds[source]

    def measured(self, mount: Mount | None, read_bytes: int, seeks: int, secs: float) -> None:
        speed = self.speed(mount).after(read_bytes, seeks, secs)
        self._speeds[mount.source if mount else ""] = speed
