"""The ``[plugins]`` table of the config."""

import re

import attrs

from dipecs_spec.codec import FormatError

#: The name of a plugin, of its action, or of a figure in its evidence.
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")


@attrs.frozen(kw_only=True)
class PluginSettings:
    """``folder`` holds a folder for each plugin. By default it is ``plugins`` beside the config."""

    enabled: frozenset[str] = frozenset()
    folder: str | None = None

    def __attrs_post_init__(self) -> None:
        if not all(map(NAME.fullmatch, self.enabled)):
            raise FormatError("expected folder names of letters, digits, - and _ in enabled")
