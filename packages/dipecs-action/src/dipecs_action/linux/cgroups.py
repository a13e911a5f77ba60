"""The v2 cgroups that hold one app and nothing else, and the memory limits over a process."""

import errno
import functools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import attrs

from dipecs_action.linux.process import (
    ProcessForbidden,
    ProcessHandle,
    open_processes,
    opened,
    read_file,
    write_file,
)
from dipecs_spec.host.leases import LowChange
from dipecs_spec.host.processes import AppProcess

_ROOT = Path("/sys/fs/cgroup")


@functools.cache
def _has_memory_controller() -> bool:
    with suppress(OSError):
        return "memory" in (_ROOT / "cgroup.controllers").read_text().split()
    return False


@attrs.frozen
class Cgroup:
    """A v2 cgroup. Calls raise ``OSError`` once it is gone, even if its name is reused."""

    path: str = attrs.field(repr=False)
    inode: int
    members: frozenset[int] = frozenset()

    @contextmanager
    def _folder(self) -> Iterator[int]:
        with opened(self.path, os.O_RDONLY | os.O_DIRECTORY) as folder:
            if os.fstat(folder).st_ino != self.inode:
                raise FileNotFoundError(errno.ENOENT, "the cgroup was replaced")
            yield folder

    def read(self, name: str) -> str:
        with self._folder() as folder:
            return read_file(name, folder).decode().strip()

    def write(self, name: str, value: str) -> None:
        with self._folder() as folder:
            write_file(name, folder, value)

    def check(self) -> None:
        """Raise ``ProcessForbidden`` if it holds another app's process, or a child cgroup.

        A process of another PID namespace is listed as 0.
        """
        is_leaf = "nr_descendants 0" in self.read("cgroup.stat").splitlines()
        if not is_leaf or not self.members >= set(map(int, self.read("cgroup.procs").split())):
            raise ProcessForbidden

    def is_writable_by(self, uid: int, name: str) -> bool:
        """Whether the user could write this control file with their own rights."""
        with suppress(OSError), self._folder() as folder:
            return uid in (0, os.stat(name, dir_fd=folder).st_uid)
        return False

    def has_protected_ancestor(self) -> bool:
        """Whether its topmost ancestor is protected, as global reclaim requires."""
        top = _ROOT / Path(self.path).relative_to(_ROOT).parts[0]
        with suppress(OSError):
            return any((top / name).read_text() != "0\n" for name in ("memory.low", "memory.min"))
        return False

    def anonymous_bytes(self) -> int:
        """Its anonymous memory, including unmapped swap cache, which RSS leaves out."""
        sizes = re.findall(r"^(?:in)?active_anon (\d+)", self.read("memory.stat"), re.MULTILINE)
        return sum(map(int, sizes))

    def reclaim(self, size: int) -> int:
        """Write ``memory.reclaim``, and return how far ``memory.current`` fell."""
        self.check()
        before = int(self.read("memory.current"))
        with suppress(BlockingIOError):  # it found less than was asked
            self.write("memory.reclaim", str(size))
        return max(0, before - int(self.read("memory.current")))


def own_cgroups(processes: Sequence[AppProcess], uid: int, control_file: str) -> list[Cgroup]:
    """The app's own cgroups in which we may write the file ``control_file``."""
    if not _has_memory_controller():
        return []
    members: dict[bytes, set[int]] = {}
    for process in open_processes(processes, uid):
        with suppress(OSError):
            if name := re.search(rb"^0::/(?!\.\.)(.+)$", process.read("cgroup"), re.MULTILINE):
                members.setdefault(name[1], set()).add(process.pid)
    found = []
    for relative, pids in members.items():
        path = _ROOT / os.fsdecode(relative)
        with suppress(OSError):
            cgroup = Cgroup(str(path), path.stat().st_ino, frozenset(pids))
            cgroup.check()
            if os.access(path / control_file, os.W_OK, effective_ids=True):
                found.append(cgroup)
    return found


def memory_cgroup(process: ProcessHandle) -> PurePosixPath | None:
    """The folder of the cgroup that accounts for the process's memory, in v2 or v1."""
    is_v2 = _has_memory_controller()
    line = rb"^0::/(.*)$" if is_v2 else rb"^\d+:memory:/(.*)$"
    name = re.search(line, process.read("cgroup"), re.MULTILINE)
    return PurePosixPath(_ROOT, "" if is_v2 else "memory", os.fsdecode(name[1])) if name else None


def memory_limits(process: ProcessHandle) -> dict[PurePosixPath, int]:
    """The limit in bytes of each cgroup above the process that has one."""
    control_file = "memory.max" if _has_memory_controller() else "memory.limit_in_bytes"
    limits = {}
    if own := memory_cgroup(process):
        for cgroup in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits[cgroup] = int(read_file(str(cgroup / control_file)))
    return limits


def oomd_is_running() -> bool:
    return (_ROOT / "system.slice/systemd-oomd.service").exists()


def plan_low(change: LowChange | None, cgroup: Cgroup, size: int) -> LowChange:
    """The change that protects ``size`` bytes, but never fewer than were protected before."""
    now = cgroup.read("memory.low")
    change = change or LowChange(cgroup=cgroup.path, inode=cgroup.inode, old=now, new=now)
    if change.overridden or change.new != now:
        return attrs.evolve(change, new=now, overridden=True)
    if change.old == "max" or int(change.old) >= size:
        return attrs.evolve(change, new=change.old)
    written = tuple(dict.fromkeys((*change.written, str(size))))
    return attrs.evolve(change, new=str(size), written=written)


def restore_low(change: LowChange) -> bool:
    """Write the old ``memory.low`` back. Returns False if the kernel refused."""
    cgroup = Cgroup(change.cgroup, change.inode)
    try:
        if not change.overridden and cgroup.read("memory.low") in change.written:
            cgroup.write("memory.low", change.old)
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENODEV)
    return True
