"""The app that a desktop means by a name."""

from collections.abc import Iterable
from pathlib import Path

from dipecs_collector.apps.installed import AppIndex, normalize_app_name


def app_named(name: str, installed: AppIndex, running: Iterable[str]) -> str:
    """An installed app, else a running one, else the name as an id."""
    name = name.strip()
    if entry := installed.named(name) or installed.named(name := name.removesuffix(".desktop")):
        return entry.package or entry.id
    folded, apps = normalize_app_name(name), set(running)
    if name in apps:
        return name
    alike = (app for app in apps if folded in map(normalize_app_name, (app, Path(app).stem)))
    return min(alike, key=len, default=folded)
