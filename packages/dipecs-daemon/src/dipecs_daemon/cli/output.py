"""Prints a command's results, with control characters escaped."""

from collections.abc import Iterable, Sequence

import click

from dipecs_daemon.formatting import printable
from dipecs_spec import to_json


def show(as_json: bool, value: object, lines: Iterable[str]) -> None:
    """Print ``value`` as JSON, or else the lines."""
    if as_json:
        click.echo(to_json(value))
    else:
        for line in lines:
            click.echo(printable(line))


def warn(message: str) -> None:
    """Print a line on standard error."""
    click.echo(printable(message), err=True)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the rows as a table."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
