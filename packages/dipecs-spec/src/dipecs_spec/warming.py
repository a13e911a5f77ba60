"""What a warm-up would cost, and what it may spend."""

import attrs

from dipecs_spec.fields import OPTIONAL, Unsigned


@attrs.frozen(kw_only=True)
class LaunchCost:
    """A likely app's launch profile against the page cache.

    ``missing_bytes`` is an estimate where the kernel hides residency. ``wait_ms`` is the time
    that reading them would cost the launch. ``hot_files`` are handles.
    """

    app: str
    profile_bytes: Unsigned
    missing_bytes: Unsigned
    wait_ms: Unsigned
    is_running: bool = attrs.field(default=False, metadata=OPTIONAL)
    hot_files: tuple[str, ...] = attrs.field(default=(), metadata=OPTIONAL)


@attrs.frozen(kw_only=True)
class Allowance:
    """What predicted warming may still spend. Rules and typed commands are not bound by it."""

    bytes_left: Unsigned
    backed_off: bool = attrs.field(default=False, metadata=OPTIONAL)


@attrs.frozen(kw_only=True)
class WarmingSettings:
    """The ``[warming]`` table of the config."""

    hourly_budget_mb: Unsigned = 2048
