"""``dipecs pause``, ``resume``, ``undo`` and ``forget``: stay in control."""

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import with_daemon
from dipecs_daemon.cli.output import show
from dipecs_daemon.control.messages import Forget, Pause, Resume, Undo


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
    show(as_json, daemon.call(Resume()), ["Resumed."])


@click.command()
@with_daemon
def undo(daemon: Connection, as_json: bool) -> None:
    """Undo every change to a process, also those that a killed daemon left."""
    answer = daemon.call(Undo())
    show(as_json, answer, [f"Changes undone: {answer.undone}."])


@click.command()
@click.argument("app", required=False)
@with_daemon
def forget(daemon: Connection, as_json: bool, app: str | None) -> None:
    """Erase APP, or everything, from the model, the profiles and the records."""
    answer = daemon.call(Forget(app=app))
    show(as_json, answer, [f"Forgot {'everything' if app is None else answer.app}."])
