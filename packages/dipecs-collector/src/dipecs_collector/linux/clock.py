"""Wall-clock time in milliseconds, the unit of every event timestamp."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
