"""A folder that is excluded after it was learned is neither stored nor read any longer."""

import json
import os
import signal
import sys

import pytest

from tests.support.daemon import dipecs, sleeper, wait_for


@pytest.mark.parametrize("is_running", [False, True])
def test_its_paths_leave_the_state_file_and_warm_skips_them(daemon, tmp_path, is_running):
    (tmp_path / "zq7").mkdir()
    (tmp_path / "zq7/ledger").write_bytes(bytes(8 << 20))
    if is_running:
        daemon.start()
    daemon.cli("learn", "books", "--", "sha256sum", tmp_path / "zq7/ledger", check=True)
    assert b"zq7/ledger" in daemon.stored_bytes()
    places = ("--state-dir", daemon.state, "--config", daemon.config)
    run = dipecs("config", "set", *places, "sources.exclude_folders", tmp_path / "zq7", check=True)
    assert "restarted" not in run.stdout
    wait_for(lambda: not any(b"zq7/ledger" in _read(file) for file in daemon.state.iterdir()))
    [result] = json.loads(daemon.cli("warm", "books", "--json").stdout)["results"]
    assert result["evidence"]["Loaded"]["requested_bytes"] < 8 << 20


def _read(file):
    try:
        return file.read_bytes()
    except OSError:  # a socket, a folder, or a file that the scrub has just replaced
        return b""


def test_a_program_in_it_is_never_named(daemon, tmp_path):
    (private := tmp_path / "private").mkdir()
    (script := private / "zq7script").write_text("import time; time.sleep(600)")
    pids = [daemon.scope.start(sleeper(private, "zq7early"), 600)]
    daemon.start(config=f"sources.exclude_folders = ['{private}']")
    pids += (
        daemon.scope.start(sleeper(private, "zq7late"), 600),
        daemon.scope.start(sys.executable, script),
    )
    pids.append(daemon.launch(sleeper(tmp_path, "public"), 600))
    wait_for(lambda: "AppLaunched public" in daemon.log.read_text())
    assert daemon.status().running == ("public",)
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: "AppExited public" in daemon.log.read_text())
    daemon.stop()
    assert b"zq7" not in daemon.stored_bytes()
