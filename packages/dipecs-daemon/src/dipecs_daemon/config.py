"""The TOML config. Every key has a default."""

import difflib
import tomllib
import typing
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
    if len(text) > MAX_CONFIG_BYTES:
        raise FormatError("it is larger than 1 MiB")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"not TOML: {error}") from None
    return structure(_spelled_right(document, Config, ""), Config)


def _spelled_right(value: Any, kind: Any, prefix: str) -> Any:
    """Mend the letter case of keys and choices, and refuse keys that do not exist."""
    if typing.get_args(kind) and type(None) in typing.get_args(kind):
        kind = typing.get_args(kind)[0]
    if isinstance(value, list) and typing.get_args(kind):
        return [_spelled_right(item, typing.get_args(kind)[0], prefix) for item in value]
    if isinstance(value, str) and isinstance(kind, type) and issubclass(kind, Enum):
        return next((each.value for each in kind if each.value.lower() == value.lower()), value)
    if not (isinstance(value, dict) and attrs.has(kind)):
        return value
    fields = attrs.fields_dict(kind)
    mended = {}
    for key, item in value.items():
        name = key.lower().replace("-", "_")
        if name not in fields:
            raise FormatError(f"unknown key {prefix + key!r}; {_nearest_key(prefix, name)}")
        if name in mended:
            raise FormatError(f"{prefix + name} is set twice")
        mended[name] = _spelled_right(item, fields[name].type, f"{prefix}{name}.")
    return mended


def config_keys(kind: Any = Config, prefix: str = "") -> list[str]:
    """Every table and key, dotted."""
    keys = []
    for field in attrs.fields(kind):
        keys.append(prefix + field.name)
        for table in filter(attrs.has, (field.type, *typing.get_args(field.type))):
            keys += config_keys(table, f"{prefix}{field.name}.")
    return keys


def _nearest_key(prefix: str, name: str) -> str:
    def likeness(key: str) -> tuple[float, bool]:
        last = key.rpartition(".")[2]
        return difflib.SequenceMatcher(None, name, last).ratio(), key.startswith(prefix)

    return f"the nearest is {max(config_keys(), key=likeness)}"
