"""KeepAlive and its leases, on real processes, without the right to lower a score."""

import math
import os
import subprocess
import sys

import attrs
import pytest
import trio
import trio.testing

from dipecs_action.pinned import OffLimits, pin
from dipecs_spec.actions import Outcome
from dipecs_spec.codec import to_json
from dipecs_spec.intents import ActionType
from dipecs_spec.processes import ProcessId
from tests.support.authorize import authorized
from tests.support.memory_world import World, identify, score, set_score
from tests.support.needs import need_programs, need_root
from tests.support.plain_user import NOBODY, as_nobody

#: Test processes inherit this. Kept apps would be lowered from anything higher.
BASE = score(os.getpid())
pytestmark = pytest.mark.skipif(BASE != 0, reason="needs an oom_score_adj of 0 to start from")


@pytest.fixture
def world():
    with World(protected=frozenset({"vault"})) as world:
        yield world


def test_apps_are_ranked_by_raising_the_others(world):
    apps = {name: world.start(name) for name in "abcd"}
    effect = world.keep("a")
    world.keep("b", 1)
    world.keep("c", 2)

    assert (effect.outcome, effect.evidence.others_raised) == (Outcome.DONE, 3)
    assert [score(app.pid) for app in apps.values()] == [0, 44, 258, 487]
    assert world.leases.undo() == 3
    assert [score(app.pid) for app in apps.values()] == [0, 0, 0, 0]
    assert not world.journal.rows


def test_an_app_moves_as_a_whole_and_keeps_its_inner_order(world):
    world.start("editor")
    browser, tab, doomed = (world.start("browser") for _ in range(3))
    set_score(tab.pid, 300)
    set_score(doomed.pid, 1000)
    world.keep("editor")
    assert [score(each.pid) for each in (browser, tab, doomed)] == [487, 787, 1000]
    world.leases.undo()
    assert [score(each.pid) for each in (browser, tab, doomed)] == [0, 300, 1000]


def test_a_high_score_is_lowered_as_far_as_a_plain_user_may(world):
    app = world.start("a")
    set_score(app.pid, 300)
    evidence = world.keep("a", None).evidence
    assert (evidence.old_score, evidence.new_score, score(app.pid)) == (300, 1, 1)
    world.leases.undo()
    assert score(app.pid) == 300


def test_the_desktop_and_protected_apps_are_not_demoted(world):
    world.start("a")
    spared = [world.start("vault"), world.start("panel", is_desktop=True)]
    assert world.keep("a").outcome is Outcome.NOTHING_TO_DO
    assert [score(each.pid) for each in spared] == [0, 0]


@pytest.mark.parametrize("target", [None, "absent"])
def test_no_target_never_means_every_app(world, target):
    app = world.start("a")
    for act in (world.keep, world.release, world.bring_back):
        assert act(target).outcome is Outcome.NOTHING_TO_DO
    assert (score(app.pid), world.journal.writes) == (0, 0)


def test_switching_back_and_forth_stops_writing_the_journal(world):
    apps = {name: world.start(name) for name in "abc"}
    for name in "abab":
        world.keep(name)
    writes = world.journal.writes
    for name, other in ["ab", "ba"] * 10:
        world.keep(name)
        assert [score(apps[each].pid) for each in (name, other, "c")] == [0, 44, 487]
        assert world.keep(name).outcome is Outcome.NOTHING_TO_DO
    assert world.journal.writes == writes


def test_a_typed_keep_outlasts_switches(world):
    apps = {name: world.start(name) for name in "abcd"}
    world.keep("a", None)
    for name in "bcd":
        world.keep(name)
    assert (score(apps["a"].pid), score(apps["b"].pid)) == (0, 487)


def test_nothing_changes_if_the_undo_cannot_be_saved(world):
    world.start("a")
    other = world.start("b")
    world.journal.full = True
    assert world.keep("a").outcome is Outcome.FAILED
    assert (score(other.pid), world.leases.active(world.uid)) == (0, [])
    world.journal.full = False
    assert world.keep("a").outcome is Outcome.DONE


def test_an_undo_works_on_a_full_disk(world):
    world.start("a")
    other = world.start("b")
    world.keep("a")
    world.journal.full = True
    assert (world.leases.undo(), score(other.pid)) == (1, 0)


@pytest.mark.parametrize("theirs", [0, 123])
def test_an_outside_change_stays(world, theirs):
    world.start("a")
    other = world.start("b")
    world.keep("a")
    set_score(other.pid, theirs)
    for name in "bab":
        world.keep(name)
        assert score(other.pid) == theirs
    world.leases.undo()
    assert score(other.pid) == theirs


