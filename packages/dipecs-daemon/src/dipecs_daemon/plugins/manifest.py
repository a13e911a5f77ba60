"""What a plugin declares, in its ``plugin.toml``."""

import tomllib
from enum import StrEnum
from pathlib import Path
from typing import Any

import attrs
import jsonschema
import referencing

from dipecs_spec.codec import FormatError, parse_json, structure
from dipecs_spec.intents import BUILT_IN_ACTIONS, RiskLevel
from dipecs_spec.plugins import NAME


class PluginError(Exception):
    """Why a plugin cannot run. The text is shown in status."""


class Role(StrEnum):
    SOURCE = "source"
    BACKEND = "backend"
    ACTION = "action"


@attrs.frozen(kw_only=True)
class Manifest:
    """``may_propose`` names built-in actions or its own. ``provides`` gives its own their risk."""

    command: tuple[str, ...]
    capabilities: frozenset[Role]
    output_schema: str
    may_propose: frozenset[str] = frozenset()
    provides: dict[str, RiskLevel] = attrs.field(factory=dict)


def read_manifest(folder: Path) -> Manifest:
    try:
        document = tomllib.loads((folder / "plugin.toml").read_text(encoding="utf-8-sig"))
        manifest = structure(document, Manifest)
    except OSError as error:
        raise PluginError(f"plugin.toml: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise PluginError(f"plugin.toml: {error}") from None
    problems = {
        f"the keys are {', '.join(attrs.fields_dict(Manifest))}": (
            not document.keys() <= attrs.fields_dict(Manifest).keys()
        ),
        "command is empty": not manifest.command,
        "provides needs the capability action": (
            bool(manifest.provides) and Role.ACTION not in manifest.capabilities
        ),
        "a name in provides is a built-in action, or no plain word": any(
            name in BUILT_IN_ACTIONS or not NAME.fullmatch(name) for name in manifest.provides
        ),
        "may_propose names an action that is neither built in nor provided": (
            not manifest.may_propose <= {*BUILT_IN_ACTIONS, *manifest.provides}
        ),
    }
    for problem, holds in problems.items():
        if holds:
            raise PluginError(f"plugin.toml: {problem}")
    return manifest


def read_schema(folder: Path, manifest: Manifest) -> jsonschema.Draft202012Validator:
    try:
        schema: Any = parse_json((folder / Path(manifest.output_schema).name).read_bytes())
        jsonschema.Draft202012Validator.check_schema(schema)
    except OSError as error:
        raise PluginError(f"output_schema: {error.strerror}") from None
    except FormatError as error:
        raise PluginError(f"output_schema: {error}") from None
    except jsonschema.SchemaError as error:
        raise PluginError(f"output_schema is no JSON Schema at {error.json_path}") from None
    # With an empty registry, a $ref to another document fails and is not fetched.
    return jsonschema.Draft202012Validator(schema, registry=referencing.Registry())
