"""``forget`` erases what is the caller's, and rewrites the state file only when it must."""

import pytest

from dipecs_daemon.control import messages
from tests.support import events
from tests.support.daemon import scoped_daemon, wait_for
from tests.support.plain_user import public_folder
from tests.support.users import ONE, OTHER, call_as


@pytest.fixture
def daemon():
    with public_folder() as folder, scoped_daemon(folder) as daemon:
        daemon.start()
        call_as(ONE, daemon, messages.FeedEvents(events=(events.switched("zq7diary"),)))
        wait_for(lambda: call_as(ONE, daemon, messages.Why(app="zq7diary")).decisions)
        yield daemon


def test_forgetting_what_one_never_had_touches_no_file(daemon):
    set_aside, database = daemon.state / "dipecs.db.corrupt-1", daemon.state / "dipecs.db"
    set_aside.write_text("everyone's")
    with database.open() as held:  # so that its inode cannot be used again
        for uid, app in (
            (OTHER, "typo"),
            (OTHER, "zq7diary"),
            (OTHER, None),
            (ONE, "zq"),
            (0, "x"),
        ):
            assert not call_as(uid, daemon, messages.Forget(app=app)).was_known
        assert database.samefile(f"/proc/self/fd/{held.fileno()}")
    assert set_aside.exists()
    assert call_as(ONE, daemon, messages.Why(app="zq7diary")).decisions


def test_only_the_daemons_own_user_deletes_the_files_that_hold_everyones_data(daemon):
    set_aside = daemon.state / "dipecs.db.corrupt-1"
    set_aside.write_text("everyone's")
    answer = call_as(ONE, daemon, messages.Forget(app="zq7diary"))
    assert (answer.was_known, answer.damaged_copies) == (True, 1)
    assert b"zq7diary" not in daemon.stored_bytes()
    assert daemon.call(messages.Forget()).damaged_copies == 0
    assert not set_aside.exists()
