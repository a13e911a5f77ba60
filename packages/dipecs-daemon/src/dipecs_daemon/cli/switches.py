"""``dipecs pause``, ``resume``, ``undo`` and ``forget``: stay in control."""

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import complete_app, with_daemon
from dipecs_daemon.cli.output import show
from dipecs_daemon.control.messages import Forget, GetStatus, Pause, Predict, Resume, Undo, Why
from dipecs_daemon.views.standing import known_apps, meant_by
from dipecs_spec.fields import app_id


@click.command()
@with_daemon
def pause(daemon: Connection, as_json: bool) -> None:
    """Undo every change, and make no more until `dipecs resume`."""
    answer = daemon.call(Pause())
    show(as_json, answer, [f"Paused. Changes undone: {answer.undone}."])


@click.command()
@with_daemon
def resume(daemon: Connection, as_json: bool) -> None:
    """Act again after `dipecs pause`."""
    answer = daemon.call(Resume())
    told = "Still paused: root has paused the daemon for everyone." if answer.paused else "Resumed."
    show(as_json, answer, [told])


@click.command()
@with_daemon
def undo(daemon: Connection, as_json: bool) -> None:
    """Undo every change to a process, also those that a killed daemon left."""
    answer = daemon.call(Undo())
    show(as_json, answer, [f"Changes undone: {answer.undone}."])


@click.command()
@click.argument("app", required=False, shell_complete=complete_app)
@with_daemon
def forget(daemon: Connection, as_json: bool, app: str | None) -> None:
    """Erase APP, or everything, from the model, the profiles and the records."""
    histories = daemon.each_history()
    known = app and next(filter(None, (_known_as(each, app_id(app)) for each in histories)), None)
    answer, *_ = [each.call(Forget(app=known or app)) for each in histories]
    told = f"Forgot {known or 'everything'}." if known or app is None else None
    show(as_json, answer, [told or f"No app called {answer.app} was known."])


def _known_as(daemon: Connection, name: str) -> str | None:
    if daemon.call(Why(app=name, limit=1)).decisions:
        return name
    forecast = daemon.call(Predict(count=100)).predictions
    return meant_by(name, known_apps(daemon.call(GetStatus()), forecast))
