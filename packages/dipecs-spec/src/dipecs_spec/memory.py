"""The memory of a running app."""

import attrs

from dipecs_spec.fields import Unsigned


@attrs.frozen(kw_only=True)
class AppMemory:
    app: str
    file_bytes: Unsigned
    anon_bytes: Unsigned
    swap_bytes: Unsigned


@attrs.frozen(kw_only=True)
class MemorySettings:
    """The ``[memory]`` table of the config. ``protected`` apps are never shrunk or demoted."""

    protected: frozenset[str] = frozenset()
    lease_secs: Unsigned = 600
