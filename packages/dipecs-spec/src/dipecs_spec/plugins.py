"""The ``[plugins]`` table of the config."""

import attrs


@attrs.frozen(kw_only=True)
class PluginSettings:
    enabled: frozenset[str] = frozenset()
