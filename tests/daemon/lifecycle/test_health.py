"""A daemon in trouble carries on and says so. tools/faults does much more of this."""

import contextlib
import json
import logging
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from dipecs_action.memory.leases import LeaseTable
from dipecs_daemon.clock import now_ms
from dipecs_daemon.control.messages import Keep
from dipecs_daemon.lifecycle import logs
from dipecs_daemon.lifecycle.health import HealthMonitor
from dipecs_daemon.paths import DaemonPaths, fallback_folder, make_fallback_folder
from dipecs_daemon.pipeline.model_store import ModelStore
from dipecs_spec.sanitized import AppLaunched, SanitizedEvent
from dipecs_spec.vocabulary import SourceTier
from tests.support.daemon import DIPECSD, dipecs, oom_score, sleeper, wait_for
from tests.support.damage import overwrite, root_of
from tests.support.desktop import without_desktop
from tests.support.needs import need, need_root

_FULL = 'mount -t tmpfs -o size=2m none "$0" && { cat /dev/zero > "$0/filler"; exec "$@"; }'


def test_a_daemon_starts_on_a_full_disk_and_changes_nothing_until_there_is_room(daemon, tmp_path):
    need_root()
    need(subprocess.run(["unshare", "-m", "true"]).returncode == 0, "a mount namespace")
    daemon.state.mkdir()
    command = ["unshare", "-m", "sh", "-c", _FULL, daemon.state, *daemon.command("--no-daemon")]
    with daemon.log.open("a") as log:
        daemon.process = subprocess.Popen(command, stderr=log, env=without_desktop() | daemon.env)
    inside = Path(f"/proc/{daemon.process.pid}/root{daemon.state}")
    daemon.socket = inside / "control.sock"
    wait_for(lambda: "is ready" in daemon.log.read_text(), 60)
    pids = [daemon.launch(sleeper(tmp_path, name)) for name in ("alpha", "beta")]
    [trouble] = daemon.status().troubles
    assert (trouble.is_ongoing, "is full" in trouble.message) == (True, True)
    assert daemon.call(Keep(app="alpha")).outcome == "failed"
    assert oom_score(pids[0]) == oom_score(pids[1])
    (inside / "filler").unlink()
    kept = daemon.call(Keep(app="alpha"))
    assert (kept.outcome, kept in daemon.records()) == ("acted", True)
    assert [each.is_ongoing for each in daemon.status().troubles] == [False]


def test_a_daemon_whose_folder_takes_no_socket_or_lock_is_found_and_stays_alone(daemon):
    for name in ("control.sock", "dipecsd.pid"):
        (daemon.state / name).mkdir(parents=True)
    daemon.socket = make_fallback_folder(daemon.state) / "control.sock"
    daemon.start()
    daemon.process.send_signal(signal.SIGCONT)
    wait_for(lambda: len(daemon.status().troubles) == 2)
    told = json.loads(daemon.cli("status", "--json").stdout)["troubles"]
    assert [each["kind"] for each in told] == ["socket", "standstill"]
    assert "cannot listen" in daemon.cli("status").stdout
    (daemon.state / "dipecsd.pid").rmdir()
    second = subprocess.run(daemon.command(), capture_output=True, text=True, timeout=120)
    assert "already running" in second.stderr
    assert (daemon.stop(), fallback_folder(daemon.state)) == (0, None)


def test_a_fallback_folder_that_others_can_write_is_not_trusted(tmp_path):
    folder = make_fallback_folder(tmp_path)
    try:
        folder.chmod(0o777)
        assert DaemonPaths.of(tmp_path).sockets == [tmp_path / "control.sock"]
    finally:
        folder.rmdir()


def test_what_a_command_makes_under_umask_0_is_private(tmp_path):
    assert dipecs("pause", "--state-dir", tmp_path / "new/state", umask=0).returncode == 0
    modes = {path.name: path.stat().st_mode for path in tmp_path.rglob("*")}
    assert not any(mode & 0o022 for mode in modes.values())
    assert modes["dipecs.db"] & 0o777 == 0o600


def test_the_log_file_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_MAX_LOG_BYTES", 1000)
    monkeypatch.setattr(logging, "raiseExceptions", True)
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.set_up_logging(verbose=False, file=tmp_path / "log")
    with contextlib.closing(logging.root.handlers[0]):
        for number in range(500):
            logging.getLogger("dipecs_daemon").warning("line %d", number)
    assert sum(map(os.path.getsize, tmp_path.iterdir())) <= 2000
    assert "line 499" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(("hours", "told"), [(2, "forward by 2 h"), (-48, "back by 2 d")])
def test_a_step_of_the_clock_is_reported(monkeypatch, hours, told):
    troubles, real = HealthMonitor(), time.time_ns
    assert troubles.latest() == ()
    monkeypatch.setattr(time, "time_ns", lambda: real() + round(hours * 3.601e12))
    assert [each.message for each in troubles.latest()] == [f"the clock was set {told}"]


def test_the_model_goes_on_learning_after_the_clock_is_set_back(monkeypatch):
    table, start_ms = {}, now_ms()
    before = ModelStore(table, start_ms)
    before.train([("kate", start_ms)])
    before.save()
    model = ModelStore(table, start_ms)
    monkeypatch.setattr(time, "time_ns", lambda: (start_ms - 10**9) * 10**6)
    model.learn(
        SanitizedEvent(
            event_id="e",
            timestamp_ms=now_ms(),
            event_type=AppLaunched(package_name="gimp"),
            source_tier=SourceTier.DAEMON,
            app_package="gimp",
        )
    )
    assert [each.app for each in model.forecast(now_ms())] == ["kate"]


def test_an_undo_goes_on_when_the_journal_cannot_be_read():
    class Unreadable(dict):
        def __iter__(self):
            raise OSError

    leases, undone = LeaseTable(Unreadable(), None), []
    leases.when_undone(0, lambda: undone.append(0))
    leases.undo()
    assert undone == [0]


@pytest.mark.parametrize("files", ["*", "dipecs.db*"])
def test_a_daemon_whose_state_is_deleted_undoes_its_changes_and_stops(daemon, tmp_path, files):
    hasty = "from dipecs_daemon import daemon, dipecsd; daemon.POLL_SECS = 0.1; dipecsd.main()"
    flags = daemon.command("--no-daemon")[len(DIPECSD) :]
    daemon.command = lambda *_: [DIPECSD[0], "-c", hasty, *flags]
    daemon.start()
    pids = [daemon.launch(sleeper(tmp_path, name)) for name in ("alpha", "beta")]
    assert daemon.call(Keep(app="alpha")).outcome == "acted"
    for file in daemon.state.glob(files):
        file.unlink()
    assert daemon.process.wait(30) == 1
    assert oom_score(pids[0]) == oom_score(pids[1])
    assert "was deleted; start dipecsd again" in daemon.log.read_text()


def test_a_command_that_meets_damage_says_what_repairs_it(daemon):
    daemon.state.mkdir()
    path = daemon.state / "dipecs.db"
    shutil.copy(Path(__file__).parents[2] / "fixtures/format-2.db", path)
    overwrite(path, root_of(path, "decisions_by_time"))
    assert "start dipecsd, which repairs it" in daemon.cli("why").stderr
