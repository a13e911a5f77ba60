"""Read one process's files and mappings from ``/proc``. Calls raise ``OSError`` once it is gone.

psutil is not used: it has no page tables, it stats each open file, which can hang on a dead mount,
and it cannot be installed on Android.
"""

import mmap
import os
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import attrs

from dipecs_spec.host.processes import ProcStat, parse_stat
from dipecs_spec.profiles import MAX_PROFILE_BYTES

PAGE = mmap.PAGESIZE
INITIAL_PID_NAMESPACE = 0xEFFFFFFC

_MAX_MAPS_BYTES = 1 << 20
_MAX_DESCRIPTORS = 1024
_MAX_THREADS = 4
_PREAD = {"x86_64": b"17", "aarch64": b"67"}.get(os.uname().machine)
_FILE_MAPPING = re.compile(rb"^(\w+)-(\w+) r... (\w+) \S+ (\d+) +(/.*)$", re.MULTILINE)
_FOLDER_VARIABLE = re.compile(rb"(?:^|\0)(HOME|XDG_[A-Z]+_HOME)=(/[^\0]*)(?=\0)")
# The top byte of a pagemap entry has one bit for "present" and one for "swapped". Only the frame
# number needs privilege, so these are true also of files whose residency is hidden.
_TOP_BYTE = 7 if sys.byteorder == "little" else 0
_IS_TOUCHED = bytes(byte >= 0x40 for byte in range(256))


@attrs.frozen
class Mapping:
    path: str = attrs.field(repr=False)
    inode: int
    offset: int
    pages: int


def _read(path: str, limit: int = 1 << 16) -> bytes:
    with open(path, "rb") as file:  # noqa: PTH123
        return file.read(limit)


def status(pid: int) -> ProcStat:
    return parse_stat(_read(f"/proc/{pid}/stat"))


def real_uid(pid: int) -> int:
    return int(_read(f"/proc/{pid}/status").partition(b"\nUid:")[2].split()[0])


def children(pid: int) -> list[int]:
    found: list[int] = []
    for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
        with suppress(OSError):
            found += children_of_thread(pid, int(thread))
    return found


def children_of_thread(pid: int, thread: int) -> list[int]:
    return list(map(int, _read(f"/proc/{pid}/task/{thread}/children").split()))


def own_read_bytes() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def read_bytes(pid: int) -> int:
    """Return the bytes read from storage, including those of reaped children."""
    return int(_read(f"/proc/{pid}/io").split()[9])


def copied_bytes(pid: int) -> int:
    """Return ``rchar``: the bytes that read() calls returned, from files, pipes or devices."""
    return int(_read(f"/proc/{pid}/io").split()[1])


def file_offset(pid: int, fd: str) -> int:
    return int(_read(f"/proc/{pid}/fdinfo/{fd}", 64).split()[1])


def waiting_preads(pid: int) -> Iterator[tuple[str, int, int]]:
    """Yield the path, offset and length of each pread() in which a thread now sleeps.

    Yama's ``ptrace_scope`` may hide that from a plain user.
    """
    for thread in os.listdir(f"/proc/{pid}/task")[:_MAX_THREADS]:  # noqa: PTH208
        number, *words = _read(f"/proc/{pid}/task/{thread}/syscall", 256).split()
        if number == _PREAD:
            fd, _, length, offset = (int(word, 16) for word in words[:4])
            yield os.readlink(f"/proc/{pid}/fd/{fd}"), offset, length  # noqa: PTH115


def executable(pid: int) -> str:
    return str(Path(f"/proc/{pid}/exe").readlink()).removesuffix(" (deleted)")


def folder_variables(pid: int) -> dict[str, str]:
    """Return ``HOME`` and the XDG base directories from the process's environment."""
    found = _FOLDER_VARIABLE.findall(_read(f"/proc/{pid}/environ"))
    return {os.fsdecode(name): os.fsdecode(value) for name, value in found}


def pid_namespace() -> int:
    """The inode number of this process's PID namespace."""
    link = Path("/proc/self/ns/pid")  # absent from a kernel with only the initial one
    return link.stat().st_ino if link.exists() else INITIAL_PID_NAMESPACE


def mount_namespace(pid: int | str) -> int:
    return Path(f"/proc/{pid}/ns/mnt").stat().st_ino


def mountinfo(pid: int) -> bytes:
    return _read(f"/proc/{pid}/mountinfo", _MAX_MAPS_BYTES)


def open_files(pid: int) -> Iterator[tuple[str, str]]:
    """Yield each descriptor open for reading and its path, without touching its file system."""
    folder = os.open(f"/proc/{pid}/fd", os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in os.listdir(folder)[:_MAX_DESCRIPTORS]:  # noqa: PTH208
            with suppress(OSError):
                path = os.readlink(name, dir_fd=folder)
                # The link's mode is the descriptor's. A log that is only written is of no use.
                if path.startswith("/") and os.lstat(name, dir_fd=folder).st_mode & 0o400:
                    yield name, path
    finally:
        os.close(folder)


def touched_pages(pid: int) -> Iterator[tuple[Mapping, bytes]]:
    """Yield each file mapping with one byte per page, which is 1 if the page was faulted in."""
    pagemap = os.open(f"/proc/{pid}/pagemap", os.O_RDONLY)
    try:
        room = 4 * MAX_PROFILE_BYTES // PAGE
        maps = _read(f"/proc/{pid}/maps", _MAX_MAPS_BYTES).rpartition(b"\n")[0]
        for start, end, offset, inode, path in _FILE_MAPPING.findall(maps):
            if path.endswith(b" (deleted)") or path.startswith(b"/dev/"):
                continue
            first = int(start, 16) // PAGE
            pages = min(int(end, 16) // PAGE - first, MAX_PROFILE_BYTES // PAGE, room)
            room -= pages
            flags = os.pread(pagemap, 8 * pages, 8 * first)[_TOP_BYTE::8].translate(_IS_TOUCHED)
            name = os.fsdecode(path.replace(rb"\012", b"\n"))
            yield Mapping(name, int(inode), int(offset, 16), pages), flags
    finally:
        os.close(pagemap)
