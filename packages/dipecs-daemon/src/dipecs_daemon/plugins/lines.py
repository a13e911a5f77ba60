"""The JSON lines that a plugin may print."""

from typing import Any, TypeAlias

import attrs

from dipecs_daemon.plugins.manifest import Role
from dipecs_daemon.plugins.versions import Version
from dipecs_spec import (
    PLUGIN_NAME,
    FormatError,
    Outcome,
    Probability,
    RawEvent,
    Unsigned,
    parse_json,
    structure,
)

MAX_EVIDENCE_KEYS = 8


@attrs.frozen
class Ready:
    pass


@attrs.frozen
class Event:
    event: RawEvent


@attrs.frozen(kw_only=True)
class Propose:
    """``window_id`` says whose window this answers. Without it, it is for the daemon's user."""

    action: str
    target: str
    confidence: Probability
    max_bytes: Unsigned | None = None
    window_id: str | None = None


@attrs.frozen(kw_only=True)
class Result:
    id: int
    outcome: Outcome
    evidence: dict[str, int] = attrs.field(factory=dict)


Line: TypeAlias = Ready | Event | Propose | Result

_KINDS: dict[str, tuple[type[Line], Role]] = {
    "event": (Event, Role.SOURCE),
    "propose": (Propose, Role.BACKEND),
    "result": (Result, Role.ACTION),
}


def parse_line(text: bytes, version: Version) -> Line:
    """Parse a line and check it against the manifest. A ``FormatError`` never quotes it."""
    data = parse_json(text)
    name = data.get("type") if isinstance(data, dict) else None
    if name == "ready":
        return Ready()
    if not isinstance(name, str) or name not in _KINDS:
        raise FormatError(f"type must be one of ready, {', '.join(_KINDS)}")
    kind, role = _KINDS[name]
    if role not in version.manifest.capabilities:
        raise FormatError(f"{name} needs the capability {role}")
    if not _matches_schema(data, version):
        raise FormatError("it breaks the plugin's own output_schema")
    line: Line = structure(data, kind)
    if isinstance(line, Propose) and line.action not in version.manifest.may_propose:
        raise FormatError("the action is not in may_propose")
    if isinstance(line, Result) and not (
        len(line.evidence) <= MAX_EVIDENCE_KEYS and all(map(PLUGIN_NAME.fullmatch, line.evidence))
    ):
        raise FormatError(f"evidence has up to {MAX_EVIDENCE_KEYS} numbers, named by plain words")
    return line


def _matches_schema(data: Any, version: Version) -> bool:
    try:
        return version.schema.is_valid(data)
    except Exception:  # a dangling or circular $ref
        return False
