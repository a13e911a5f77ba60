"""public_surface.txt lists what the manual promises. Add lines to it; never remove one.

A Python line is a name that must resolve, or a call that must bind. In a call, ``app`` may be
passed by position or by name, ``app=`` by name, and ``_`` by position. The other lines are the
commands' flags and arguments, the socket's operations and the config keys.
"""

import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import attrs
import click
import pytest

from dipecs_collector import AppTracker, BinderProbe, EbpfSource, ProcReader
from dipecs_daemon import cli, dipecsd
from dipecs_daemon.config.schema import config_keys
from dipecs_daemon.control.messages import Request

ROOT = Path(__file__).parents[1]
PINS = (ROOT / "tests/public_surface.txt").read_text().splitlines()
PYTHON_PINS = [line for line in PINS if line.removeprefix("await ").startswith("dipecs_")]
MANUAL = "\n".join(
    page.read_text() for page in (*ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/README.md"))
)


def parse(pin):
    """Whether it is awaited, its dotted name, and its arguments if it is a call."""
    return re.fullmatch(r"(await )?([\w.]+)(?:\((.*)\))?", pin).groups()


def accepts(function, arguments):
    words = re.findall(r"\w+=?", arguments)
    positional = [word for word in words if not word.endswith("=")]
    keywords = dict.fromkeys(word.removesuffix("=") for word in words if word.endswith("="))
    try:
        bound = inspect.signature(function).bind(*positional, **keywords)
    except TypeError:
        return False
    return all(bound.arguments.get(name) == name for name in positional if name != "_")


def command_lines(name, command):
    yield name
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for position, each in enumerate(arguments):
        yield f"{name}({each.name}) at {position}"
        if not each.required:
            yield f"{name}({each.name}) optional"
    for option in command.params:
        if isinstance(option, click.Option):
            yield from (f"{name} {flag}" for flag in option.opts)
    if isinstance(command, click.Group):
        for each in command.list_commands(None):
            yield from command_lines(f"{name} {each}", command.get_command(None, each))


@pytest.mark.parametrize("pin", PYTHON_PINS)
def test_a_promised_python_name_works_as_shown(pin):
    awaited, name, arguments = parse(pin)
    value = pkgutil.resolve_name(name)
    if arguments is not None:
        assert accepts(value, arguments)
        assert inspect.iscoroutinefunction(value) == bool(awaited)


def test_the_manual_shows_every_promised_python_name():
    shown = set(re.findall(r"\w+", MANUAL))
    assert [pin for pin in PYTHON_PINS if not shown >= set(parse(pin)[1].split("."))] == []


def test_every_name_that_an_example_imports_is_promised():
    imports = re.findall(r"^from (dipecs_[\w.]+) import (.+)$", MANUAL, re.MULTILINE)
    shown = [f"{module}.{name}" for module, names in imports for name in names.split(", ")]
    promised = [f"{parse(pin)[1]}." for pin in PYTHON_PINS]
    assert shown
    assert [name for name in shown if not any(p.startswith(f"{name}.") for p in promised)] == []


def test_promised_attributes_that_only_an_instance_has():
    with ProcReader(use_bpf=False) as reader:
        assert reader.stepped_down is None
    tracker = AppTracker()
    assert tracker.scope is None
    BinderProbe(EbpfSource(tracker).ring, tracker, is_scoped=False)


def test_the_library_example_of_release_0_4_0_still_runs(tmp_path):
    command = [sys.executable, ROOT / "tests/fixtures/library_example_0_4_0.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (run.stderr, run.stdout) == ("", "PreWarmProcess chat Done 8388608\n")


def test_flags_operations_and_config_keys_are_those_promised():
    present = {*command_lines("dipecsd", dipecsd.main), *command_lines("dipecs", cli.main)}
    for op, request in Request.by_op.items():
        present |= {f"op {op}", *(f"op {op} {name}" for name in attrs.fields_dict(request))}
    present |= {f"config {key}" for key in config_keys()}
    assert present == set(PINS) - set(PYTHON_PINS)


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda app, limit=1, *, more=0: None, True),
        (lambda name, limit=1: None, False),
        (lambda app, count=1: None, False),
        (lambda *, app, limit=1: None, False),
        (lambda more=0, app=None, limit=1: None, False),
        (lambda app, limit=1, *, more: None, False),
    ],
    ids=["added", "renamed", "keyword renamed", "keyword only", "moved", "demanded"],
)
def test_a_changed_signature_fails_only_if_a_promised_call_would(function, is_compatible):
    assert accepts(function, "app, limit=") == is_compatible
