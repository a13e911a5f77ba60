"""One bounded HTTP exchange with a provider."""

import contextlib
import email.utils
import math
import os
import ssl
import time
from typing import Any

import httpx
import trio

from dipecs_agent.llm.errors import LlmError, LlmSetupError
from dipecs_spec import FormatError, parse_json, to_json

MAX_RETRY_AFTER_SECS = 86_400
_MAX_DETAIL_CHARS = 300
_MEANINGS = {
    400: "the provider refused the request; check llm.model and the key",
    401: "the provider refused the key",
    402: "the provider wants payment",
    403: "the key may not use this model",
    404: "the provider knows no such model or path; check llm.model and llm.base_url",
    429: "the provider's rate limit or quota is reached",
}


class Transport:
    """Sends requests, keeping no connection or cookie between them. The caller sets a timeout."""

    def __init__(self, root: str, headers: dict[str, str], key: str, *, is_local: bool) -> None:
        self._root = root
        # A compressed reply could grow past the limit within one chunk.
        self._headers = headers | {
            "User-Agent": "dipecs",
            "Accept-Encoding": "identity",
            "Content-Type": "application/json",
        }
        self._key = key
        self._uses_proxy = not is_local
        self._tls = ssl.create_default_context()  # the system's roots, or SSL_CERT_FILE
        try:
            self._session()
        except (ImportError, ValueError, httpx.InvalidURL):
            raise LlmSetupError(
                "the proxy in the environment is unusable: expected an http:// or https:// one"
            ) from None

    def _session(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            headers=self._headers,
            verify=self._tls,
            trust_env=self._uses_proxy,
            follow_redirects=False,
            timeout=None,
        )

    async def exchange(
        self, path: str, max_bytes: int, *, body: Any = None, query: dict[str, str] | None = None
    ) -> Any:
        """Post ``body``, or get if there is none, and return the reply's JSON."""
        # As ASCII, because httpx cannot encode the lone surrogates of an undecodable argument.
        method, posted = ("GET", None) if body is None else ("POST", to_json(body))
        try:
            async with (
                self._session() as session,
                session.stream(method, self._root + path, content=posted, params=query) as response,
            ):
                content = await _read(response, max_bytes)
        except (httpx.ConnectError, httpx.ProxyError, httpx.InvalidURL) as error:
            problem = LlmError(f"cannot connect to the provider: {_cause(error)}", was_sent=False)
        except (httpx.HTTPError, OSError):
            problem = LlmError("the connection to the provider broke off")
        else:
            if response.status_code != httpx.codes.OK:
                raise self._refusal(response, content or b"")
            if content is None:
                raise LlmError(f"the reply is larger than {max_bytes >> 10} KiB")
            try:
                return parse_json(content)
            except FormatError:
                problem = LlmError("the reply is not JSON; check llm.base_url")
        # Raised out here, because httpx's errors hold the request, and so the key.
        raise problem

    def _refusal(self, response: httpx.Response, content: bytes) -> LlmError:
        status = response.status_code
        if 300 <= status < 400:
            meaning = "the provider redirects, which is never followed; check llm.base_url"
        else:
            meaning = _MEANINGS.get(status, "the provider failed")
        message, delay = _read_error(content)
        if status in (401, 403):  # these quote parts of the key
            message = ""
        elif self._key:
            message = message.replace(self._key, "[key]")
        return LlmError(
            f"HTTP {status}: {meaning}",
            status=status,
            retry_after_secs=_wait_secs(response.headers.get("Retry-After", delay)),
            detail="".join(c if c.isprintable() else " " for c in message[:_MAX_DETAIL_CHARS]),
        )


async def _read(response: httpx.Response, max_bytes: int) -> bytes | None:
    content = bytearray()
    # Cancelling unwinds httpx's nested generators, which a break would leave to the collector.
    with trio.CancelScope() as reading:
        async for chunk in response.aiter_raw():
            content += chunk
            if len(content) > max_bytes:
                reading.cancel()
    return None if len(content) > max_bytes else bytes(content)


def _read_error(content: bytes) -> tuple[str, str]:
    """The message, and the delay that Gemini gives in the body in place of ``Retry-After``."""
    message = content.decode(errors="replace")
    with contextlib.suppress(FormatError, LookupError, TypeError, AttributeError):
        error = parse_json(content)["error"]
        message = str(error["message"])
        for detail in error["details"]:
            if "retryDelay" in detail:
                return message, detail["retryDelay"].removesuffix("s")
    return message, ""


def _wait_secs(text: str) -> float:
    """Parse ``Retry-After`` as seconds or an HTTP date. Anything else gives 0."""
    secs = 0.0
    try:
        secs = float(text)
    except ValueError:
        with contextlib.suppress(ValueError, OverflowError):
            secs = email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    return 0 if math.isnan(secs) else min(max(secs, 0), MAX_RETRY_AFTER_SECS)


def _cause(error: BaseException | None) -> str:
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({error.verify_message.rstrip('.')})"
        if isinstance(error, ssl.SSLError):
            return "it does not speak TLS; check llm.base_url"
        if isinstance(error, OSError) and error.errno:
            return os.strerror(error.errno) if error.errno > 0 else "its name does not resolve"
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
    return "check llm.base_url, the network and any proxy"
