"""How far a starting app has come, by the counters and the files of its processes."""

import os
from contextlib import suppress
from pathlib import Path

import attrs

from dipecs_action.linux.page_cache import PAGE
from dipecs_action.linux.process import read_file, status_field
from dipecs_spec.host.processes import AppProcess, ProcessId, parse_stat
from dipecs_spec.protocols.catalog import Resolver

_LIBC_BYTES = 2 << 20  # every process maps about this much, so it shows nothing
_FAULT_BYTES = 128 << 10  # what the kernel reads around a major fault, by default


@attrs.frozen
class Progress:
    """What a launch has mapped, has copied with read(), and has had to fetch from storage."""

    mapped_bytes: int = 0
    copied_bytes: int = 0
    stored_bytes: int = 0
    major_faults: int = 0
    has_ended: bool = False
    has_older_instance: bool = False

    @property
    def cached_copy_bytes(self) -> int:
        """What it copied from the cache. What it copies from storage was not read ahead."""
        return max(0, self.copied_bytes - self.stored_bytes)

    @property
    def used_bytes(self) -> int:
        """About how many bytes of files it has used, whichever they are."""
        mapped = max(self.mapped_bytes - _LIBC_BYTES, self.major_faults * _FAULT_BYTES)
        return mapped + self.cached_copy_bytes


class LaunchProgress:
    """Follows the processes of an app that started with ``root`` or after it."""

    def __init__(self, resolver: Resolver, root: AppProcess) -> None:
        self.latest = Progress()
        #: The files that it was seen to map or open, by base name, which a sandbox leaves as it is.
        self.file_names: set[str] = set()
        self._resolver = resolver
        self._root = root
        #: The highest counts of each process: mapped, copied and stored bytes, and major faults.
        self._counts: dict[ProcessId, tuple[int, ...]] = {}

    def measure(self) -> Progress:
        processes = self._resolver.running().get(self._root.app, ())
        own = [each.id for each in processes if each.id.start_ticks >= self._root.id.start_ticks]
        for process in own:
            with suppress(OSError):  # it has ended
                counts = _counts(process.pid)
                self._counts[process] = tuple(map(max, counts, self._counts.get(process, counts)))
        seen = self._counts.values()
        self.latest = Progress(
            # Helpers mostly map the files that the largest process does.
            mapped_bytes=max((each[0] for each in seen), default=0),
            copied_bytes=sum(each[1] for each in seen),
            stored_bytes=sum(each[2] for each in seen),
            major_faults=sum(each[3] for each in seen),
            has_ended=not own,
            has_older_instance=len(own) < len(processes),
        )
        return self.latest

    def scan_files(self) -> None:
        """Add to ``file_names``. Reading a process's maps can block."""
        for process in list(self._counts):
            with suppress(OSError):  # it has ended
                maps = os.fsdecode(Path(f"/proc/{process.pid}/maps").read_bytes())
                self.file_names.update(line.rpartition("/")[2] for line in maps.splitlines())
                for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
                    with suppress(OSError):
                        self.file_names.add(descriptor.readlink().name)

    def is_asleep(self) -> bool:
        """Whether none of its threads runs or waits for the disk."""
        for process in self._counts:
            with suppress(OSError):  # it has ended
                for thread in Path(f"/proc/{process.pid}/task").iterdir():
                    if (thread / "stat").read_bytes().rpartition(b") ")[2].startswith((b"R", b"D")):
                        return False
        return True


def _counts(pid: int) -> tuple[int, ...]:
    mapped = int(read_file(f"/proc/{pid}/statm").split()[2]) * PAGE
    faults = parse_stat(read_file(f"/proc/{pid}/stat")).major_faults
    try:
        io = b"\n" + read_file(f"/proc/{pid}/io")
    except (PermissionError, FileNotFoundError):  # it is not dumpable, or the kernel keeps no count
        return mapped, 0, 0, faults
    copied, stored = (int(status_field(io, name)[0]) for name in (b"rchar", b"read_bytes"))
    return mapped, copied, stored, faults
