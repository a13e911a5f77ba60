"""The ``[plugins]`` table of the config."""

import attrs


@attrs.frozen(kw_only=True)
class PluginSettings:
    """``folder`` holds a folder for each plugin. By default it is ``plugins`` beside the config."""

    enabled: frozenset[str] = frozenset()
    folder: str | None = None
