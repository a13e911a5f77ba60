"""``dipecs warm``, ``keep``, ``release`` and ``approve``: act now, through the policy."""

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import complete_app, with_daemon
from dipecs_daemon.cli.output import columns, show
from dipecs_daemon.clock import now_ms
from dipecs_daemon.control.messages import Actuation, Approve, GetStatus, Keep, Release, Warm
from dipecs_daemon.control.protocol import ControlError
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.views.text import action_phrase, result_sentence
from dipecs_spec import DecisionRecord


def _act(daemon: Connection, as_json: bool, request: Actuation[DecisionRecord]) -> None:
    try:
        record = daemon.call(request)
    except ControlError as denial:
        assert denial.record
        show(as_json, denial.record, [])
        raise Failure(
            f"will not {action_phrase(denial.record.verdicts[0].action)}: {denial}"
        ) from None
    show(as_json, record, map(result_sentence, record.results))
    if not record.results:
        raise Failure(f"the action did not run to its end ({record.error or record.outcome})")
    if not all(result.success for result in record.results):
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("app", shell_complete=complete_app)
@with_daemon
def warm(daemon: Connection, as_json: bool, app: str) -> None:
    """Load what APP reads as it starts. It is not started."""
    _act(daemon, as_json, Warm(app=app))


@click.command()
@click.argument("app", shell_complete=complete_app)
@with_daemon
def keep(daemon: Connection, as_json: bool, app: str) -> None:
    """Protect the running APP when memory runs short, for one lease."""
    daemon.require_daemon()
    _act(daemon, as_json, Keep(app=app))


@click.command()
@click.argument("app", shell_complete=complete_app)
@click.option("--max-mb", type=click.IntRange(1, 2**30), help="Release this many MiB at most.")
@with_daemon
def release(daemon: Connection, as_json: bool, app: str, max_mb: int | None) -> None:
    """Page out the memory of the running APP. It keeps running."""
    daemon.require_daemon()
    _act(daemon, as_json, Release(app=app, max_bytes=max_mb and max_mb * 2**20))


@click.command()
@click.argument("which", metavar="[ID|APP]", required=False)
@with_daemon
def approve(daemon: Connection, as_json: bool, which: str | None) -> None:
    """List the actions that wait, or let one of them run, once."""
    daemon.require_daemon()
    waiting = daemon.call(GetStatus()).waiting
    if which is None:
        rows = [
            (each.id, action_phrase(each.action), f"{(each.expires_ms - now_ms()) // 1000} s left")
            for each in waiting
        ]
        show(as_json, {"waiting": waiting}, columns(rows) or ["No action is waiting."])
        return
    ids = [each.id for each in waiting if each.action.target == which]
    if len(ids) > 1:
        raise BadInput(f"{len(ids)} actions on that app wait; name one of {', '.join(ids)}")
    _act(daemon, as_json, Approve(id=ids[0] if ids else which))
