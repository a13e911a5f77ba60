"""``dipecs pause``, ``resume``, ``undo`` and ``forget``: stay in control."""

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import complete_app, with_daemon
from dipecs_daemon.cli.output import show
from dipecs_daemon.control.messages import Forget, Pause, Resume, Undo


@click.command()
@with_daemon
def pause(daemon: Connection, as_json: bool) -> None:
    """Undo every change, and make no more until `dipecs resume`."""
    answer = daemon.call(Pause())
    show(as_json, answer, [f"Paused. Changes undone: {answer.undone}.", *answer.unrestored])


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
    show(as_json, answer, [f"Changes undone: {answer.undone}.", *answer.unrestored])
    if answer.unrestored:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("app", required=False, shell_complete=complete_app)
@with_daemon
def forget(daemon: Connection, as_json: bool, app: str | None) -> None:
    """Erase APP, or everything, from the model, the profiles and the records."""
    answers = [each.call(Forget(app=app)) for each in daemon.each_history()]
    answer = next((each for each in answers if each.was_known), answers[0])
    if answer.was_known or app is None:
        lines = [f"Forgot {answer.app or 'everything'}."]
    else:
        lines = [f"No app called {answer.app} was known."]
    if copies := sum(each.damaged_copies for each in answers):
        lines.append(
            f"Corrupt state files that were set aside, and may still name it: {copies}."
            " `dipecs forget` deletes them when the daemon's own user erases something."
        )
    show(as_json, answer, lines)
