"""How much one user of a shared daemon may ask it to read into the page cache."""

import time
from collections import deque

from dipecs_spec.host.memory import Resources

#: In this time a user may fill a quarter of the memory that is available.
SHARE_SECS = 3600


class CacheQuota:
    """Bounds a user's loads. Their own limits do not: the daemon's cgroup is charged for them."""

    def __init__(self) -> None:
        self._loads: deque[tuple[float, int]] = deque()

    def spend(self, read_bytes: int) -> None:
        if read_bytes:
            self._loads.append((time.monotonic(), read_bytes))

    def bytes_left(self, resources: Resources | None) -> int:
        while self._loads and self._loads[0][0] <= time.monotonic() - SHARE_SECS:
            self._loads.popleft()
        share = resources.available_bytes // 4 if resources else 0
        return max(0, share - sum(read_bytes for _, read_bytes in self._loads))
