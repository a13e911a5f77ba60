"""Writes docs/control.schema.json from the message classes: ``python -m tools.control_schema``."""

import inspect
import json
import types
import typing
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import attrs

from dipecs_daemon.control.messages import Request
from dipecs_daemon.control.protocol import UUID, VERSION, ErrorCode
from dipecs_spec.decisions.intents import IntentType
from dipecs_spec.decisions.records import DecisionRecord
from dipecs_spec.fields import OPTIONAL

Schema: TypeAlias = dict[str, Any]

PATH = Path(__file__).parent.parent / "docs" / "control.schema.json"
_SCALARS = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    None: "null",
    types.NoneType: "null",
}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _object(properties: Schema, *optional: str) -> Schema:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "required": required, "properties": properties}


def _variant(name: str, held: Schema) -> Schema:
    return _object({name: held}) | {"additionalProperties": False}


class _Definitions:
    """Follows the rules of ``dipecs_spec.codec``. A class is defined where it is first met."""

    def __init__(self) -> None:
        self.named: dict[str, Schema] = {}
        #: The daemon reads any field with a default as optional, but leaves out only some.
        self.is_read = True
        self._classes: dict[str, type] = {}

    def of(self, kind: Any) -> Schema:
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is Annotated:
            return self.of(arguments[0]) | {
                "minimum": arguments[1].low,
                "maximum": arguments[1].high,
            }
        if origin in (tuple, frozenset):
            return {"type": "array", "items": self.of(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(arguments[1])}
        if kind == IntentType:
            return {"anyOf": [self._bare(member) for member in arguments]}
        if origin in (types.UnionType, typing.Union):
            tagged = sum(map(attrs.has, arguments)) > 1
            return {
                "anyOf": [
                    _variant(each.__name__, self.of(each))
                    if tagged and attrs.has(each)
                    else self.of(each)
                    for each in arguments
                ]
            }
        if kind is Any:
            return {}
        return {"type": _SCALARS[kind]} if kind in _SCALARS else self._class(kind)

    def fields(self, kind: type) -> Schema:
        fields = attrs.fields(kind)
        optional = [
            field.name
            for field in fields
            if field.metadata == OPTIONAL or (self.is_read and field.default is not attrs.NOTHING)
        ]
        return _object({field.name: self.of(field.type) for field in fields}, *optional)

    def _bare(self, kind: type) -> Schema:
        held = attrs.fields(kind)
        return _variant(kind.__name__, self.of(held[0].type)) if held else {"const": kind.__name__}

    def _class(self, kind: type) -> Schema:
        name = kind.__name__
        if self._classes.setdefault(name, kind) is not kind:
            name = f"{kind.__module__.rpartition('.')[2]}.{name}"
        if name not in self.named:
            is_enum = issubclass(kind, Enum)
            shape = {"enum": list(kind)} if is_enum else self.fields(kind)  # type: ignore[call-overload]
            self.named[name] = _description(kind) | shape
        return _ref(name)


def _description(kind: type) -> Schema:
    text = vars(kind).get("__doc__")
    return (
        {"description": " ".join(inspect.cleandoc(text).split()).replace("``", "`")} if text else {}
    )


def schema() -> Schema:
    definitions, operations = _Definitions(), Request.by_op
    identifier = {"type": "string", "pattern": f"^{UUID.pattern}$"}
    envelope = {"version": {"const": VERSION}, "id": identifier}
    lines = {}
    for op, kind in operations.items():
        args = definitions.fields(kind) | {"additionalProperties": False}
        line = envelope | {"op": {"const": op}, "args": args}
        optional = () if args["required"] else ("args",)
        lines[f"request.{op}"] = _description(kind) | _object(line, *optional)
    definitions.is_read = False
    for op, kind in operations.items():
        line = envelope | {"ok": {"const": True}, "data": definitions.of(kind.reply)}
        lines[f"reply.{op}"] = _object(line)
    error = {
        "code": definitions.of(ErrorCode),
        "message": definitions.of(str),
        "record": definitions.of(DecisionRecord),
    }
    refusal = {
        "id": {"anyOf": [identifier, {"type": "null"}]},
        "ok": {"const": False},
        "error": _object(error, "record"),
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A line on the DiPECS control socket, version {VERSION}",
        "description": "The answer to request.OP is reply.OP or error. Replies may gain keys.",
        "anyOf": [_ref("request"), _ref("reply")],
        "$defs": {
            "request": {"anyOf": [_ref(f"request.{op}") for op in operations]},
            "reply": {"anyOf": [*(_ref(f"reply.{op}") for op in operations), _ref("error")]},
            "error": _object(envelope | refusal),
            **lines,
            **dict(sorted(definitions.named.items())),
        },
    }


def _layout(value: Any, indent: str = "") -> str:
    """Indented JSON in which a part that is short stays on one line."""
    flat, inner = json.dumps(value), indent + "  "
    if len(indent + flat) <= 90 or not isinstance(value, dict | list):
        return flat
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _layout(item, inner) for item in value) + f"\n{indent}]"
    items = (f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(items) + f"\n{indent}}}"


if __name__ == "__main__":
    PATH.write_text(_layout(schema()) + "\n")
