"""The ``[llm]`` table of the config."""

from enum import StrEnum
from typing import Annotated

import attrs

from dipecs_spec.fields import Range


class Provider(StrEnum):
    OPENAI = "openai"
    OPENAI_COMPATIBLE = "openai_compatible"
    CLAUDE = "claude"
    GEMINI = "gemini"


@attrs.frozen(kw_only=True)
class LlmSettings:
    provider: Provider
    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    timeout_secs: Annotated[float, Range(0.01, 600)] = 15
