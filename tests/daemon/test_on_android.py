"""Python 3.13 on Android says so in ``sys.platform``, and has neither psutil nor pidfds."""

import subprocess
import sys

import pytest

from tests.support.daemon import sleeper

# Only the product is told: this interpreter's standard library has no build data for Android.
AS_ANDROID = """
import ctypes, os, sys, sysconfig, uuid  # on Android, two of these would look for its libc
sysconfig.get_config_vars()
sys.platform = "android"
sys.modules["psutil"] = None
vars(os).pop("pidfd_open", None)
"""
IMPORT_ALL = """
import importlib, pkgutil
for layer in "spec core collector action agent daemon".split():
    package = importlib.import_module("dipecs_" + layer)
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
            print(module.name)
"""


def test_every_module_imports():
    command = [sys.executable, "-c", AS_ANDROID + IMPORT_ALL]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "dipecs_collector.system.source" in result.stdout


@pytest.fixture
def daemon(daemon):
    command = daemon.command
    start = AS_ANDROID + "from dipecs_daemon.dipecsd import main; main()"
    daemon.command = lambda *flags: [sys.executable, "-c", start, *command(*flags)[3:]]
    return daemon


def test_the_daemon_runs_and_sees_a_launch(daemon, tmp_path):
    daemon.start()
    daemon.launch(sleeper(tmp_path, "editor"))
    status = daemon.status()
    assert "editor" in status.running
    assert status.sources["system"].active
    assert daemon.stop() == 0
    assert "Traceback" not in daemon.log.read_text()
    assert " ERROR " not in daemon.log.read_text()
