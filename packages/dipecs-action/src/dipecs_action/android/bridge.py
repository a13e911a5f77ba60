"""A client of the original's collector app, which takes signed actions over TCP.

The app's ping and its older envelope both carry the key itself, so neither is spoken here.
"""

import hmac
import re
import time
from collections.abc import Mapping
from typing import Self

import attrs
import trio

from dipecs_spec.codec import FormatError, parse_json, to_json
from dipecs_spec.decisions.actions import AuthorizedAction, Effect, Outcome
from dipecs_spec.decisions.intents import ActionType
from dipecs_spec.evidence import Forwarded

DEFAULT_PORT = 46321
FRESH_MS = 60_000
TIMEOUT_SECS = 5
MAX_REPLY_BYTES = 4096
HEARTBEAT = "work:collector_heartbeat"
_PREFIX = "DIPECS_ANDROID_ACTION_BRIDGE_"

#: The targets with which the app acts on itself alone. Given a package, it would open that app
#: on the screen, or delete its cached files; "page" and "cache:all" reach the whole phone.
_OWN_TARGETS = {
    ActionType.PRE_WARM_PROCESS: re.compile(r"own:[\w:-]+"),
    ActionType.KEEP_ALIVE: re.compile(r"work:[\w:-]+"),
    ActionType.RELEASE_MEMORY: re.compile(r"cache:(prefetch|volatile)"),
}


def is_collector_target(target: str) -> bool:
    return any(pattern.fullmatch(target) for pattern in _OWN_TARGETS.values())


def envelope(action: str, key: str, issued_at_ms: int) -> bytes:
    """Build a signed request. ``action`` is JSON, and is signed and sent as a string."""
    expires_at_ms = issued_at_ms + FRESH_MS
    signed = (
        f"dipecs.android.bridge.execute.v1\nissued_at_ms:{issued_at_ms}\n"
        f"expires_at_ms:{expires_at_ms}\naction:{len(action.encode())}:{action}"
    )
    tag = hmac.new(key.encode(errors="surrogateescape"), signed.encode(), "sha256").hexdigest()
    message = {
        "message_type": "execute",
        "issued_at_ms": issued_at_ms,
        "expires_at_ms": expires_at_ms,
        "auth": {"hmac_sha256": tag},
        "action": action,
    }
    return to_json(message).encode()


@attrs.frozen
class CollectorBridge:
    host: str
    port: int
    key: str = attrs.field(repr=False)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self | None:
        """The bridge that the environment enables, if any. Raises ``FormatError``."""

        def value(name: str) -> str:
            return environment.get(_PREFIX + name, "").strip()

        if value("ENABLED").lower() not in ("1", "true", "yes", "on"):
            return None
        port = value("PORT") or str(DEFAULT_PORT)
        if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
            raise FormatError(f"{_PREFIX}PORT must be a number from 1 to 65535")
        if not value("TOKEN"):
            raise FormatError(f"{_PREFIX}TOKEN must be set to the collector app's token")
        return cls(value("HOST") or "127.0.0.1", int(port), value("TOKEN"))

    async def __call__(self, authorized: AuthorizedAction) -> Effect:
        """Send the action. As in the original, KeepAlive for any app keeps the collector."""
        kind, target = authorized.action.action_type, authorized.action.target or ""
        if kind is ActionType.KEEP_ALIVE and not is_collector_target(target):
            target = HEARTBEAT
        if kind not in _OWN_TARGETS or not _OWN_TARGETS[kind].fullmatch(target):
            detail = "the collector app cannot do that unseen and harmlessly; use dipecsd --adb"
            return Effect(Outcome.UNSUPPORTED, detail)
        now_ms = time.time_ns() // 1_000_000
        action = {
            "intent_id": authorized.intent_id,
            "coord": {"window_ordinal": 0, "intent_ordinal": 0, "action_ordinal": 0},
            "action": {"action_type": kind, "target": target, "urgency": authorized.action.urgency},
            "effect": "LocalStateChange",
            "authorized_at_ms": now_ms,
        }
        try:
            with trio.fail_after(TIMEOUT_SECS):
                reply = await self._exchange(envelope(to_json(action), self.key, now_ms))
        except trio.TooSlowError:
            return Effect(Outcome.FAILED, f"the collector app did not answer in {TIMEOUT_SECS} s")
        except (OSError, UnicodeError, trio.BrokenResourceError):
            forward = f"adb forward tcp:{self.port} tcp:{DEFAULT_PORT}"
            return Effect(Outcome.FAILED, f"the collector app cannot be reached; try `{forward}`")
        return _effect(reply)

    async def _exchange(self, request: bytes) -> object:
        """Send a request and read until the reply parses, as the app may not hang up."""
        async with await trio.open_tcp_stream(self.host, self.port) as stream:
            await stream.send_all(request)
            await stream.send_eof()
            reply = b""
            while len(reply) < MAX_REPLY_BYTES and (
                chunk := await stream.receive_some(MAX_REPLY_BYTES - len(reply))
            ):
                reply += chunk
                try:
                    return parse_json(reply)
                except FormatError:
                    continue
        return None


def _effect(reply: object) -> Effect:
    """The reply is not signed, and its texts can name files, so none of them is kept."""
    match reply:
        case {"status": "ok", "latency_us": int(us)} if 0 <= us < 2**63:
            return Effect(Outcome.DONE, None, Forwarded(latency_us=int(us)))
        case {"status": "ok"}:
            return Effect(Outcome.DONE, None, Forwarded())
        case {"status": "rejected"}:
            detail = "the collector app rejected the request; check the token and both clocks"
        case {"status": "error"}:
            detail = "the collector app could not do it; its own log says why"
        case _:
            detail = "the collector app gave no valid reply; check the token and the port"
    return Effect(Outcome.FAILED, detail)
