"""The options that subcommands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dipecs_daemon.cli.connection import Connection

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
state_dir_option = click.option(
    "--state-dir",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    help="The daemon's folder, if it was given one.",
)
config_option = click.option(
    "--config", "config_file", type=click.Path(path_type=Path), help="Settings in TOML."
)


def with_daemon(command: Callable[..., None]) -> Callable[..., None]:
    """Adds ``--state-dir``, ``--config`` and ``--json``; passes ``daemon`` and ``as_json``."""

    @state_dir_option
    @config_option
    @json_option
    @functools.wraps(command)
    def run(state_dir: Path | None, config_file: Path | None, **arguments: Any) -> None:
        command(daemon=Connection(state_dir, config_file), **arguments)

    return run
