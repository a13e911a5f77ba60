import subprocess
import sys

import pytest

from tests.support.daemon import DIPECS
from tests.support.past import StateFolder

LIBRARIES = {"dateutil", "jinja2", "prometheus_client"}


def libraries_in(import_log):
    modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "click" in modules
    return LIBRARIES & modules


@pytest.mark.parametrize(
    ("command", "loaded"),
    [
        ("--help", set()),
        ("status", set()),
        ("why --since 2h", set()),
        ("why --since 2025-03-31", {"dateutil"}),
        ("report -o -", {"jinja2"}),
        ("metrics", {"prometheus_client"}),
    ],
)
def test_only_the_command_that_needs_a_library_loads_it(tmp_path, command, loaded):
    StateFolder(tmp_path)
    paths = ["--state-dir", tmp_path, "--config", tmp_path / "config.toml"]
    words = [command] if command == "--help" else [*command.split(), *paths]
    arguments = [sys.executable, "-X", "importtime", *DIPECS[1:], *words]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.stdout
    assert libraries_in(done.stderr) == loaded


def test_metrics_listens_on_no_socket(tmp_path):
    code = f"""
import sys
from tests.support.past import StateFolder
from pathlib import Path
events = []
sys.addaudithook(lambda event, _: events.append(event))
assert "dipecs_up" in StateFolder(Path({str(tmp_path)!r})).run("metrics")
assert "import" in events and "socket.bind" not in events
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_running_daemon_loads_none_of_them(daemon, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    daemon.start("--dry-run")
    for command in (["metrics"], ["report", "-o", "-"], ["why", "--since", "2025-03-31"]):
        assert daemon.cli(*command).stdout
    daemon.stop()
    assert libraries_in(daemon.log.read_text()) == set()
