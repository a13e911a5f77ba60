import contextlib
import json
import os
import signal
import subprocess

import psutil
import pytest

from dipecs_daemon.control.messages import Keep
from tests.support.daemon import DIPECSD, dipecs, oom_score, sleeper, wait_for
from tests.support.desktop import without_desktop


def run(command):
    return subprocess.run(
        command, capture_output=True, text=True, env=without_desktop(), timeout=120
    )


def keep_one_of_two(daemon, folder):
    """Returns how to read both scores, and what they were."""
    pids = [daemon.launch(sleeper(folder, name)) for name in ("alpha", "beta")]
    before = list(map(oom_score, pids))
    assert daemon.call(Keep(app="alpha")).outcome == "acted"
    assert oom_score(pids[0]) < oom_score(pids[1])
    return lambda: list(map(oom_score, pids)), before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_a_signal_finishes_the_open_window_and_undoes_changes(daemon, tmp_path, ending):
    daemon.start(config="window_secs = 3600")
    scores, before = keep_one_of_two(daemon, tmp_path)
    wait_for(lambda: any(record.trigger == "window" for record in daemon.records(app="beta")))
    daemon.send({"ScreenState": {"timestamp_ms": 1, "state": "KeyguardShown"}})
    wait_for(lambda: daemon.status().sources["events"].events)
    assert daemon.stop(ending) == 0
    assert "KeyguardShown" in json.dumps(daemon.windows()[-1])
    assert scores() == before
    assert not daemon.socket.exists()


@pytest.mark.parametrize("remedy", ["start", "undo"])
def test_what_a_killed_daemon_left_is_undone(daemon, tmp_path, remedy):
    daemon.start()
    scores, before = keep_one_of_two(daemon, tmp_path)
    daemon.stop(signal.SIGKILL)
    assert scores() != before
    if remedy == "start":
        daemon.start()
    else:
        assert daemon.cli("undo").returncode == 0
    assert scores() == before


def test_one_state_folder_has_one_daemon(daemon):
    daemon.start()
    second = run(daemon.command("--no-daemon"))
    assert second.returncode == 1
    assert f"already running for {daemon.state} (pid {daemon.process.pid})" in second.stderr
    assert daemon.status().pid == daemon.process.pid


def test_a_detached_daemon_is_ready_when_the_command_returns(daemon):
    assert run(daemon.command()).returncode == 0
    pid = daemon.status().pid
    detached = psutil.Process(pid)
    try:
        assert os.getsid(pid) == pid
        assert run(daemon.command()).returncode == 1
    finally:
        detached.terminate()
        with contextlib.suppress(psutil.NoSuchProcess):
            wait_for(lambda: detached.status() == psutil.STATUS_ZOMBIE, 60)
    assert "has stopped" in (daemon.state / "dipecsd.log").read_text()
    assert {path.stat().st_mode & 0o777 for path in daemon.state.iterdir()} == {0o600}


def test_a_corrupt_state_file_is_set_aside(daemon):
    daemon.state.mkdir()
    (daemon.state / "dipecs.db").write_bytes(b"not a database" * 1000)
    daemon.start()
    assert "corrupt" in daemon.log.read_text()
    assert len(list(daemon.state.glob("dipecs.db.corrupt-*[0-9]"))) == 1


def test_a_bad_row_is_reported_with_its_line_and_the_rest_are_used(daemon):
    good = {"ScreenState": {"timestamp_ms": 1, "state": "Interactive"}}
    daemon.send(good, {"ScreenState": {}}, good)
    daemon.start()
    wait_for(lambda: daemon.status().sources["events"].events == 2)
    assert daemon.status().sources["events"].dropped == 1
    assert "line 2" in daemon.log.read_text()


def test_a_hangup_reloads_the_config_unless_it_is_bad(daemon):
    daemon.start()
    daemon.config.write_text('policy.mode = "ask"')
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: daemon.status().mode == "ask")
    daemon.config.write_text("policy.mode = ")
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "the settings in force stay" in daemon.log.read_text())
    assert daemon.status().mode == "ask"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config", "missing.toml"], "cannot read the config"),
        (["--events", "no/such/folder/events.jsonl"], "does not exist"),
        (["--trace-output", "no/such/folder/trace"], "cannot write to"),
        (["--scope", "999999999"], "there is no process"),
        (["--state-dir", "/proc/none"], "cannot use the state folder"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_bad_input_gets_one_message_and_status_2(daemon, flags, message):
    refused = run(daemon.command(*flags))
    assert refused.returncode == 2
    [line] = refused.stderr.splitlines()
    assert message in line


def test_without_a_daemon_looking_creates_nothing_and_keep_says_why(tmp_path):
    state = tmp_path / "state"
    status = dipecs("status", "--json", "--state-dir", state)
    assert (status.returncode, json.loads(status.stdout)["pid"]) == (1, None)
    kept = dipecs("keep", "kate", "--state-dir", state)
    assert (kept.returncode, "start dipecsd" in kept.stderr) == (1, True)
    assert not state.exists()


def test_doctor_says_what_is_off_and_how_to_get_it(tmp_path):
    report = json.loads(dipecs("doctor", "--json", "--state-dir", tmp_path).stdout)
    assert report["sources"]["proc"]["active"]
    focus = report["sources"]["focus"]
    assert (focus["active"], "dipecs focus" in focus["remedy"]) == (False, True)
    assert report["actions"]["warm"]["works"]


def test_both_commands_tell_their_version():
    assert run([*DIPECSD, "--version"]).stdout.split()[-1] == dipecs("--version").stdout.split()[-1]
