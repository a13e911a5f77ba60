"""What a model may do to the config, judged on the result. A key not named here is closed to it."""

from collections.abc import Callable

from dipecs_daemon.config.restrictions import SAFETY_SOURCES, STRICTEST_FIRST
from dipecs_daemon.config.schema import Config
from dipecs_daemon.editing.values import Value, values_of
from dipecs_spec import WarmingSettings

_MAY_GO: dict[str, Callable[[Value, Value], bool]] = {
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
OPEN_KEYS = tuple(_MAY_GO)


def overstepped(before: Config, after: Config) -> list[str]:
    """The keys that went where no model may take them."""
    old = values_of(before)
    return [
        key
        for key, new in values_of(after).items()
        if new != old[key] and not (key in _MAY_GO and _MAY_GO[key](old[key], new))
    ]
