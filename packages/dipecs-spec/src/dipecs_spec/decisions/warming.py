"""The cost, budget and measured benefit of warm-ups."""

import attrs

from dipecs_spec.decisions.intents import SkipReason
from dipecs_spec.fields import OPTIONAL, Unsigned
from dipecs_spec.host.ranges import Ranges


@attrs.frozen(kw_only=True)
class LaunchCost:
    """How much of an app's launch profile is missing from the page cache.

    ``missing_bytes`` is an estimate where the kernel hides residency. ``wait_ms`` is the time
    that reading them would cost the launch. ``hot_files`` are handles. ``unseen_bytes`` were not
    measured, since they would show what other users have read: they count as missing unless this
    user has warmed them. ``obstacle`` says why its disks are to be left alone now: the figures are
    then the last ones known, or those of a cold app.
    """

    app: str
    profile_bytes: Unsigned
    missing_bytes: Unsigned
    wait_ms: Unsigned
    is_running: bool = attrs.field(default=False, metadata=OPTIONAL)
    hot_files: tuple[str, ...] = attrs.field(default=(), metadata=OPTIONAL)
    unseen_bytes: Unsigned = attrs.field(default=0, metadata=OPTIONAL)
    obstacle: SkipReason | None = attrs.field(default=None, metadata=OPTIONAL)

    @property
    def is_warm(self) -> bool:
        return self.missing_bytes * 50 <= self.profile_bytes


@attrs.frozen
class FetchedFile:
    """The ranges of one file that a load read from storage. It holds no path.

    ``cached_bytes`` of ``ranges`` were in memory already, but the kernel did not say which.
    """

    inode: Unsigned
    mtime_ns: int
    ranges: Ranges
    cached_bytes: Unsigned = 0


@attrs.frozen
class Fetched:
    """What a load read, and how long the disk took over it, without any wait for other work."""

    files: tuple[FetchedFile, ...] = ()
    disk_ms: Unsigned = 0


@attrs.frozen(kw_only=True)
class Allowance:
    """The bytes that predicted warm-ups may still read. Rules and commands are exempt.

    ``unmeasured`` says that the machine was too busy to tell in time what is cold.
    """

    bytes_left: Unsigned
    backed_off: bool = attrs.field(default=False, metadata=OPTIONAL)
    unmeasured: bool = attrs.field(default=False, metadata=OPTIONAL)


@attrs.frozen(kw_only=True)
class Settlement:
    """The result of one warm-up. It is a ``hit`` if a launch used bytes that it had read.

    ``unproved_bytes`` are neither used nor wasted: a launch may have read them, but left no proof.
    """

    record_id: str
    app: str
    hit: bool
    used_bytes: Unsigned
    wasted_bytes: Unsigned
    saved_ms: Unsigned
    unproved_bytes: Unsigned = attrs.field(default=0, metadata=OPTIONAL)

    @property
    def is_unproved(self) -> bool:
        """Whether it is neither a hit nor a miss."""
        return not self.hit and self.unproved_bytes >= max(1, self.wasted_bytes)


@attrs.frozen(kw_only=True)
class PayoffTotals:
    """Sums over scored warm-ups. ``hit_rate`` is the proved hits' share of them all, or None."""

    hits: Unsigned = 0
    misses: Unsigned = 0
    hit_rate: float | None = attrs.field(init=False)
    used_bytes: Unsigned = 0
    wasted_bytes: Unsigned = 0
    saved_ms: Unsigned = 0
    unproved: Unsigned = 0
    unproved_bytes: Unsigned = 0

    def __attrs_post_init__(self) -> None:
        settled = self.hits + self.misses + self.unproved
        object.__setattr__(self, "hit_rate", self.hits / settled if settled else None)

    def plus(self, *settlements: Settlement) -> "PayoffTotals":
        """Add the results of one launch. It is one hit, however many warm-ups it used."""
        return PayoffTotals(
            hits=self.hits + any(each.hit for each in settlements),
            misses=self.misses + sum(not (each.hit or each.is_unproved) for each in settlements),
            used_bytes=self.used_bytes + sum(each.used_bytes for each in settlements),
            wasted_bytes=self.wasted_bytes + sum(each.wasted_bytes for each in settlements),
            saved_ms=self.saved_ms + sum(each.saved_ms for each in settlements),
            unproved=self.unproved + sum(each.is_unproved for each in settlements),
            unproved_bytes=self.unproved_bytes + sum(each.unproved_bytes for each in settlements),
        )


@attrs.frozen
class PayoffDay:
    """One day's totals. ``day`` is a local date, as in 2024-03-31."""

    day: str
    totals: PayoffTotals


@attrs.frozen(kw_only=True)
class ReadAheadTotals:
    """Sums over the launches that were read ahead of."""

    launches: Unsigned = 0
    read_bytes: Unsigned = 0
    wasted_bytes: Unsigned = 0
    saved_ms: Unsigned = 0


@attrs.frozen
class ReadAheadDay:
    day: str
    totals: ReadAheadTotals
