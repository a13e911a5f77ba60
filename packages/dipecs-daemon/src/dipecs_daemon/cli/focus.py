"""``dipecs focus``: for desktops whose focus the daemon cannot see."""

import click

from dipecs_collector import normalize_app_name
from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import complete_app, with_daemon
from dipecs_daemon.cli.output import show
from dipecs_daemon.clock import now_ms
from dipecs_daemon.control.messages import FeedEvents, Resolve
from dipecs_daemon.errors import BadInput
from dipecs_spec.raw import AppTransition
from dipecs_spec.vocabulary import Transition


@click.command()
@click.argument("app", shell_complete=complete_app)
@with_daemon
def focus(daemon: Connection, as_json: bool, app: str) -> None:
    """Tell the daemon that APP now has the focus. APP is an id, a window class or a name."""
    if not app.strip():
        raise BadInput("APP is empty")
    daemon.require_daemon()
    resolved = daemon.call(Resolve(app=app))
    app = resolved.app if resolved.is_known else normalize_app_name(app)
    event = AppTransition(timestamp_ms=now_ms(), package_name=app, transition=Transition.FOREGROUND)
    show(as_json, daemon.call(FeedEvents(events=(event,))), [])
