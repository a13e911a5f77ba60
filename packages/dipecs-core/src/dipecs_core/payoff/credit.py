"""Counts the bytes read by warm-ups that a launch provably used."""

import sys
from collections.abc import Sequence

import attrs

from dipecs_spec.decisions.warming import FetchedFile
from dipecs_spec.host.ranges import Ranges, intersect, merge, subtract, total
from dipecs_spec.profiles import FileRanges, LaunchObservation

#: A buffered read of a file's first bytes moves its offset by up to this much.
_HEADER_BYTES = 64 << 10


@attrs.frozen
class Credit:
    """Bytes of a warm-up that a launch provably ``used``, and further bytes that it may have."""

    used: int
    unproved: int


def credit_launch(
    warm_ups: Sequence[Sequence[FetchedFile]], seen: LaunchObservation, copied_bytes: int | None
) -> list[Credit]:
    """Return a credit for each warm-up. Their ranges must not overlap.

    ``copied_bytes`` is what the launch got from read() calls, if that is known. It includes
    pipes and other files, so it proves nothing, and only limits what is unproved.
    """
    mapped = _by_file(seen.files)
    read = {key: part for key, part in _by_file(seen.copied).items() if total(part) > _HEADER_BYTES}
    proved = {key: merge([*part, *read.get(key, ())]) for key, part in mapped.items()}
    # What else is cached of a file that it only opened, it may have read between two samples.
    possible = {
        key: subtract(part, proved[key])
        for key, part in _by_file(seen.cached).items()
        if mapped.get(key) == ()
    }
    unexplained = sys.maxsize if copied_bytes is None else copied_bytes
    unexplained = max(0, unexplained - sum(map(total, read.values())))
    # Whatever the launch read from storage may have been warmed and then evicted.
    evicted = seen.read_bytes or 0
    credits = []
    for files in warm_ups:
        needed = _overlap(files, proved)
        if seen.files:
            maybe = min(_overlap(files, possible), unexplained)
            unexplained -= maybe
        else:  # the launch was not profiled
            maybe = sum(total(file.ranges) for file in files)
        used, at_most = max(0, needed - evicted), max(0, needed + maybe - evicted)
        credits.append(Credit(used, at_most - used))
        evicted -= needed - used
    return credits


def _by_file(files: Sequence[FileRanges]) -> dict[tuple[int, int], Ranges]:
    return {(file.inode, file.mtime_ns): file.ranges for file in files}


def _overlap(files: Sequence[FetchedFile], parts: dict[tuple[int, int], Ranges]) -> int:
    return sum(
        max(0, total(intersect(f.ranges, parts.get((f.inode, f.mtime_ns), ()))) - f.cached_bytes)
        for f in files
    )
