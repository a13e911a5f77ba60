"""``dipecs warm``, ``keep``, ``release`` and ``approve``: run an action if the policy allows."""

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import complete_app, with_daemon
from dipecs_daemon.cli.output import columns, show
from dipecs_daemon.clock import now_ms
from dipecs_daemon.control.messages import Actuation, Approve, GetStatus, Keep, Release, Warm
from dipecs_daemon.control.protocol import ControlError
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.views.text import action_phrase, result_sentences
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
    show(as_json, record, result_sentences(record.results))
    if not record.results:
        raise Failure(f"the action did not finish ({record.error or record.outcome})")
    if not all(result.success for result in record.results):
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("app", shell_complete=complete_app)
@with_daemon
def warm(daemon: Connection, as_json: bool, app: str) -> None:
    """Preload APP's files into the page cache, without starting it."""
    _act(daemon, as_json, Warm(app=app))


@click.command()
@click.argument("app", shell_complete=complete_app)
@with_daemon
def keep(daemon: Connection, as_json: bool, app: str) -> None:
    """Protect the running APP from low memory for a limited time."""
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
    """List the actions waiting for approval, or approve one."""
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
