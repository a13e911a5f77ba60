"""How much of a launch profile is missing from the page cache, and what that would cost."""

import bisect
import itertools
import random
from collections.abc import Sequence
from contextlib import suppress

import attrs

from dipecs_action.linux.page_cache import probe, resident
from dipecs_action.linux.user_files import UserFiles
from dipecs_action.prefetch.disk_speed import DiskSpeed
from dipecs_action.prefetch.loader import still_wanted
from dipecs_spec.decisions.warming import LaunchCost
from dipecs_spec.host.ranges import intersect, total
from dipecs_spec.profiles import MAX_PROFILE_FILES, FileRanges

_SAMPLES = 32  # each opens a file, which may make the disk seek
# Each probe that misses makes the disk seek, and a few already tell that the app is cold.
_MAX_MISSED_PROBES = 4


@attrs.frozen
class Probes:
    """Fixes which pages are sampled, and remembers misses, so that each costs one disk read.

    A hit is never remembered: asking again is free, and the page may have been evicted.
    ``cached`` lists the path and offset of each sample that the last estimate counted as cached.
    """

    seed: float = attrs.Factory(random.random)
    missed: set[tuple[str, int]] = attrs.Factory(set)
    cached: list[tuple[str, int]] = attrs.Factory(list)

    def misses(self, fd: int, path: str, offset: int) -> bool:
        if (path, offset) not in self.missed and not probe(fd, offset):
            self.missed.add((path, offset))
        return (path, offset) in self.missed


def estimate(
    app: str,
    wanted: Sequence[FileRanges],
    files: UserFiles,
    speed: DiskSpeed,
    probes: Probes,
    *,
    just_warmed: bool,
) -> LaunchCost:
    """Estimate a launch's cost from a sample of its ranges, leaving out unreadable files."""
    parts = [(file, part) for file in wanted[:MAX_PROFILE_FILES] for part in file.ranges if part[1]]
    # In this order an evenly spaced sample takes its share of both small and large ranges.
    parts.sort(key=lambda each: each[1][1])
    costs = [speed.launch_secs(length) for _, (_, length) in parts]
    seen_secs = seen_bytes = missing_secs = loadable_bytes = missing_bytes = unseen_bytes = 0.0
    missed_probes = 0
    probes.cached.clear()
    shares: dict[int, float] = {}
    for index, secs, position in _sample(costs, random.Random(probes.seed)):
        file, part = parts[index]
        weight = secs / costs[index] * part[1]
        seen_secs += secs
        seen_bytes += weight
        with suppress(OSError), files.open(file.path) as (fd, status):
            if not (ranges := intersect(still_wanted(file, status), (part,))):
                continue
            offset, length = ranges[0]
            weight *= length / part[1]
            point = offset + int(position * length)
            if index in shares:
                share = shares[index]
            elif files.hides_residency(fd, status.st_size):
                share = not just_warmed
                unseen_bytes += weight
            elif (cached := resident(fd, status.st_size, ranges)) is not None:
                share = shares[index] = 1 - total(cached) / length
            else:
                share = probes.misses(fd, file.path, point)
                missed_probes += share
            if not share:
                probes.cached.append((file.path, point))
            loadable_bytes += weight
            missing_secs += share * secs
            missing_bytes += share * weight
        if missed_probes >= _MAX_MISSED_PROBES:
            break
    scale = sum(length for _, (_, length) in parts) / (seen_bytes or 1)
    return LaunchCost(
        app=app,
        profile_bytes=round(scale * loadable_bytes),
        missing_bytes=round(scale * missing_bytes),
        unseen_bytes=round(scale * unseen_bytes),
        wait_ms=round(1000 * sum(costs) * missing_secs / (seen_secs or 1)),
    )


def _sample(costs: Sequence[float], chance: random.Random) -> list[tuple[int, float, float]]:
    """Pick sample points, shuffled, as (range index, cost represented, position from 0 to 1).

    A costly range gets several points. Where there are few ranges, each gets at least one.
    """
    step, phase = sum(costs) / _SAMPLES, chance.random()
    sample = []
    if len(costs) <= _SAMPLES:
        for index, cost in enumerate(costs):
            count = max(1, round(cost / step))
            sample += [(index, cost / count, (n + phase) / count) for n in range(count)]
    else:
        starts = [0, *itertools.accumulate(costs[:-1])]
        for point in ((n + phase) * step for n in range(_SAMPLES)):
            index = bisect.bisect(starts, point) - 1
            sample.append((index, step, (point - starts[index]) / costs[index]))
    chance.shuffle(sample)
    return sample
