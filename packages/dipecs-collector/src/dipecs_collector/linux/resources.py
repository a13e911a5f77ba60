"""Read memory and pressure figures for the machine, or for one process's cgroup."""

import functools
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import attrs

from dipecs_collector.linux.regular_files import read_kernel_file
from dipecs_spec.host.memory import Resources
from dipecs_spec.host.mounts import Mount, MountTable

PROC = Path("/proc")


@attrs.frozen
class Stall:
    """The ``some`` line of a PSI file: the time in which at least one task was stalled."""

    average_pct: float
    total_us: int


@attrs.frozen
class _MemoryFiles:
    """The file and counter names that one cgroup version uses for memory."""

    limits: tuple[str, ...]
    usage: str
    cache: tuple[str, ...]


_V1 = _MemoryFiles(
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_V2 = _MemoryFiles(
    ("memory.max", "memory.high"),
    "memory.current",
    ("active_file", "inactive_file", "slab_reclaimable"),
)


def read_resources(pid: int | None = None, *, proc_root: Path = PROC) -> Resources | None:
    """Return memory and stall figures, capped by the cgroup limits of ``pid`` if it is given.

    Returns None if the machine's memory cannot be read.
    """
    machine = _machine_memory()
    if machine is None:
        return None
    total, available, swap_total, swap_free = machine
    unified = _cgroups(pid, None, proc_root)
    for files, folders in ((_V1, _cgroups(pid, "memory", proc_root)), (_V2, unified)):
        for limit, room in _limits(folders, files, below=machine[0]):
            total, available = min(total, limit), min(available, room)
    return Resources(
        total,
        available,
        swap_total,
        swap_free,
        _stall_pct(_pressure_files("memory", unified, proc_root)),
        _stall_pct(_pressure_files("io", unified, proc_root)),
    )


def pressure_files(resource: str, pid: int | None, proc_root: Path = PROC) -> list[Path]:
    """List the PSI files for ``memory`` or ``io``: the cgroup's, then the machine's."""
    return _pressure_files(resource, _cgroups(pid, None, proc_root), proc_root)


def read_stall(path: Path) -> Stall | None:
    try:
        fields = dict(
            field.split("=") for field in read_kernel_file(path).partition("\n")[0].split()[1:]
        )
        return Stall(float(fields["avg10"]), int(fields["total"]))
    except (KeyError, ValueError):
        return None


def _pressure_files(resource: str, unified: list[Path], proc_root: Path) -> list[Path]:
    own = [folder / f"{resource}.pressure" for folder in unified[:1]]
    return [*own, proc_root / "pressure" / resource]


def _stall_pct(paths: list[Path]) -> float | None:
    return next((stall.average_pct for stall in map(read_stall, paths) if stall), None)


def _counters(path: Path) -> dict[str, int]:
    rows = (line.split() for line in read_kernel_file(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}


def _machine_memory() -> tuple[int, int, int, int] | None:
    """Return total and available memory, then total and free swap, in bytes."""
    try:
        if sys.platform == "android":  # psutil cannot be installed there
            kib = _counters(PROC / "meminfo")
            total, available = kib["MemTotal"] << 10, kib["MemAvailable"] << 10
            return total, available, kib["SwapTotal"] << 10, kib["SwapFree"] << 10
        import psutil

        with warnings.catch_warnings(action="ignore"):  # about missing fields that we do not use
            memory, swap = psutil.virtual_memory(), psutil.swap_memory()
    except (OSError, KeyError):
        return None
    return memory.total, memory.available, swap.total, swap.free


@functools.cache
def _hierarchies(controller: str | None, proc_root: Path) -> list[Mount]:
    """List the cgroup mounts of a v1 controller, or of v2 for None."""
    mounts = MountTable(os.fsencode(read_kernel_file(proc_root / "self/mountinfo")))
    if controller is None:
        return [mount for mount in mounts if mount.kind == "cgroup2"]
    return [
        mount
        for mount in mounts
        if mount.kind == "cgroup" and any(Path(mount.point).glob(f"{controller}.*"))
    ]


def _cgroups(pid: int | None, controller: str | None, proc_root: Path) -> list[Path]:
    """List the folders of a process's cgroup and its ancestors. A controller of None means v2."""
    if pid is None:
        return []
    for line in read_kernel_file(proc_root / str(pid) / "cgroup").split("\n"):
        controllers, found, name = line.partition(":")[2].partition(":")
        if found and (controller or "") in controllers.split(","):
            cgroup = Path(name)
            for mount in _hierarchies(controller, proc_root):
                # A container sees only a subtree, and a cgroup outside its namespace as "/..".
                if cgroup.is_relative_to(mount.root) and ".." not in cgroup.parts:
                    inner = cgroup.relative_to(mount.root)
                    return [mount.point / folder for folder in (inner, *inner.parents)]
    return []


def _limits(folders: list[Path], files: _MemoryFiles, below: int) -> Iterator[tuple[int, int]]:
    """Yield each memory limit up to the root cgroup, with the bytes still free under it.

    Page cache counts as free, because the kernel reclaims it on demand.
    """
    for folder in folders:
        values = (read_kernel_file(folder / name) for name in files.limits)
        limit = min((int(value) for value in values if value.isdecimal()), default=below)
        if limit < below and (usage := read_kernel_file(folder / files.usage)).isdecimal():
            counters = _counters(folder / "memory.stat")
            cache = sum(counters.get(name, 0) for name in files.cache)
            yield limit, min(limit, max(0, limit - int(usage) + cache))
