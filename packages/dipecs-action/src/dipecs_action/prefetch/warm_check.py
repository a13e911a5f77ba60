"""Tells from a few pages whether a profile is in the page cache. It needs no privilege."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from dipecs_action.linux.thread_settings import highest_io_priority
from dipecs_action.linux.user_files import UserFiles
from dipecs_action.prefetch.loader import still_wanted
from dipecs_action.prefetch.read_queue import start_read
from dipecs_spec.host.ranges import first, intersect, total
from dipecs_spec.profiles import FileRanges

_SAMPLES = 12


def is_cold(wanted: Sequence[FileRanges], uid: int) -> bool:
    """Whether a sampled page is missing. That page is read."""
    with highest_io_priority(), UserFiles(uid).assumed() as files:
        for file, position in _samples(wanted):
            offset = sum(first(file.ranges, position + 1)[-1]) - 1
            with suppress(OSError), files.open(file.path) as (fd, status):
                applies = intersect(still_wanted(file, status), ((offset, 1),))
                if applies and start_read(fd, offset, 1):
                    return True
    return False


def _samples(wanted: Sequence[FileRanges]) -> Iterator[tuple[FileRanges, int]]:
    """Positions within files' ranges: evenly spaced among the bytes, and among the files."""
    sizes = [total(file.ranges) for file in wanted]
    byte_step, file_step = sum(sizes) // _SAMPLES + 1, len(wanted) // _SAMPLES + 1
    position = byte_step // 2
    for index, (file, size) in enumerate(zip(wanted, sizes, strict=True)):
        if size and index % file_step == 0:
            yield file, size // 2
        while position < size:
            yield file, position
            position += byte_step
        position -= size
