"""``dipecs top``: a live view of predictions, warmth, pressure and recent actions."""

import contextlib
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator

import click
from rich.console import Console, Group
from rich.live import Live

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import with_daemon
from dipecs_daemon.cli.output import show
from dipecs_daemon.control.messages import GetSituation, GetStatus, Why
from dipecs_daemon.errors import Failure
from dipecs_daemon.views.overview import EVENTFUL, Present
from dipecs_daemon.views.top import frame, line

REFRESH_SECS = 2


@click.command()
@with_daemon
def top(daemon: Connection, as_json: bool) -> None:
    """Watch predictions, warmth, pressure and recent actions. q quits.

    Prints one frame if the output is no terminal.
    """
    present = _look(daemon)
    console = Console()
    if as_json:
        show(as_json, present, [])
    elif not sys.stdout.isatty() or console.is_dumb_terminal:
        Console(width=max(console.width, 160)).print(frame(present))
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so the terminal is restored
        with contextlib.suppress(KeyboardInterrupt):
            _watch(daemon, present)


def _look(daemon: Connection) -> Present:
    return Present(
        daemon.call(GetStatus()),
        daemon.call(GetSituation()),
        daemon.call(Why(outcomes=EVENTFUL)).decisions,
    )


def _watch(daemon: Connection, present: Present) -> None:
    with _keyboard() as keys, Live(frame(present), screen=True, auto_refresh=False) as live:
        live.refresh()
        while not _quits(keys):
            try:
                present = _look(daemon)
                live.update(frame(present), refresh=True)
            except Failure as error:  # as when the daemon restarts
                live.update(Group(line(error.message, "red"), frame(present)), refresh=True)


@contextlib.contextmanager
def _keyboard() -> Iterator[list[int]]:
    """The descriptors that keys come from, one at a time and unechoed."""
    if not os.isatty(0):
        yield []
        return
    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0, termios.TCSANOW)
        yield [0]
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _quits(keys: list[int]) -> bool:
    """Waits until the next frame is due."""
    due = time.monotonic() + REFRESH_SECS
    while select.select(keys, [], [], max(0, due - time.monotonic()))[0]:
        typed = os.read(keys[0], 64)
        if not typed or b"q" in typed.lower():
            return True
    return False
