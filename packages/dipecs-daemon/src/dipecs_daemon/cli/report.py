"""``dipecs report``: one HTML page of what was saved and spent."""

import os
import stat
from pathlib import Path

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import with_daemon
from dipecs_daemon.cli.output import show
from dipecs_daemon.clock import now_ms
from dipecs_daemon.control.messages import GetHistory, GetStatus, Why
from dipecs_daemon.errors import BadInput
from dipecs_daemon.views.html import page
from dipecs_daemon.views.overview import EVENTFUL, Past


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path),
    default="dipecs-report.html",
    show_default=True,
    help="Where to write the page; - for standard output.",
)
@with_daemon
def report(daemon: Connection, as_json: bool, output: Path) -> None:
    """Write a page with charts of time saved, hit rate, waste and the daemon's own cost."""
    if as_json and output == Path("-"):
        raise BadInput("--json and -o - both need standard output; name a file")
    status, history = daemon.call(GetStatus()), daemon.call(GetHistory())
    past = Past(status, history, daemon.call(Why(outcomes=EVENTFUL)).decisions)
    html = page(past, now_ms()).encode()
    if output == Path("-"):
        click.echo(html, nl=False)
        return
    try:
        _write_private(output, html)
    except OSError as error:
        raise BadInput(f"cannot write {output}: {error.strerror}") from None
    path = str(output.absolute())
    show(as_json, {"path": path, "totals": status.payoff, "history": history}, [f"Wrote {path}"])


def _write_private(path: Path, content: bytes) -> None:
    """The page names apps and times, so a file that was there before is made private too."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            os.fchmod(file.fileno(), 0o600)
            file.truncate()
        file.write(content)
