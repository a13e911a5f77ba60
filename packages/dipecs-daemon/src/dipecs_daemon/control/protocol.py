"""The lines on the control socket: their envelope, their limits and their error codes."""

import re
from enum import StrEnum
from typing import Any

import attrs

from dipecs_daemon.control.messages import Request
from dipecs_spec import DecisionRecord, FormatError, parse_json, structure, to_json, unstructure

VERSION = 1
MAX_REQUEST_BYTES = 64 * 1024
MAX_DEPTH = 16

UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)


class ErrorCode(StrEnum):
    MALFORMED = "malformed"
    TOO_DEEP = "too_deep"
    TOO_LARGE = "too_large"
    UNSUPPORTED_VERSION = "unsupported_version"
    INVALID_ID = "invalid_id"
    UNKNOWN_OP = "unknown_op"
    INVALID_ARGS = "invalid_args"
    DENIED = "denied"
    NOT_FOUND = "not_found"
    CONFLICT = "conflict"
    RATE_LIMITED = "rate_limited"
    BUSY = "busy"
    TIMEOUT = "timeout"
    STORAGE = "storage"
    INTERNAL = "internal"


class ControlError(Exception):
    """The daemon's refusal. A ``denied`` action comes with its ``record``."""

    def __init__(self, code: ErrorCode, message: str, record: DecisionRecord | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.record = record


def parse_envelope(line: bytes) -> dict[str, Any]:
    try:
        text = line.decode()
        depth = 0
        for token in _STRING_OR_BRACKET.findall(text):
            depth += (token in "[{") - (token in "]}")
            if depth > MAX_DEPTH:
                raise ControlError(ErrorCode.TOO_DEEP, f"JSON may nest {MAX_DEPTH} levels deep")
        envelope = parse_json(text)
    except UnicodeDecodeError:
        raise ControlError(ErrorCode.MALFORMED, "a request is UTF-8") from None
    except FormatError as error:
        raise ControlError(ErrorCode.MALFORMED, str(error)) from None
    if not isinstance(envelope, dict):
        raise ControlError(ErrorCode.MALFORMED, "a request is a JSON object")
    return envelope


def request_id(envelope: dict[str, Any]) -> str | None:
    given = envelope.get("id")
    return given if isinstance(given, str) and UUID.fullmatch(given) else None


def parse_request(envelope: dict[str, Any]) -> Request[object]:
    version, op, args = envelope.get("version"), envelope.get("op"), envelope.get("args", {})
    if type(version) is not int or version != VERSION:
        raise ControlError(ErrorCode.UNSUPPORTED_VERSION, f"version must be {VERSION}")
    if request_id(envelope) is None:
        raise ControlError(ErrorCode.INVALID_ID, "id must be a UUID")
    if not isinstance(op, str) or op not in Request.by_op:
        raise ControlError(ErrorCode.UNKNOWN_OP, f"op must be one of {', '.join(Request.by_op)}")
    kind: Any = Request.by_op[op]
    # A misspelt ``args`` or ``app`` must not turn "forget this" into "forget everything".
    if "args" not in envelope and len(envelope) > len(("version", "id", "op")):
        raise ControlError(ErrorCode.INVALID_ARGS, "arguments go in an object named args")
    if isinstance(args, dict) and not args.keys() <= attrs.fields_dict(kind).keys():
        known = ", ".join(attrs.fields_dict(kind)) or "no arguments"
        raise ControlError(ErrorCode.INVALID_ARGS, f"{op} takes {known}")
    try:
        request: Request[object] = structure(args, kind)
    except FormatError as error:
        raise ControlError(ErrorCode.INVALID_ARGS, f"args: {error}") from None
    return request


def request_line(identifier: str, request: Request[Any]) -> bytes:
    return _line(id=identifier, op=request.op, args=unstructure(request))


def reply_line(identifier: str | None, answer: object) -> bytes:
    if not isinstance(answer, ControlError):
        return _line(id=identifier, ok=True, data=unstructure(answer))
    error: dict[str, object] = {"code": answer.code, "message": str(answer)}
    if answer.record:
        error["record"] = answer.record
    return _line(id=identifier, ok=False, error=error)


def _line(**fields: object) -> bytes:
    return to_json({"version": VERSION, **fields}).encode() + b"\n"
