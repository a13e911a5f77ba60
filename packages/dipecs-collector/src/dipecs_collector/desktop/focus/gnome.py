"""Follow the focus on GNOME, through an xattr that Mutter sets on each app's cgroup.

``user.xdg.inactive-since`` is -1 on the unit whose window has the focus, and a time on the rest.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from dipecs_collector.desktop.focus.window import FocusUnsupported, Report, Window
from dipecs_collector.linux.inotify import Inotify, Mask
from dipecs_spec import Feed

_ATTRIBUTE = "user.xdg.inactive-since"
_FOCUSED = b"-1"
_MAX_PIDS = 256
# app[-LAUNCHER]-ID-RANDOM.scope or app[-LAUNCHER]-ID[@RANDOM].service, with "-" in ID escaped.
_APP_UNIT = re.compile(r"app-(?:[^-.]+-)??(?P<id>[^-@]+)(?:-[^-]+\.scope|(?:@.*)?\.service)")
_SNAP_UNIT = re.compile(r"snap\.(?P<id>[^.]+)\..+\.scope")


def user_cgroup() -> Path:
    uid = os.getuid()
    hybrid = Path("/sys/fs/cgroup/unified")
    root = hybrid if hybrid.is_dir() else hybrid.parent
    return root / f"user.slice/user-{uid}.slice/user@{uid}.service"


async def follow(feed: Feed, report: Report) -> None:
    if not (root := user_cgroup()).is_dir():
        raise FocusUnsupported(
            "GNOME tells the focus only under a systemd user manager on cgroup v2"
        )
    with Inotify() as inotify:
        marked = set(_marked_units(root, inotify))
        feed.ready("GNOME cgroup attribute")
        newly_marked = marked
        focused = None
        while True:
            # A crashed shell leaves its mark behind, so the latest mark wins.
            if newly_marked or focused not in marked:
                focused = min(newly_marked) if len(newly_marked) == 1 else None
                report(_window(focused) if focused else None)
            touched = {change.name for change in await inotify.changes()}
            before, marked = marked, set(_marked_units(root, inotify))
            newly_marked = marked - before or {unit for unit in marked if unit.name in touched}


def _marked_units(folder: Path, inotify: Inotify) -> Iterator[Path]:
    """Yield the units marked as focused, and add an inotify watch to every slice."""
    try:
        inotify.watch(folder, Mask.ATTRIB | Mask.CREATE | Mask.DELETE)
        entries = list(folder.iterdir())
    except FileNotFoundError:
        return
    for entry in entries:
        if entry.suffix == ".slice":
            yield from _marked_units(entry, inotify)
        elif entry.suffix in (".scope", ".service"):
            with contextlib.suppress(OSError):  # never focused, or just ended
                if os.getxattr(entry, _ATTRIBUTE) == _FOCUSED:
                    yield entry


def _window(unit: Path) -> Window:
    try:
        pids = (unit / "cgroup.procs").read_text().split()
    except OSError:
        pids = []
    # A unit this large is a terminal's, and its processes do not say whose window it is.
    owners = tuple(map(int, pids)) if len(pids) <= _MAX_PIDS else ()
    return Window(name=app_of_unit(unit.name), pids=owners)


def app_of_unit(unit: str) -> str:
    """The app that a unit is named after, or nothing."""
    named = _APP_UNIT.fullmatch(unit) or _SNAP_UNIT.fullmatch(unit)
    if not named:
        return ""
    name = re.sub(rb"\\x([0-9a-f]{2})", lambda m: bytes([int(m[1], 16)]), os.fsencode(named["id"]))
    return name.decode(errors="replace")
