"""Sets of bytes in a file, as sorted (offset, length) pairs that do not touch."""

import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

Ranges: TypeAlias = tuple[tuple[int, int], ...]

_RUN = re.compile(b"\x01+")


def total(ranges: Ranges) -> int:
    return sum(length for _, length in ranges)


def merge(ranges: Iterable[tuple[int, int]], gap: int = 0) -> Ranges:
    """The union of any pairs, with holes of up to ``gap`` bytes filled."""
    merged: list[tuple[int, int]] = []
    start = end = 0
    for offset, length in sorted(ranges):
        if length <= 0:
            continue
        if merged and offset <= end + gap:
            end = max(end, offset + length)
            merged[-1] = (start, end - start)
        else:
            start, end = offset, offset + length
            merged.append((offset, length))
    return tuple(merged)


def intersect(left: Ranges, right: Ranges) -> Ranges:
    shared = []
    i = j = 0
    while i < len(left) and j < len(right):
        left_end, right_end = sum(left[i]), sum(right[j])
        start, end = max(left[i][0], right[j][0]), min(left_end, right_end)
        if start < end:
            shared.append((start, end - start))
        if left_end < right_end:
            i += 1
        else:
            j += 1
    return tuple(shared)


def subtract(left: Ranges, right: Ranges) -> Ranges:
    if not left or not right:
        return left
    starts = [0, *map(sum, right)]
    ends = [*(offset for offset, _ in right), sum(left[-1])]
    return intersect(left, merge((a, b - a) for a, b in zip(starts, ends, strict=True)))


def within(ranges: Iterable[tuple[int, int]], size: int) -> Ranges:
    """The part of any pairs that lies in a file of this size."""
    return intersect(merge(ranges), ((0, size),))


def widen(ranges: Ranges, margin: int, size: int) -> Ranges:
    return within(((offset - margin, length + 2 * margin) for offset, length in ranges), size)


def first(ranges: Ranges, limit: int) -> Ranges:
    """The first ``limit`` bytes."""
    kept = []
    for offset, length in ranges:
        if limit <= 0:
            break
        kept.append((offset, min(length, limit)))
        limit -= length
    return tuple(kept)


def from_flags(flags: bytes, offset: int, page_size: int) -> Iterator[tuple[int, int]]:
    """The pages whose flag is 1, given one flag per page from ``offset`` on."""
    for run in _RUN.finditer(flags):
        yield offset + run.start() * page_size, (run.end() - run.start()) * page_size
