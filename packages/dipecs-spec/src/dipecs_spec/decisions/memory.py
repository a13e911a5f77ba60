"""The memory of a running app."""

from typing import Annotated

import attrs

from dipecs_spec.decisions.intents import SkipReason
from dipecs_spec.fields import OPTIONAL, Range, Unsigned
from dipecs_spec.host.resources import Resources

#: How many apps hold a rank: the one in use, and the likeliest next two.
RANKS = 3


@attrs.frozen(kw_only=True)
class AppMemory:
    """What a planner may know of a running app.

    ``releasable_bytes`` and ``absent_bytes`` are what could be taken and brought back here, so
    they are 0 without the privilege. ``spared`` says why nothing may be taken now. ``cooled``
    memory is first in line for the kernel's own reclaim.
    """

    app: str
    file_bytes: Unsigned
    anon_bytes: Unsigned
    swap_bytes: Unsigned
    rank: Unsigned | None = attrs.field(default=None, metadata=OPTIONAL)
    releasable_bytes: Unsigned = attrs.field(default=0, metadata=OPTIONAL)
    absent_bytes: Unsigned = attrs.field(default=0, metadata=OPTIONAL)
    spared: SkipReason | None = attrs.field(default=None, metadata=OPTIONAL)
    cooled: bool = attrs.field(default=False, metadata=OPTIONAL)
    just_released: bool = attrs.field(default=False, metadata=OPTIONAL)


@attrs.frozen(kw_only=True)
class MemorySettings:
    """The ``[memory]`` table of the config. ``protected`` apps are never shrunk."""

    protected: frozenset[str] = frozenset()
    lease_secs: Annotated[int, Range(1, 86_400)] = 600
    cooldown_secs: Annotated[int, Range(1, 3600)] = 10


def memory_is_short(resources: Resources | None) -> bool:
    """Whether memory is tight, or near enough to prepare for that."""
    return resources is not None and (
        resources.memory_is_tight or resources.available_bytes * 3 < resources.total_bytes
    )
