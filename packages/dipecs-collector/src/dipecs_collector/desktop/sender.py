"""Which app a notification comes from."""

import os
from pathlib import Path

import attrs

from dipecs_collector.desktop.apps import Apps
from dipecs_spec.host.processes import parse_stat

# These send on behalf of others. The kernel cuts a process's name to 15 bytes.
_TOOLS = frozenset({"notify-send", "dunstify", "fyi", "gdbus", "dbus-send", "busctl"})
_PROXIES = frozenset({"xdg-dbus-proxy", "xdg-desktop-por"})
_MAX_ANCESTORS = 64


@attrs.frozen
class Sender:
    pid: int
    name: str = attrs.field(repr=False)
    parent: int


def read_sender(pid: int) -> Sender | None:
    """None if the process has gone."""
    try:
        stat = parse_stat(Path(f"/proc/{pid}/stat").read_bytes())
    except OSError:
        return None
    return Sender(pid, stat.name.decode(errors="replace"), stat.parent)


def is_watched(apps: Apps, sender: Sender | None) -> bool:
    """Whether the scope lets this sender through.

    A tool has often exited before the bus can be asked for its pid. So that the answer does not
    depend on that race, tools and proxies always pass.
    """
    if apps.scope is None or sender is None or sender.name in _TOOLS | _PROXIES:
        return True
    if apps.find(sender.pid):
        return True
    for _ in range(_MAX_ANCESTORS):
        if sender is None:
            break
        if sender.pid == apps.scope:
            return True
        sender = read_sender(sender.parent)
    return False


def sending_app(apps: Apps, sender: Sender | None, desktop_entry: str, app_name: str) -> str | None:
    """The process goes before ``app_name``, which is free text: some players put the song there."""
    uid = os.getuid()
    if desktop_entry:
        return apps.app_named(desktop_entry, uid)
    if sender and sender.name not in _TOOLS | _PROXIES and (process := apps.find(sender.pid)):
        return process.app
    if app_name and app_name not in _TOOLS:
        return apps.app_named(app_name, uid)
    if sender and sender.name in _TOOLS and (parent := apps.find(sender.parent)):
        return parent.app
    return app_name or None
