"""Counts the bytes read by warm-ups that a launch provably used."""

from collections.abc import Sequence

import attrs

from dipecs_spec.decisions.warming import FetchedFile
from dipecs_spec.host.ranges import Ranges, intersect, total
from dipecs_spec.profiles import FileRanges, LaunchObservation


@attrs.frozen
class Credit:
    """Bytes of a warm-up that a launch provably ``used``, and further bytes that it may have."""

    used: int
    unproved: int


def credit_launch(
    warm_ups: Sequence[Sequence[FetchedFile]], seen: LaunchObservation, copied_bytes: int | None
) -> list[Credit]:
    """Return a credit for each warm-up. Their ranges must not overlap.

    ``copied_bytes`` is what the launch got from read() calls, if that is known.
    """
    mapped = _by_file(seen.files)
    opened = {key: part for key, part in _by_file(seen.cached).items() if mapped.get(key) == ()}
    touched = [_overlap(files, mapped) for files in warm_ups]
    in_opened = [_overlap(files, opened) for files in warm_ups]
    # read() leaves no trace in a file. It counts only if the launch copied enough for nearly all
    # that we read of the files that it opened, after everything else that is cached of them.
    shortfall = max(0, sum(map(total, opened.values())) - (copied_bytes or 0))
    copied_all = shortfall * 10 <= sum(in_opened)
    # Whatever the launch read from storage may have been warmed and then evicted.
    evicted = (seen.read_bytes or 0) + shortfall * copied_all
    credits = []
    for files, by_faults, by_reads in zip(warm_ups, touched, in_opened, strict=True):
        fetched = sum(total(file.ranges) for file in files)
        needed = by_faults + by_reads * copied_all
        if not seen.files:  # the launch was not profiled
            at_most = fetched
        else:
            at_most = min(fetched, by_faults + (by_reads if copied_bytes is None else copied_bytes))
        used = max(0, needed - evicted)
        credits.append(Credit(used, max(0, at_most - evicted - used)))
        evicted -= needed - used
    return credits


def _by_file(files: Sequence[FileRanges]) -> dict[tuple[int, int], Ranges]:
    return {(file.inode, file.mtime_ns): file.ranges for file in files}


def _overlap(files: Sequence[FetchedFile], parts: dict[tuple[int, int], Ranges]) -> int:
    return sum(
        max(0, total(intersect(f.ranges, parts.get((f.inode, f.mtime_ns), ()))) - f.cached_bytes)
        for f in files
    )
