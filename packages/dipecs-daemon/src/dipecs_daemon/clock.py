"""Time in milliseconds, the unit of every timestamp: the wall clock, and durations as text."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def duration(ms: int) -> str:
    for unit, scale in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if ms >= scale:
            return f"{ms / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{ms} ms"
