"""What is listed in public_surface.txt has been promised. Add lines to it; never remove one.

Each line is one fact that a caller may rely on, so a compatible change only ever adds lines.
``python -m tests.test_public_surface`` adds the missing ones.
"""

import enum
import importlib
import inspect
import re
import sys
from pathlib import Path

import attrs
import click
import pytest

from dipecs_daemon import cli, dipecsd
from dipecs_daemon.config.schema import config_keys
from dipecs_daemon.control.messages import Request

PINS = Path(__file__).with_name("public_surface.txt")
MODULES = ("spec", "core", "collector", "action", "agent", "daemon.control")
#: Python calls these by position, so their parameters' names are no promise.
PROTOCOLS = {"__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__", "__aiter__", "__len__"}


def parameter_lines(name, parameter, position, is_optional):
    yield f"{name}({parameter})"
    if position is not None:
        yield f"{name}({parameter}) at {position}"
    if is_optional:
        yield f"{name}({parameter}) optional"


def call_lines(name, function):
    if inspect.iscoroutinefunction(function):
        yield f"{name} async"
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(p for p in parameters if p.name not in ("self", "cls")):
        is_positional = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        is_rest = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        is_optional = is_rest or each.default is not each.empty
        yield from parameter_lines(
            name, each.name, position if is_positional else None, is_optional
        )


def class_lines(name, cls):
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{key} = {each.value}" for key, each in cls.__members__.items())
    # What the standard library's base classes offer differs between Pythons.
    ours = [base for base in cls.__mro__ if base.__module__.startswith(("dipecs_", __name__))]
    members = {key: value for base in reversed(ours) for key, value in vars(base).items()}
    for key, member in members.items():
        function = getattr(member, "__func__", member)
        if key == "__init__" and function.__module__ != "typing":
            yield from call_lines(name, function)
        elif key in PROTOCOLS:
            yield f"{name}.{key}"
        elif (key == "__call__" or not key.startswith("_")) and not isinstance(member, enum.Enum):
            yield f"{name}.{key}"
            if inspect.isfunction(function):
                yield from call_lines(f"{name}.{key}", function)


def value_lines(name, value):
    yield name
    if inspect.isclass(value):
        yield from class_lines(name, value)
    elif inspect.isfunction(value):
        yield from call_lines(name, value)
    elif inspect.ismodule(value):
        for key, each in vars(value).items():
            if not key.startswith("_") and getattr(each, "__module__", None) == value.__name__:
                yield from value_lines(f"{name}.{key}", each)


def command_lines(name, command):
    yield name
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for position, each in enumerate(arguments):
        yield from parameter_lines(name, each.name, position, not each.required)
    for option in command.params:
        if isinstance(option, click.Option):
            yield from (f"{name} {flag}" for flag in option.opts)
    if isinstance(command, click.Group):
        for each in command.list_commands(None):
            yield from command_lines(f"{name} {each}", command.get_command(None, each))


def surface():
    for module in (importlib.import_module(f"dipecs_{name}") for name in MODULES):
        for name in module.__all__:
            yield from value_lines(f"{module.__name__}.{name}", getattr(module, name))
    yield from command_lines("dipecsd", dipecsd.main)
    yield from command_lines("dipecs", cli.main)
    for op, request in Request.by_op.items():
        yield f"op {op}"
        yield from (f"op {op} {name}" for name in attrs.fields_dict(request))
    yield from (f"config {key}" for key in config_keys())


def broken(pinned, present):
    """What is gone, and any new argument that a promised call cannot do without."""
    required = (
        line
        for line in present - pinned
        if (call := re.fullmatch(r"(.+)\(\w+\)", line))
        and call[1] in pinned
        and f"{line} optional" not in present
    )
    return sorted([*(pinned - present), *required])


def pins():
    return set(PINS.read_text().splitlines())


def test_nothing_that_was_promised_is_broken():
    assert broken(pins(), set(surface())) == []


def test_all_that_is_public_is_pinned():
    assert sorted(set(surface()) - pins()) == [], "run `python -m tests.test_public_surface`"


@pytest.mark.parametrize(
    ("method", "breaks"),
    [
        (lambda self, app, limit=1, *, more=0: None, False),
        (lambda self, app=None, limit=1: None, False),
        (None, True),
        (lambda self, name, limit=1: None, True),
        (lambda self, app, limit: None, True),
        (lambda self, app, *, limit=1: None, True),
        (lambda self, app, more=0, limit=1: None, True),
        (lambda self, app, limit=1, *, more: None, True),
    ],
    ids=["added", "relaxed", "gone", "renamed", "required", "keyword", "moved", "demanded"],
)
def test_a_changed_method_is_a_break_only_if_an_old_call_could_fail(method, breaks):
    def lines(warm):
        return set(value_lines("Warmer", type("Warmer", (), {"warm": warm} if warm else {})))

    assert bool(broken(lines(lambda self, app, limit=1: None), lines(method))) == breaks


if __name__ == "__main__":
    present = set(surface())
    if breaks := broken(pins(), present):
        sys.exit("These break a promise:\n" + "\n".join(breaks))
    PINS.write_text("".join(f"{line}\n" for line in sorted(present)))
