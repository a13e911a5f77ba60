"""How much of a launch profile is missing from the page cache, and what that would cost."""

import bisect
import itertools
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from dipecs_action.disk_speed import DiskSpeed
from dipecs_action.loader import still_wanted
from dipecs_action.page_cache import probe, resident
from dipecs_action.user_files import UserFiles
from dipecs_spec.profiles import MAX_PROFILE_FILES, FileRanges
from dipecs_spec.ranges import intersect, total
from dipecs_spec.warming import LaunchCost

_SAMPLES = 32
# Each probe that misses makes the disk seek, and a few already tell that the app is cold.
_MAX_MISSED_PROBES = 4


def estimate(
    app: str, wanted: Sequence[FileRanges], files: UserFiles, speed: DiskSpeed
) -> tuple[LaunchCost, bool]:
    """The cost, from a sample of the ranges, and whether finding it made the disk work."""
    parts = [(file, part) for file in wanted[:MAX_PROFILE_FILES] for part in file.ranges if part[1]]
    # In this order an evenly spaced sample takes its share of both small and large ranges.
    parts.sort(key=lambda each: each[1][1])
    costs = [speed.launch_secs(length) for _, (_, length) in parts]
    sample = _sample(costs)
    seen_secs = seen_bytes = missing_secs = missing_bytes = 0.0
    missed_probes = 0
    for index, secs in sample:
        file, part = parts[index]
        weight = secs / costs[index] * part[1]
        seen_secs += secs
        seen_bytes += weight
        # A file that cannot be loaded counts as nothing missing: warming would not help.
        with suppress(OSError), files.open(file.path) as (fd, status):
            if not (ranges := intersect(still_wanted(file, status), (part,))):
                continue
            if (cached := resident(fd, status.st_size, ranges)) is not None:
                share = (total(ranges) - total(cached)) / part[1]
            else:
                offset, length = ranges[0]
                share = not probe(fd, offset + random.randrange(length))
                missed_probes += share
            missing_secs += share * secs
            missing_bytes += share * weight
        if missed_probes >= _MAX_MISSED_PROBES:
            break
    profile_bytes = sum(length for _, (_, length) in parts)
    cost = LaunchCost(
        app=app,
        profile_bytes=profile_bytes,
        missing_bytes=round(profile_bytes * missing_bytes / (seen_bytes or 1)),
        wait_ms=round(1000 * sum(costs) * missing_secs / (seen_secs or 1)),
    )
    return cost, missed_probes > 0


def _sample(costs: Sequence[float]) -> list[tuple[int, float]]:
    """Indexes in random order, each with the cost that it stands for. Costly ones are likelier."""
    if len(costs) <= _SAMPLES:
        sample = list(enumerate(costs))
    else:
        ends = list(itertools.accumulate(costs))
        step, phase = ends.pop() / _SAMPLES, random.random()
        hits = Counter(bisect.bisect(ends, (n + phase) * step) for n in range(_SAMPLES))
        sample = [(index, count * step) for index, count in hits.items()]
    random.shuffle(sample)
    return sample
