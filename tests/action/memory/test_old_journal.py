"""Undoing what release 0.4.0 left, on real processes and a real ssh-agent."""

import ctypes
import os
import sys
import tempfile
from contextlib import closing, contextmanager, suppress

import attrs
import psutil
import pytest

from dipecs_core.stores import Database, RecordStore
from dipecs_daemon.control import Keep
from tests.support.daemon import scoped_daemon, sleeper, wait_for
from tests.support.memory_world import World, score, set_score
from tests.support.needs import need_programs, need_root
from tests.support.old_journal import left_by_0_4_0
from tests.support.plain_user import as_nobody

pytestmark = pytest.mark.skipif(score(os.getpid()), reason="needs an oom_score_adj of 0")
_PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def raised_shell_with_agent(world):
    """The agent forks, leaves its session and stops being dumpable."""
    shell = world.start("terminal", score=487)
    left_by_0_4_0(world, shell.pid)
    with tempfile.TemporaryDirectory() as folder:
        start = f'eval "$(ssh-agent -s -a {folder}/socket)" >/dev/null; echo $SSH_AGENT_PID\n'
        agent = psutil.Process(shell.ask(start))
        try:
            wait_for(lambda: os.getsid(agent.pid) == agent.pid)
            assert score(agent.pid) == 487
            yield shell, agent
        finally:
            with suppress(psutil.NoSuchProcess):
                agent.kill()


@pytest.mark.parametrize("under_subreaper", [False, True])
def test_root_restores_an_agent_whoever_has_adopted_it(under_subreaper):
    need_root()
    need_programs("ssh-agent")
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, under_subreaper)
    try:
        with World() as world, raised_shell_with_agent(world) as (shell, agent):
            shell.end()
            assert world.leases.undo() == 1
            assert (score(agent.pid), world.journal.rows) == (0, {})
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0)


def test_an_agent_that_a_user_cannot_restore_is_reported_for_as_long_as_it_lives():
    need_programs("ssh-agent")

    def upgrade():
        with World() as world, raised_shell_with_agent(world) as (shell, agent):
            for _ in range(2):
                world.leases.undo()
                assert (score(shell.pid), score(agent.pid)) == (0, 487)
                for _ in range(2):  # as the daemon tells it, and as the journal alone does
                    [sentence] = world.leases.unrestored(world.uid)
                    assert sentence.startswith(
                        f"ssh-agent (pid {agent.pid}) has an OOM score of 487"
                    )
                    assert sentence.endswith(f"sudo choom -p {agent.pid} -n 0")
                    assert len(world.leases.active(world.uid)) == 1
                    assert not world.leases.unrestored(world.uid + 1)
                    world.restart()
            assert "terminal" not in repr(world.journal.rows), "forget must find no app's name"

            agent.kill()
            wait_for(lambda: not world.leases.unrestored(world.uid))
            assert not world.leases.active(world.uid)
            world.leases.undo()
            assert not world.journal.rows

    as_nobody(upgrade)


def test_on_a_full_disk_an_unrestored_agent_stays_on_file():
    need_programs("ssh-agent")

    def upgrade():
        with World() as world, raised_shell_with_agent(world):
            world.journal.full = True
            world.leases.undo()
            assert len(world.leases.unrestored(world.uid)) == 1
            world.restart()
            world.journal.full = False
            world.leases.undo()
            assert len(world.leases.unrestored(world.uid)) == 1

    as_nobody(upgrade)


def calls_of_an_undo(apps):
    """Counts every call, to Python or to C. The scores are too odd for a stranger to have."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    with World() as world:
        pids = []
        for number in range(apps):
            shell = world.start(f"app{number}")
            set_score(shell.pid, 3 + 487)
            left_by_0_4_0(world, shell.pid, 3, 3 + 487, f"app{number}")
            pids += shell.pid, world.fork(shell, orphan=number % 2)
        sys.setprofile(count)
        try:
            assert world.leases.undo() == apps
        finally:
            sys.setprofile(None)
        assert set(map(score, pids)) == {3}
    return calls


def test_ten_times_the_apps_take_at_most_ten_times_the_work_to_undo():
    assert calls_of_an_undo(100) <= 10 * calls_of_an_undo(10)


@pytest.mark.parametrize("raised_in_this_boot", [True, False])
def test_a_score_with_no_journal_entry_is_reported_and_never_changed(tmp_path, raised_in_this_boot):
    """0.4.0 deleted its journal at a clean exit, whatever it had failed to restore."""
    with scoped_daemon(tmp_path) as daemon:
        agent = daemon.scope.start(sleeper(tmp_path, "agent"), 600, score=487)
        daemon.start()
        daemon.launch(sleeper(tmp_path, "editor"))
        record = daemon.call(Keep(app="editor"))
        daemon.stop()
        [result] = record.results
        result = attrs.evolve(result, evidence=attrs.evolve(result.evidence, others_raised=1))
        time_ms = record.time_ms if raised_in_this_boot else int(psutil.boot_time() - 60) * 1000
        with closing(Database(daemon.state / "dipecs.db")) as database:
            old = attrs.evolve(record, record_id="old", time_ms=time_ms, results=(result,))
            RecordStore(database).add(old)

        def reported():
            return [line for line in daemon.status().unrestored if f"(pid {agent})" in line]

        daemon.start()
        assert daemon.cli("undo").returncode == raised_in_this_boot
        assert (len(reported()), score(agent)) == (raised_in_this_boot, 487)
        assert bool(daemon.status().changes) == raised_in_this_boot
        set_score(agent, 0)
        assert not reported()
