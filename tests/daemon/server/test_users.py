"""A system daemon and two real users."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from dipecs_daemon.control import messages
from tests.support import events
from tests.support.daemon import DIPECS, list_in_menu, oom_score, scoped_daemon, sleeper, wait_for
from tests.support.needs import need_programs
from tests.support.plain_user import public_folder
from tests.support.users import ONE, OTHER, call_as, in_a_namespace, refusal


@pytest.fixture
def folder():
    with public_folder() as folder:
        yield folder


@pytest.fixture
def daemon(folder):
    with scoped_daemon(folder) as daemon:
        yield daemon


def test_each_user_sees_feeds_and_acts_on_their_own_alone(daemon, folder):
    list_in_menu(folder, "spare")
    daemon.start()
    mine, spare = (daemon.launch(sleeper(folder, name), user=ONE) for name in ("mine", "spare"))
    theirs = daemon.launch(sleeper(folder, "theirs"), user=OTHER, score=0)
    before = oom_score(theirs)

    assert call_as(ONE, daemon, messages.GetStatus()).running == ("mine", "spare")
    assert refusal(ONE, daemon, messages.Keep(app="theirs")) == "denied"
    assert refusal(OTHER, daemon, messages.Release(app="mine")) == "denied"
    assert refusal(ONE, daemon, messages.Reload()) == "denied"
    assert call_as(ONE, daemon, messages.Keep(app="mine")).outcome == "acted"
    assert oom_score(mine) < oom_score(spare)
    assert oom_score(theirs) == before

    call_as(ONE, daemon, messages.FeedEvents(events=(events.switched("diary"),)))
    wait_for(lambda: call_as(ONE, daemon, messages.Why(app="diary")).decisions)
    for request in (messages.GetStatus(), messages.GetSituation(), messages.Predict()):
        assert "diary" not in repr(call_as(OTHER, daemon, request))
    assert {r.owner for r in call_as(OTHER, daemon, messages.Why(limit=1000)).decisions} == {OTHER}

    call_as(OTHER, daemon, messages.Forget())
    call_as(OTHER, daemon, messages.Pause())
    assert call_as(ONE, daemon, messages.Why(app="diary")).decisions
    assert not call_as(ONE, daemon, messages.GetStatus()).paused
    assert oom_score(mine) < oom_score(spare)


def test_a_user_can_feed_neither_text_nor_a_path(daemon):
    daemon.start()
    for event in (events.posted(text="hello"), events.accessed("/etc/shadow"), events.battery(1)):
        assert refusal(ONE, daemon, messages.FeedEvents(events=(event,))) == "invalid_args"


_FEEDING = """
$user dbus-daemon --session --fork --address $DBUS_SESSION_BUS_ADDRESS
DBUS_SESSION_BUS_ADDRESS= $DIPECSD --state-dir /run/dipecs --record /run/fed --record-private-text
$user $DIPECSD
until grep -q chatty /run/fed; do
    $user $NOTIFY
    sleep 0.5
done
$user $DIPECS status --json
cat /run/fed
find /run/home -name '*.db'
"""
_NOTIFY = """
from jeepney import DBusAddress, new_method_call
from jeepney.io.blocking import open_dbus_connection
name = "org.freedesktop.Notifications"
server = DBusAddress("/" + name.replace(".", "/"), name, name)
body = ("chatty", 0, "", "zq7secret", "sent you a file", [], {}, 0)
with open_dbus_connection() as bus:
    bus.bus_proxy.RequestName(name)
    bus.send(new_method_call(server, "Notify", "susssasa{sv}i", body))
    bus.bus_proxy.GetId()
"""


def test_beside_a_system_daemon_forget_and_config_reach_the_users_own_files():
    run = in_a_namespace("""
        $user $DIPECS learn zq7 -- cat /etc/passwd >/dev/null
        grep -q zq7 $HOME/.local/state/dipecs/dipecs.db
        touch /run/roots.toml
        $DIPECSD --state-dir /run/dipecs --config /run/roots.toml
        $user $DIPECSD
        $user $DIPECS forget zq7
        grep -rl zq7 $HOME/.local || true
        $user $DIPECS config set policy.mode ask >/dev/null
        cat $HOME/.config/dipecs/config.toml /run/roots.toml
    """)
    assert run.stdout.splitlines() == ["Forgot zq7.", "[policy]", 'mode = "ask"']


def test_beside_a_system_daemon_a_users_daemon_only_feeds_it_hints(folder):
    need_programs("dbus-daemon")
    (folder / "notify.py").write_text(_NOTIFY)
    run = in_a_namespace(_FEEDING, NOTIFY=f"{DIPECS[0]} {folder}/notify.py")
    status, *fed = map(json.loads, run.stdout.splitlines())
    assert status["sources"]["notifications"]["active"]
    assert "FileMention" in json.dumps(fed)
    assert "zq7" not in run.stdout


def test_roots_undo_pause_and_forget_reach_users_who_have_no_pipeline(daemon, folder):
    list_in_menu(folder, "spare")
    daemon.start()
    mine, spare = (daemon.launch(sleeper(folder, name), user=ONE) for name in ("zq7", "spare"))
    call_as(ONE, daemon, messages.Keep(app="zq7"))
    daemon.stop(signal.SIGKILL)
    assert oom_score(mine) != oom_score(spare)
    for command in ("pause", "forget"):
        assert daemon.cli(command).returncode == 0
    assert oom_score(mine) == oom_score(spare)
    assert b"zq7" not in daemon.stored_bytes()
    daemon.start()
    assert call_as(ONE, daemon, messages.Resume()).paused
    assert refusal(ONE, daemon, messages.Keep(app="zq7")) == "denied"


def test_a_users_excluded_folder_stays_out_of_their_profiles(daemon, folder):
    (folder := folder / "reader-1.0").mkdir()
    (folder / "zq7").mkdir()
    (folder / "zq7/notes").write_bytes(bytes(1 << 20))
    daemon.start()
    call_as(ONE, daemon, messages.FeedEvents(events=(), exclude_folders=(f"{folder}/zq7",)))
    daemon.stop()
    daemon.start()
    reader = Path(shutil.copy(shutil.which("tail"), folder / "reader"))

    def times_stored_after_a_launch_by(user):
        daemon.scope.start(reader, "-fc", "2000000", folder / "zq7/notes", user=user)
        wait_for(lambda: call_as(user, daemon, messages.GetStatus()).profiles)
        return daemon.stored_bytes().count(b"zq7/notes")

    assert times_stored_after_a_launch_by(ONE) == 0
    assert times_stored_after_a_launch_by(OTHER) > 0
