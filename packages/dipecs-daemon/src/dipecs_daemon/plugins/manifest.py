"""Reads and validates a plugin's ``plugin.toml`` and its output schema."""

from enum import StrEnum
from pathlib import Path
from typing import Any

import attrs
import jsonschema
import referencing

from dipecs_daemon.config.spelling import match_choice, nearest_key, structure_settings
from dipecs_daemon.config.toml_text import read_toml
from dipecs_spec import (
    BUILT_IN_ACTIONS,
    PLUGIN_NAME,
    FormatError,
    RiskLevel,
    decode_text,
    parse_json,
)

MAX_SCHEMA_BYTES = 2**20


class PluginError(Exception):
    """Why a plugin cannot run. The text is shown in status."""


class Role(StrEnum):
    SOURCE = "source"
    BACKEND = "backend"
    ACTION = "action"


@attrs.frozen(kw_only=True)
class Manifest:
    """``provides`` maps the plugin's actions to risks. ``may_propose`` also takes built-ins."""

    command: tuple[str, ...]
    capabilities: frozenset[Role]
    output_schema: str
    may_propose: frozenset[str] = frozenset()
    provides: dict[str, RiskLevel] = attrs.field(factory=dict)


def read_manifest(folder: Path) -> Manifest:
    try:
        return _checked(structure_settings(read_toml(folder / "plugin.toml"), Manifest))
    except OSError as error:
        raise PluginError(f"plugin.toml: {error.strerror}") from None
    except FormatError as error:
        raise PluginError(f"plugin.toml: {error}") from None


def _checked(manifest: Manifest) -> Manifest:
    if not manifest.command:
        raise FormatError("command is empty")
    if manifest.provides and Role.ACTION not in manifest.capabilities:
        raise FormatError("provides needs the capability action")
    if any(e in BUILT_IN_ACTIONS or not PLUGIN_NAME.fullmatch(e) for e in manifest.provides):
        raise FormatError("a name in provides is a built-in action, or no plain word")
    known = [*BUILT_IN_ACTIONS, *manifest.provides]
    meant = frozenset(
        name if name in known else match_choice(name, known) for name in manifest.may_propose
    )
    if (unknown := min(meant.difference(known), default=None)) is not None:
        raise FormatError(
            f"may_propose has {unknown[:100]!r}, which is neither built in nor provided; "
            f"the nearest is {nearest_key(unknown, known)}"
        )
    return attrs.evolve(manifest, may_propose=meant)


def read_schema(folder: Path, manifest: Manifest) -> jsonschema.Draft202012Validator:
    path = folder / Path(manifest.output_schema).name
    try:
        if path.stat().st_size > MAX_SCHEMA_BYTES:
            raise FormatError("it is larger than 1 MiB")
        with path.open("rb") as file:
            schema: Any = parse_json("".join(decode_text(file, "surrogateescape")))
        jsonschema.Draft202012Validator.check_schema(schema)
    except OSError as error:
        raise PluginError(f"output_schema: {error.strerror}") from None
    except ValueError as error:
        raise PluginError(f"output_schema: {error}") from None
    except RecursionError:
        raise PluginError("output_schema: nested too deeply") from None
    except jsonschema.SchemaError as error:
        raise PluginError(f"output_schema is no JSON Schema at {error.json_path}") from None
    # With an empty registry, a $ref to another document fails and is not fetched.
    return jsonschema.Draft202012Validator(schema, registry=referencing.Registry())
