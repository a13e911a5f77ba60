"""``dipecs top``: a live view of predictions, memory pressure and recent actions."""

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
from dipecs_daemon.views.top import TopData, frame, line
from dipecs_daemon.views.why import NOTABLE

REFRESH_SECS = 2


@click.command()
@with_daemon
def top(daemon: Connection, as_json: bool) -> None:
    """Watch predictions, memory and recent actions live.

    Press q to quit. If the output is not a terminal, one frame is printed.
    """
    data = _fetch(daemon)
    console = Console()
    if as_json:
        show(as_json, data, [])
    elif not sys.stdout.isatty() or console.is_dumb_terminal:
        Console(width=max(console.width, 160)).print(frame(data))
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so the terminal is restored
        with contextlib.suppress(KeyboardInterrupt):
            _watch(daemon, data)


def _fetch(daemon: Connection) -> TopData:
    return TopData(
        daemon.call(GetStatus()),
        daemon.call(GetSituation()),
        daemon.call(Why(outcomes=NOTABLE)).decisions,
    )


def _watch(daemon: Connection, data: TopData) -> None:
    with _keyboard() as keys, Live(frame(data), screen=True, auto_refresh=False) as live:
        live.refresh()
        while not _wait_for_quit(keys):
            try:
                data = _fetch(daemon)
                live.update(frame(data), refresh=True)
            except Failure as error:  # as when the daemon restarts
                live.update(Group(line(error.message, "red"), frame(data)), refresh=True)


@contextlib.contextmanager
def _keyboard() -> Iterator[list[int]]:
    """Put the terminal in cbreak mode, and yield the descriptors to read keys from."""
    if not os.isatty(0):
        yield []
        return
    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0, termios.TCSANOW)
        yield [0]
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _wait_for_quit(keys: list[int]) -> bool:
    """Wait until the next frame is due. Return True if the user pressed q."""
    due = time.monotonic() + REFRESH_SECS
    while select.select(keys, [], [], max(0, due - time.monotonic()))[0]:
        typed = os.read(keys[0], 64)
        if not typed or b"q" in typed.lower():
            return True
    return False
