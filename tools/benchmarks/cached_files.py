"""What a launch reads, found without DiPECS, and how fast a disk could read that at best."""

import fcntl
import functools
import os
import struct
import time
from contextlib import ExitStack

from dipecs_action.linux.page_cache import resident
from dipecs_spec.host.ranges import Ranges
from tools.benchmarks.machine import Machine, machine
from tools.benchmarks.modelled_disk import PLAIN, DiskWork

_FIBMAP, _BLOCK, _CHUNK = 1, 4096, 128 << 10


@functools.cache
def ranges_read(app: str, works: tuple[str, ...]) -> dict[str, Ranges]:
    """What cold launches leave cached, by the path inside a machine."""
    with machine(PLAIN) as box:
        for work in works:
            box.launch(app, work)
        return _cached(box)


def _cached(box: Machine) -> dict[str, Ranges]:
    cached, root = {}, str(box.path("/"))
    for folder, _, names in os.walk(box.path("/usr")):
        for path in (f"{folder}/{name}" for name in names):
            try:
                file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
            except OSError:  # a link
                continue
            size = os.fstat(file).st_size
            if size and (ranges := resident(file, size, ((0, size),))):
                cached[path.removeprefix(root)] = ranges
            os.close(file)
    return cached


def sweep(box: Machine, cached: dict[str, Ranges]) -> tuple[float, DiskWork]:
    """From cold, open every file and read its ranges in disk order, with nothing else to do."""
    chunks = []
    for path, ranges in cached.items():
        with box.path(path).open("rb") as file:
            for start, length in ranges:
                end = start + length
                for offset in range(start, end, _CHUNK):
                    block = fcntl.ioctl(file, _FIBMAP, struct.pack("i", offset // _BLOCK))
                    chunks.append(
                        (struct.unpack("i", block), path, offset, min(_CHUNK, end - offset))
                    )
    chunks.sort()
    box.go_cold()
    before, began = box.disk.work(), time.monotonic()
    with ExitStack() as stack:
        files = {
            path: stack.enter_context(box.path(path).open("rb")).fileno()
            for path in dict.fromkeys(chunk[1] for chunk in chunks)
        }
        for _, path, offset, length in chunks:
            os.posix_fadvise(files[path], offset, length, os.POSIX_FADV_WILLNEED)
        for _, path, offset, length in chunks:
            os.pread(files[path], 1, offset + length - 1)
        return time.monotonic() - began, box.disk.work() - before
