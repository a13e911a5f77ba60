"""How much room the machine has."""

import attrs

from dipecs_spec.fields import Unsigned


@attrs.frozen
class Resources:
    """Memory and stall figures, within the memory limit of the cgroup where there is one.

    A stall is the share of recent time in which some task waited (PSI), or None without PSI.
    """

    total_bytes: Unsigned
    available_bytes: Unsigned
    swap_total_bytes: Unsigned
    swap_free_bytes: Unsigned
    memory_stall_pct: float | None = None
    io_stall_pct: float | None = None

    @property
    def memory_is_tight(self) -> bool:
        """Under a tenth is available, or tasks wait for memory 5% of the time."""
        return self.available_bytes * 10 < self.total_bytes or (self.memory_stall_pct or 0) >= 5
