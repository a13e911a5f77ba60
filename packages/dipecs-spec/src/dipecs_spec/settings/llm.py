"""The ``[llm]`` table of the config."""

import ipaddress
import re
from enum import StrEnum
from typing import Annotated
from urllib.parse import urlsplit

import attrs

from dipecs_spec.codec import FormatError
from dipecs_spec.fields import Probability, Range


class Provider(StrEnum):
    OPENAI = "openai"
    OPENAI_COMPATIBLE = "openai_compatible"
    CLAUDE = "claude"
    GEMINI = "gemini"


@attrs.frozen(kw_only=True)
class LlmSettings:
    """Which language model to ask. It is asked when no app's probability reaches ``ask_below``.

    ``send_app_ids`` is off on loopback too, since a server there may pass a request on.
    """

    provider: Provider
    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    timeout_secs: Annotated[float, Range(0.01, 600)] = 15
    daily_requests: Annotated[int, Range(0, 1_000_000)] = 200
    ask_below: Probability = 0.5
    send_app_ids: bool = False
    allow_http: bool = False

    def __attrs_post_init__(self) -> None:
        # No message quotes a value: people paste keys into the wrong place.
        if not (0 < len(self.model) <= 256 and self.model.isprintable()):
            raise FormatError("expected a model's name as model")
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise FormatError("expected a variable's name in capitals, not a key, as api_key_env")
        if self.base_url is None:
            if self.provider is Provider.OPENAI_COMPATIBLE:
                raise FormatError("expected a base_url for openai_compatible")
        elif not _is_plain_url(self.base_url):
            raise FormatError("expected https://HOST[:PORT][/PATH] and no more as base_url")
        elif urlsplit(self.base_url).scheme == "http" and not (self.is_local or self.allow_http):
            raise FormatError("expected https or loopback as base_url, or else allow_http = true")

    @property
    def is_local(self) -> bool:
        """Whether the model is on loopback. No name but ``localhost`` is taken to be."""
        host = urlsplit(self.base_url or "").hostname or ""
        try:
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False


def _is_plain_url(text: str) -> bool:
    """Whether the URL has no password, query, fragment or syntax that parsers disagree on."""
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%:@/-]*)?", text, re.ASCII | re.IGNORECASE):
        return False
    try:
        url = urlsplit(text)
        return bool((url.hostname or "").encode("idna")) and url.port != 0
    except ValueError:
        return False
