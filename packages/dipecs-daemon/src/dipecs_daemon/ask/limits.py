"""The config changes that a language model may make. It may change no key that is not listed."""

from collections.abc import Callable

from dipecs_daemon.config.restrictions import SAFETY_SOURCES, STRICTEST_FIRST
from dipecs_daemon.config.schema import Config
from dipecs_daemon.editing.values import Value, values_of
from dipecs_spec import WarmingSettings

_ALLOWED: dict[str, Callable[[Value, Value], bool]] = {
    "policy.ignored_apps": lambda old, new: True,
    "policy.warm_on_battery": lambda old, new: True,
    "memory.protected": lambda old, new: True,
    "warming.hourly_budget_mb": lambda old, new: (
        new <= max(old, WarmingSettings().hourly_budget_mb)
    ),
    "policy.mode": lambda old, new: STRICTEST_FIRST.index(new) < STRICTEST_FIRST.index(old),
    "policy.blocked_actions": lambda old, new: set(old) <= set(new),
    "sources.exclude_folders": lambda old, new: set(old) <= set(new),
    "sources.disabled": lambda old, new: (
        set(old) <= set(new) and not SAFETY_SOURCES & (set(new) - set(old))
    ),
}
EDITABLE_KEYS = tuple(_ALLOWED)


def forbidden_changes(before: Config, after: Config) -> list[str]:
    """List the keys that changed in a way that a model is not allowed to change them."""
    old = values_of(before)
    return [
        key
        for key, new in values_of(after).items()
        if new != old[key] and not (key in _ALLOWED and _ALLOWED[key](old[key], new))
    ]
