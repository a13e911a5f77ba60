"""What is listed in public_surface.txt has been promised. Add lines to it; never remove one."""

import importlib
from pathlib import Path

import attrs
import click

from dipecs_daemon import cli, dipecsd
from dipecs_daemon.config import config_keys
from dipecs_daemon.control.messages import Request

MODULES = ("spec", "core", "collector", "action", "agent", "daemon.control")


def command_lines(name, command):
    yield name
    for option in command.params:
        if isinstance(option, click.Option):
            yield from (f"{name} {flag}" for flag in option.opts)
    if isinstance(command, click.Group):
        for each in command.list_commands(None):
            yield from command_lines(f"{name} {each}", command.get_command(None, each))


def surface():
    for module in (importlib.import_module(f"dipecs_{name}") for name in MODULES):
        yield from (f"{module.__name__}.{name}" for name in module.__all__)
    yield from command_lines("dipecsd", dipecsd.main)
    yield from command_lines("dipecs", cli.main)
    for op, request in Request.by_op.items():
        yield f"op {op}"
        yield from (f"op {op} {name}" for name in attrs.fields_dict(request))
    yield from (f"config {key}" for key in config_keys())


def test_the_public_surface_is_the_pinned_one():
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert set(surface()) == set(pinned)
