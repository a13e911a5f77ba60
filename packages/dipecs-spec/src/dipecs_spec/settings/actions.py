"""The ``[warming]``, ``[memory]`` and ``[plugins]`` tables of the config."""

import re
from typing import Annotated

import attrs

from dipecs_spec.codec import FormatError
from dipecs_spec.fields import Range, Unsigned

#: The name of a plugin, of its action, or of a figure in its evidence.
PLUGIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")


@attrs.frozen(kw_only=True)
class WarmingSettings:
    """The ``[warming]`` table of the config."""

    read_ahead: bool = True
    predict: bool = True
    hourly_budget_mb: Unsigned = 2048


@attrs.frozen(kw_only=True)
class MemorySettings:
    """The ``[memory]`` table of the config. ``protected`` apps are never shrunk."""

    protected: frozenset[str] = frozenset()
    lease_secs: Annotated[int, Range(1, 86_400)] = 600
    cooldown_secs: Annotated[int, Range(1, 3600)] = 10


@attrs.frozen(kw_only=True)
class PluginSettings:
    """The ``[plugins]`` table. ``folder`` defaults to ``plugins`` beside the config."""

    enabled: frozenset[str] = frozenset()
    folder: str | None = None

    def __attrs_post_init__(self) -> None:
        if not all(map(PLUGIN_NAME.fullmatch, self.enabled)):
            raise FormatError("expected folder names of letters, digits, - and _ in enabled")
