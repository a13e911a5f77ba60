"""Modes, approvals, pause, forget and the evidence check, on a live daemon."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

from dipecs_core.stores.database import Database
from dipecs_daemon.control.messages import (
    Approve,
    Forget,
    Keep,
    Pause,
    Predict,
    Reload,
    Undo,
    Verify,
)
from dipecs_daemon.control.protocol import ControlError
from dipecs_daemon.pipeline.approvals import APPROVAL_SECS, Approvals
from dipecs_spec.decisions.intents import ActionType, SuggestedAction
from tests.support.daemon import (
    foreground,
    list_in_menu,
    notification,
    oom_score,
    sleeper,
    wait_for,
)
from tests.support.damage import alter_record
from tests.support.events import intent


@pytest.fixture
def two_apps(daemon, tmp_path):
    """Starts the daemon and two apps, and returns whether their scores are still the same."""

    def start(config=""):
        list_in_menu(tmp_path, "alpha", "zq7beta")
        daemon.start(config=config)
        pids = [daemon.launch(sleeper(tmp_path, name)) for name in ("alpha", "zq7beta")]
        return lambda: oom_score(pids[0]) == oom_score(pids[1])

    return start


def outcomes(daemon, **filters):
    return {record.outcome for record in daemon.records(**filters)}


def keeps(daemon):
    results = (result for record in daemon.records(app="alpha") for result in record.results)
    return [result for result in results if result.action_type is ActionType.KEEP_ALIVE]


def test_observe_records_and_changes_nothing(daemon, two_apps):
    untouched = two_apps('policy.mode = "observe"')
    daemon.send(foreground("alpha"))
    wait_for(lambda: "denied" in outcomes(daemon, app="alpha"))
    refused = daemon.cli("keep", "alpha")
    assert (refused.returncode, "observe" in refused.stderr) == (1, True)
    assert untouched()
    assert "observe" in daemon.cli("status").stdout


def test_ask_waits_for_one_approval_that_works_once(daemon, two_apps):
    untouched = two_apps('policy.mode = "ask"')
    daemon.send(foreground("alpha"))
    wait_for(lambda: daemon.status().focused and "waiting" in outcomes(daemon, app="alpha"))
    assert untouched()
    listed = json.loads(daemon.cli("approve", "--json").stdout)["waiting"]
    [waiting] = [w for w in listed if (w["action"]["target"], w["action"]["rank"]) == ("alpha", 0)]
    assert daemon.cli("approve", waiting["id"]).returncode == 0
    [approved] = [record for record in daemon.records(app="alpha") if record.trigger == "approval"]
    assert [result.action_type for result in approved.results] == [ActionType.KEEP_ALIVE]
    assert untouched(), "only a typed keep changes a score"
    with pytest.raises(ControlError) as caught:
        daemon.call(Approve(id=waiting["id"]))
    assert caught.value.code == "not_found"


def test_a_typed_command_needs_no_approval(daemon, two_apps):
    untouched = two_apps('policy.mode = "ask"')
    assert daemon.cli("keep", "alpha").returncode == 0
    assert not untouched()


@pytest.mark.parametrize("later_ms", [APPROVAL_SECS * 1000, -1])
def test_an_approval_lapses_with_time_or_a_clock_set_back(later_ms):
    approvals, action = Approvals(), SuggestedAction(ActionType.KEEP_ALIVE, "kate")
    approvals.add(action, intent(action), 0)
    approvals.add(action, intent(action), 5)
    [waiting] = approvals.waiting(5)
    assert approvals.take(waiting.id, later_ms) is None


def test_a_pause_undoes_changes_and_outlasts_a_restart(daemon, two_apps):
    untouched = two_apps()
    daemon.call(Keep(app="alpha"))
    assert daemon.call(Pause()).undone >= 1
    assert untouched()
    daemon.stop()
    daemon.start()
    daemon.send(foreground("alpha"))
    wait_for(lambda: "paused" in outcomes(daemon, app="alpha"))
    assert untouched()
    assert daemon.cli("resume").returncode == 0
    daemon.call(Keep(app="alpha"))
    assert not untouched()


@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
def test_forget_leaves_no_byte_of_the_app(daemon, two_apps, is_running):
    two_apps()
    for number, app in enumerate(["alpha", "zq7beta", "gamma"] * 2, 1):
        daemon.send(foreground(app), notification(app, "a file"))
        wait_for(lambda number=number: daemon.trace.read_text().count("Foreground") >= number)
    wait_for(lambda: "zq7beta" in daemon.status().profiles)
    if not is_running:
        daemon.stop()
    assert b"zq7" in daemon.stored_bytes()
    assert daemon.cli("forget", "zq7beta").returncode == 0
    assert b"zq7" not in daemon.stored_bytes()
    assert "zq7" not in daemon.cli("predict").stdout
    assert json.loads(daemon.cli("why", "alpha", "--json").stdout)["decisions"]


def test_forget_with_no_app_erases_everything(daemon):
    daemon.start()
    daemon.send(*map(foreground, ["zq7a", "zq7b", "zq7a"]))
    wait_for(lambda: daemon.records(app="zq7a"))
    assert daemon.cli("forget", "/").returncode == 2
    assert daemon.records(app="zq7a")
    daemon.call(Forget())
    assert daemon.call(Predict()).predictions == ()
    daemon.stop()
    assert b"zq7" not in daemon.stored_bytes()


def test_altered_evidence_is_found(daemon, two_apps):
    two_apps()
    record = daemon.call(Keep(app="alpha"))
    assert daemon.call(Verify()).damaged == ()
    with contextlib.closing(Database(daemon.state / "dipecs.db")) as database:
        alter_record(database, record.record_id, '"processes":1', '"processes":9')
    assert daemon.call(Verify()).damaged == (record.record_id,)


def test_a_switch_changes_no_score_and_is_no_failure(daemon, two_apps):
    untouched = two_apps()
    daemon.send(foreground("zq7beta"), foreground("alpha"))
    results = wait_for(lambda: keeps(daemon))
    assert all(result.success for result in results)
    assert untouched()


def test_an_undo_is_not_made_again_without_a_new_event(daemon, two_apps):
    two_apps('sources.disabled = ["pressure", "system"]')
    daemon.send(foreground("zq7beta"), foreground("alpha"))
    wait_for(lambda: keeps(daemon))
    daemon.call(Undo())
    before = keeps(daemon)
    with pytest.raises(subprocess.TimeoutExpired):
        daemon.process.wait(3)  # past the first recheck
    assert keeps(daemon) == before


def test_a_reload_to_observe_takes_changes_back(daemon, two_apps):
    untouched = two_apps()
    daemon.call(Keep(app="alpha"))
    daemon.config.write_text('policy.mode = "observe"')
    daemon.call(Reload())
    wait_for(untouched)


def test_a_broken_config_does_not_keep_anyone_from_pausing(daemon):
    daemon.start()
    daemon.config.write_text("policy.mode = ")
    assert (daemon.cli("pause").returncode, daemon.status().paused) == (0, True)
    assert daemon.cli("status").returncode == 2


def test_nothing_is_changed_behind_a_running_daemons_back(daemon):
    daemon.start()
    daemon.socket.unlink()
    refused = daemon.cli("pause")
    assert (refused.returncode, "a daemon is using" in refused.stderr) == (1, True)


def test_forget_takes_a_name_as_people_spell_it_and_owns_up_to_no_match(daemon):
    daemon.start()
    daemon.send(foreground("org.x.Diary"))
    wait_for(lambda: daemon.records(app="org.x.Diary"))
    assert daemon.cli("forget", "dairy").stdout == "No app called dairy was known.\n"
    assert daemon.cli("forget", "diary").stdout == "Forgot org.x.Diary.\n"


def test_a_launch_that_was_being_recorded_stays_forgotten(daemon, tmp_path):
    daemon.start()
    os.kill(daemon.launch(sleeper(tmp_path, "fresh")), signal.SIGKILL)
    daemon.call(Forget(app="fresh"))
    daemon.launch(sleeper(tmp_path, "later"))
    assert wait_for(lambda: daemon.status().profiles) == ("later",)
