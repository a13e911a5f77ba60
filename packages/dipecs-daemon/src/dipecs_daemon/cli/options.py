"""The options that subcommands share."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.control.client import Client
from dipecs_daemon.control.messages import GetStatus
from dipecs_daemon.control.protocol import ControlError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
state_dir_option = click.option(
    "--state-dir",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    help="The daemon's state folder, if not the default.",
)
config_option = click.option(
    "--config", "config_file", type=click.Path(path_type=Path), help="The config file (TOML)."
)


def with_daemon(command: Callable[..., None]) -> Callable[..., None]:
    """Add ``--state-dir``, ``--config`` and ``--json``; pass ``daemon`` and ``as_json``."""

    @state_dir_option
    @config_option
    @json_option
    @functools.wraps(command)
    def run(state_dir: Path | None, config_file: Path | None, **arguments: Any) -> None:
        command(daemon=Connection(state_dir, config_file), **arguments)

    return run


def complete_app(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """Complete an app id. bash inserts it unquoted, so ids with special characters are left out."""
    socket = Connection(context.params.get("state_dir"), None).socket()
    if socket is None:
        return []
    try:
        with Client(socket, timeout_secs=2) as client:
            status = client.call(GetStatus())
    except (OSError, ControlError):
        return []
    apps = {app for app in (*status.running, *status.profiles) if app.startswith(typed)}
    return sorted(app for app in apps if re.fullmatch(r"\w[\w.+-]*", app))
