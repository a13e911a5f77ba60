"""The ``dipecs`` command. A subcommand's module is imported only when it is run."""

import importlib

import click

from dipecs_daemon import __version__
from dipecs_daemon.errors import BadInput

#: Each subcommand, and the module of this package that holds it.
_COMMANDS = {
    "doctor": "doctor",
    "status": "status",
    "top": "top",
    "why": "why",
    "predict": "predict",
    "report": "report",
    "metrics": "metrics",
    "learn": "learn",
    "warm": "act",
    "keep": "act",
    "release": "act",
    "approve": "act",
    "pause": "switches",
    "resume": "switches",
    "undo": "switches",
    "forget": "switches",
    "focus": "focus",
    "replay": "replay",
    "eval": "eval",
    "config": "config",
    "ask": "ask",
    "models": "models",
    "service": "service",
    "completion": "completion",
}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ProcessLookupError as error:  # the tracker's refusal of a foreign /proc
            raise BadInput(str(error)) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}")
        found = vars(module).values()
        return next(c for c in found if isinstance(c, click.Command) and c.name == cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """See what DiPECS does and why, and tell it what to do."""
