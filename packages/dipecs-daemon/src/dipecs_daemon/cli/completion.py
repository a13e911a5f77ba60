"""``dipecs completion``: print the shell completion script."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from dipecs_daemon.cli.options import json_option
from dipecs_daemon.cli.output import show

_SHELLS = {shell.name: shell for shell in (BashComplete, ZshComplete, FishComplete)}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@json_option
def completion(shell: str, as_json: bool) -> None:
    """Print the shell completion script for dipecs and dipecsd.

    \b
    ~/.bashrc:                   eval "$(dipecs completion bash)"
    ~/.zshrc, after compinit:    eval "$(dipecs completion zsh)"
    ~/.config/fish/config.fish:  dipecs completion fish | source
    """
    # A script holds only the program's name, and asks the program at each Tab.
    script = "\n".join(
        _SHELLS[shell](click.Command(name), {}, name, f"_{name.upper()}_COMPLETE").source()
        for name in ("dipecs", "dipecsd")
    )
    show(as_json, {"script": script}, script.splitlines())
