"""``dipecs predict``: the present guess."""

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import with_daemon
from dipecs_daemon.cli.output import columns, show
from dipecs_daemon.control.messages import Predict


@click.command()
@click.option("-n", "--count", type=click.IntRange(1, 100), default=5, show_default=True)
@click.option("--phone", is_flag=True, help="Show the phone's, not this machine's.")
@with_daemon
def predict(daemon: Connection, as_json: bool, count: int, phone: bool) -> None:
    """Show the likely next apps, with the main reasons."""
    forecast = daemon.call(Predict(count=count, phone=phone))
    rows = [
        (f"{each.probability:4.0%}", each.app, "; ".join(each.reasons))
        for each in forecast.predictions
    ]
    lines = columns(rows) or ["No guess yet: too few apps have been used."]
    show(
        as_json,
        forecast,
        [f"On the phone ({forecast.phone}):", *lines] if forecast.phone else lines,
    )
