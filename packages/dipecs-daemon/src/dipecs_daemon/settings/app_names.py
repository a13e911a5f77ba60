"""Finds the app id behind a name that a person uses. None of it leaves the machine."""

import contextlib
import os

from dipecs_collector.installed_apps import normalised
from dipecs_collector.tracker import AppTracker
from dipecs_daemon.config import Config
from dipecs_daemon.control.messages import GetStatus
from dipecs_daemon.errors import BadInput
from dipecs_daemon.offline import perform_offline
from dipecs_daemon.settings.editor import Editor


class AppNames:
    """Make one outside ``trio.run``: reading a stopped daemon's profiles starts its own."""

    def __init__(self, editor: Editor) -> None:
        status = editor.status
        if status is None:
            with contextlib.suppress(BadInput):
                status = perform_offline(editor.places, Config(), GetStatus())
        self._seen = {*status.running, *status.profiles} if status else set()

    def find(self, name: str) -> str | None:
        """None unless such an app is installed, running or has a profile."""
        if name in self._seen:
            return name
        uid = os.geteuid()
        with AppTracker(scope=os.getpid()) as tracker:
            app = tracker.app_named(name, uid)
            is_installed = app != normalised(name) or bool(tracker.executable_of(app, uid))
        if app in self._seen:
            return app
        alike = [each for each in self._seen if normalised(name) in _short_names(each)]
        if len(alike) == 1 and app == normalised(name):
            return alike[0]
        return app if is_installed else None


def _short_names(app: str) -> tuple[str, str]:
    """``org.blender.Blender`` is called by its end, and ``backup.py`` by its start."""
    start, _, end = app.rpartition(".")
    return normalised(app), normalised(end if "." in start else start or app)