def test_children_are_restored_after_a_crash_without_a_process_table(world):
    world.start("a")
    shell = world.start("b", start_new_session=True)
    world.keep("a")
    heirs = [world.fork(shell), world.fork(shell, orphan=True)]
    lookalike = world.start(None)
    set_score(lookalike.pid, 487)
    assert list(map(score, heirs)) == [487, 487]

    world.table.clear()
    world.restart()
    assert world.leases.undo() == 1
    assert list(map(score, [shell.pid, *heirs, lookalike.pid])) == [0, 0, 0, 487]


def test_an_app_started_by_a_raised_one_is_not_raised_twice(world):
    world.start("a")
    launcher = world.start("launcher")
    world.keep("a")
    launched = world.fork(launcher)
    world.enter(launched, "c")
    world.keep("a")
    assert score(launched) == 487
    world.keep("c")
    assert score(launched) == 0


def test_a_process_that_becomes_another_app_is_not_raised_twice(world):
    world.start("a")
    process = world.start("b")
    world.keep("a")
    world.enter(process.pid, "c")
    world.keep("a")
    assert score(process.pid) == 487
    world.leases.undo()
    assert score(process.pid) == 0


def test_a_lease_of_an_earlier_boot_is_dropped_unapplied(world):
    world.start("a")
    other = world.start("b")
    world.keep("a")
    [key] = world.journal
    world.journal.rows[key] = to_json(attrs.evolve(world.journal.get(key), boot_id="earlier"))
    world.restart()
    assert (world.leases.undo(), score(other.pid), world.journal.rows) == (0, 487, {})


def test_an_undo_for_one_user_leaves_the_others(world):
    world.start("a")
    other = world.start("b")
    world.keep("a")
    assert (world.leases.undo(world.uid + 1), score(other.pid)) == (0, 487)
    assert (world.leases.undo(world.uid), score(other.pid)) == (1, 0)
    assert world.keep("a").outcome is Outcome.DONE


async def test_a_lease_expires_during_a_suspend_and_then_no_timer_runs(world, mock_clock):
    world.start("a")
    other = world.start("b")

    def next_timer():
        return trio.lowlevel.current_statistics().seconds_to_next_deadline

    async with trio.open_nursery() as nursery:
        nursery.start_soon(world.leases.run)
        await trio.testing.wait_all_tasks_blocked()
        assert next_timer() == math.inf
        await world.actions.keep(authorized(ActionType.KEEP_ALIVE, "a"))
        await trio.testing.wait_all_tasks_blocked()
        assert score(other.pid) == 487

        world.skipped_ms += 601_000
        mock_clock.jump(30)
        await trio.testing.wait_all_tasks_blocked()
        assert (score(other.pid), world.journal.rows, next_timer()) == (0, {}, math.inf)
        nursery.cancel_scope.cancel()


def test_a_renewal_puts_off_the_expiry_without_a_write(world):
    world.start("a")
    other = world.start("b")
    for _ in range(3):
        world.keep("a")
        world.skipped_ms += 500_000
        world.leases.expire()
        assert (score(other.pid), world.journal.writes) == (487, 1)


def test_a_table_entry_with_another_start_time_is_not_touched(world):
    world.start("a")
    newcomer = world.start(None)
    earlier = ProcessId(newcomer.pid, identify(newcomer.pid).start_ticks - 1)
    world.enter(newcomer.pid, "b", id=earlier)
    world.keep("a")
    assert score(newcomer.pid) == 0
    assert world.release("b", typed=True).outcome is Outcome.NOTHING_TO_DO


def test_another_users_process_is_not_touched_even_if_the_table_lists_it(world):
    need_root()
    world.start("a")
    theirs = world.start("b", user=NOBODY)
    world.keep("a")
    assert score(theirs.pid) == 0
    assert world.release("b", typed=True).outcome is Outcome.NOTHING_TO_DO


def test_dipecs_itself_is_off_limits():
    with pytest.raises(OffLimits):
        pin(identify(os.getpid()), None)


def test_a_plain_user_can_rank_and_undo():
    def rank():
        with World() as world:
            world.start("a")
            other = world.start("b")
            return world.keep("a").outcome, score(other.pid), world.leases.undo(), score(other.pid)

    assert as_nobody(rank) == (Outcome.DONE, 487, 1, 0)


def test_every_change_is_undone_and_no_stranger_is_touched():
    """Pids can be reused at will only in a PID namespace of our own."""
    need_root()
    need_programs("unshare")
    namespace = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", '"$@"; exit', "-"]
    machine = [sys.executable, "-m", "tests.support.lease_machine"]
    done = subprocess.run([*namespace, *machine], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_score_that_changes_while_it_is_read_is_one_score_or_the_other():
    flip = "while :; do echo 1 >/proc/$$/oom_score_adj; echo 1000 >/proc/$$/oom_score_adj; done"
    with subprocess.Popen(["sh", "-c", flip]) as flipper:
        try:
            with pin(identify(flipper.pid), None) as process:
                while process.score() == BASE:
                    pass
                assert {process.score() for _ in range(20_000)} <= {1, 1000}
        finally:
            flipper.kill()
