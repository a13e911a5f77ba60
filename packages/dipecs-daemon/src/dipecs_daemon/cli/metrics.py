"""``dipecs metrics``: Prometheus text."""

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import with_daemon
from dipecs_daemon.cli.output import show
from dipecs_daemon.control.messages import GetHistory, GetStatus, Predict
from dipecs_daemon.views.prometheus import measure, text_lines


@click.command()
@with_daemon
def metrics(daemon: Connection, as_json: bool) -> None:
    """Print metrics in Prometheus's text format. dipecs_up is 0 if no daemon runs."""
    status, history = daemon.call(GetStatus()), daemon.call(GetHistory())
    found = list(measure(status, history, daemon.call(Predict()).predictions))
    show(as_json, {"metrics": found}, (line for metric in found for line in text_lines(metric)))
