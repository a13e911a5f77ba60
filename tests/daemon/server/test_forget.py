"""``forget`` erases what is the caller's, and rewrites the state file only when it must."""

import contextlib
from pathlib import Path

import pytest
import trio

from dipecs_core.stores import Database
from dipecs_daemon.control import messages
from dipecs_daemon.lifecycle.scrub import Scrubber
from tests.support import events
from tests.support.daemon import dipecs, scoped_daemon, wait_for
from tests.support.plain_user import public_folder
from tests.support.users import ONE, OTHER, call_as, refusal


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


def test_a_mistyped_command_leaves_nothing_to_forget(daemon):
    for command in (messages.Warm, messages.Keep, messages.Release):
        assert refusal(OTHER, daemon, command(app="typo")) == "denied"
    assert not call_as(OTHER, daemon, messages.Forget(app="typo")).was_known


async def test_a_user_cannot_keep_the_file_being_rewritten(autojump_clock):
    rewrites = []

    class Slow(Database):
        @contextlib.asynccontextmanager
        async def erasing(self):
            yield
            await trio.sleep(1)
            rewrites.append(trio.current_time())

    with contextlib.closing(Slow(None)) as database:
        scrubber = Scrubber(database, 0)
        for uid in (*[ONE] * 20, OTHER, ONE):
            async with scrubber.erasing_for(uid):
                pass
        assert len(rewrites) == 2
        assert scrubber.is_pending


@pytest.mark.parametrize(("command", "status"), [("forget", 0), ("warm", 1)])
def test_a_typo_does_not_migrate_an_older_state_file(tmp_path, command, status):
    old = (Path(__file__).parents[2] / "fixtures/format-2.db").read_bytes()
    (tmp_path / "dipecs.db").write_bytes(old)
    assert dipecs(command, "typo", "--state-dir", tmp_path).returncode == status
    assert (tmp_path / "dipecs.db").read_bytes() == old
