"""The TOML config. Every key has a default."""

import difflib
import os
import tomllib
import typing
from collections.abc import Iterable
from enum import Enum, StrEnum
from pathlib import Path
from typing import Annotated, Any

import attrs

from dipecs_daemon.errors import BadInput
from dipecs_daemon.places import default_config
from dipecs_spec.codec import FormatError, structure
from dipecs_spec.fields import Range
from dipecs_spec.llm import LlmSettings
from dipecs_spec.memory import MemorySettings
from dipecs_spec.plugins import PluginSettings
from dipecs_spec.verdicts import PolicySettings
from dipecs_spec.warming import WarmingSettings

MAX_CONFIG_BYTES = 2**20


class SourceName(StrEnum):
    """The sources that can be switched off."""

    PROC_EVENTS = "proc_events"
    EBPF = "ebpf"
    BINDER = "binder"
    FANOTIFY = "fanotify"
    PRESSURE = "pressure"
    SYSTEM = "system"
    NOTIFICATIONS = "notifications"
    SCREEN = "screen"
    FOCUS = "focus"


@attrs.frozen(kw_only=True)
class SourceSettings:
    disabled: frozenset[SourceName] = frozenset()
    exclude_folders: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        # A relative path would name another folder for each command, and exclude nothing.
        for folder in self.exclude_folders:
            if "\0" in folder or not os.path.expanduser(folder).startswith("/"):  # noqa: PTH111
                raise FormatError("expected paths that start with / or ~/ as exclude_folders")

    @property
    def excluded(self) -> list[Path]:
        return [Path(folder) for folder in self.exclude_folders]


@attrs.frozen(kw_only=True)
class Config:
    window_secs: Annotated[float, Range(0.1, 3600)] = 10
    keep_records: Annotated[int, Range(1, 1_000_000)] = 100_000
    policy: PolicySettings = attrs.field(factory=PolicySettings)
    warming: WarmingSettings = attrs.field(factory=WarmingSettings)
    memory: MemorySettings = attrs.field(factory=MemorySettings)
    sources: SourceSettings = attrs.field(factory=SourceSettings)
    llm: LlmSettings | None = None
    plugins: PluginSettings = attrs.field(factory=PluginSettings)


def load_config(path: Path | None) -> Config:
    """Read ``path``, or else the default file if there is one."""
    if path is None:
        path = default_config()
        if not path.exists():
            return Config()
    try:
        with path.open(encoding="utf-8-sig") as file:
            return parse_config(file.read(MAX_CONFIG_BYTES + 1))
    except OSError as error:
        raise BadInput(f"cannot read the config {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"the config {path} is not UTF-8 text; save it as UTF-8") from None
    except FormatError as error:
        raise BadInput(f"bad config {path}: {error}") from None


def parse_config(text: str) -> Config:
    """Raises ``FormatError``, which names the line or the key."""
    return structure(_spelled_right(parse_toml(text), Config, ""), Config)


def parse_toml(text: str) -> dict[str, Any]:
    if len(text) > MAX_CONFIG_BYTES:
        raise FormatError("it is larger than 1 MiB")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        last_line = text.rstrip().count("\n") + 1
        problem = str(error).replace("end of document", f"the end, line {last_line}")
        raise FormatError(f"not TOML: {problem}") from None


def key_name(spelling: str) -> str:
    """Letter case, and a dash for an underscore, make no difference."""
    return spelling.lower().replace("-", "_")


def choice(spelling: str, kind: type[Enum]) -> str:
    """The value that is meant, as ``ReleaseMemory`` by ``release_memory``; else the spelling."""
    values = {key_name(each.value).replace("_", ""): str(each.value) for each in kind}
    return values.get(key_name(spelling).replace("_", ""), spelling)


def _spelled_right(value: Any, kind: Any, prefix: str) -> Any:
    """Mend the spelling of keys and choices, and refuse keys that do not exist."""
    kind = _required(kind)
    if isinstance(value, list) and typing.get_args(kind):
        return [_spelled_right(item, typing.get_args(kind)[0], prefix) for item in value]
    if isinstance(value, str) and isinstance(kind, type) and issubclass(kind, Enum):
        return choice(value, kind)
    if not (isinstance(value, dict) and attrs.has(kind)):
        return value
    fields = attrs.fields_dict(kind)
    mended = {}
    for key, item in value.items():
        name = key_name(key)
        if name not in fields:
            raise unknown_key(prefix + key, config_keys())
        if name in mended:
            raise FormatError(f"{prefix + name} is set twice")
        mended[name] = _spelled_right(item, fields[name].type, f"{prefix}{name}.")
    return mended


def _required(kind: Any) -> Any:
    return typing.get_args(kind)[0] if type(None) in typing.get_args(kind) else kind


def config_keys(kind: Any = Config, prefix: str = "") -> dict[str, Any]:
    """Every table and key, dotted, with its type."""
    keys = {}
    for field in attrs.fields(kind):
        keys[prefix + field.name] = held = _required(field.type)
        if attrs.has(held):
            keys |= config_keys(held, f"{prefix}{field.name}.")
    return keys


def unknown_key(key: str, known: Iterable[str]) -> FormatError:
    """Names the nearest known key. Of two that are about as near, the one in the same table."""
    key = key[:100]
    table, _, name = key_name(key).rpartition(".")

    def likeness(other: str) -> float:
        other_table, _, other_name = other.rpartition(".")
        return (
            difflib.SequenceMatcher(None, name, other_name).ratio()
            + difflib.SequenceMatcher(None, table, other_table).ratio() / 3
        )

    return FormatError(f"unknown key {key!r}; the nearest is {max(known, key=likeness)}")
