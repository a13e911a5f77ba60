"""KeepAlive and its leases, on real processes."""

import math
import os
import shutil
import subprocess
import sys

import attrs
import pytest
import trio
import trio.testing

from dipecs_action.linux.process import ProcessForbidden, open_process
from dipecs_spec.codec import to_json
from dipecs_spec.decisions.actions import Outcome
from dipecs_spec.decisions.intents import ActionType, DecisionRoute, SkipReason
from dipecs_spec.host.processes import ProcessId
from tests.support.authorize import authorized
from tests.support.daemon import list_in_menu, scoped_daemon, sleeper
from tests.support.memory_world import World, identify, score, set_score
from tests.support.needs import need_programs, need_root
from tests.support.plain_user import NOBODY, as_nobody

#: A score that a typed keep can lower, and what it becomes.
HIGH, KEPT = 700, 471
#: Test processes inherit this.
BASE = score(os.getpid())
pytestmark = pytest.mark.skipif(BASE != 0, reason="needs an oom_score_adj of 0 to start from")


@pytest.fixture
def world():
    with World(protected=frozenset({"vault"})) as world:
        yield world


@pytest.mark.parametrize("rank", [0, 1, None])
@pytest.mark.parametrize("route", sorted(set(DecisionRoute) - {DecisionRoute.USER}))
def test_a_keep_that_is_no_command_changes_no_score(world, route, rank):
    apps = [world.start(name, score=HIGH) for name in "ab"]
    action = authorized(ActionType.KEEP_ALIVE, "a", route, rank=rank)
    effect = trio.run(world.actions.keep, action)
    assert (effect.outcome, "memory.low needs" in effect.detail) == (Outcome.NOTHING_TO_DO, True)
    assert ([score(app.pid) for app in apps], world.journal.writes) == ([HIGH, HIGH], 0)


def test_a_ranked_app_is_spared_and_not_ranked_again_even_without_a_cgroup(world):
    for name in "abc":
        world.start(name)
    world.keep("a", 1)
    entry = world.survey()["a"]
    assert (entry.rank, entry.spared) == (1, SkipReason.PROTECTED)
    assert "protected" in world.release("a").detail
    world.keep("b", 1)
    assert world.survey()["a"].spared is None


def test_the_keep_command_lowers_that_app_alone_and_outlasts_switches(world):
    apps = [world.start(name, score=HIGH) for name in "abc"]
    evidence = world.keep("a", None).evidence
    assert (evidence.old_score, evidence.new_score) == (HIGH, KEPT)
    for name in "bcb":
        world.keep(name)
    assert [score(app.pid) for app in apps] == [KEPT, HIGH, HIGH]
    assert (world.leases.undo(), score(apps[0].pid), world.journal.rows) == (1, HIGH, {})


def test_an_app_moves_as_a_whole_and_keeps_its_inner_order(world):
    browser = [world.start("browser", score=each) for each in (HIGH, HIGH + 100)]
    world.keep("browser", None)
    assert [score(each.pid) for each in browser] == [KEPT, KEPT + 100]
    browser.append(world.start("browser"))
    assert "cannot be lowered" in world.keep("browser", None).detail
    assert [score(each.pid) for each in browser] == [HIGH, HIGH + 100, 0]


@pytest.fixture(
    params=["service", "agent", "desktop", "protected", "another user's", "user manager"]
)
def bystander(request, world, tmp_path):
    """Starts a process that must stay the later victim, as if it had the given score."""

    def start(own):
        match request.param:
            case "service":
                world.start(None, score=own)
            case "agent":
                world.enter(world.start(None, score=own).pid, "ssh-agent", is_listed=False)
            case "desktop":
                world.start("panel", is_desktop=True, score=own)
            case "protected":
                world.start("vault", score=own)
            case "another user's":
                need_root()
                world.start(None, user=NOBODY, score=own)
            case "user manager":
                program = shutil.copy(shutil.which("sh"), tmp_path / "systemd")
                world.start(None, executable=program, score=own - 100)

    return start


def test_the_keep_command_stops_above_a_bystander(world, bystander):
    bystander(600)
    app = world.start("a", score=HIGH)
    assert world.keep("a", None).outcome is Outcome.DONE
    assert 600 < score(app.pid) < 650


def test_the_keep_command_says_that_it_cannot_go_under_a_bystander(world, bystander):
    bystander(200)
    app = world.start("a", score=200)
    effect = world.keep("a", None)
    assert (effect.outcome, world.survey(focused="a")["a"].spared is None) == (Outcome.DONE, False)
    assert "reclaim alone, but its OOM score cannot be lowered: it stays at 200" in effect.detail
    assert (score(app.pid), world.journal.rows) == (200, {})


def test_a_program_outside_the_menu_may_go_first_once_it_has_had_the_focus(world):
    app = world.start("a", score=HIGH)
    world.enter(world.start(None, score=HIGH).pid, "game", is_listed=False)
    world.keep("a", None)
    assert score(app.pid) == HIGH
    for focused in ("game", "a"):
        world.survey(focused=focused)
    world.keep("a", None)
    assert score(app.pid) == KEPT


def test_the_keep_command_ends_when_a_newcomer_would_be_the_earlier_victim(world, bystander):
    app = world.start("a", score=HIGH)
    world.keep("a", None)
    world.fork(app)
    world.leases.expire()
    assert score(app.pid) == KEPT
    bystander(600)
    world.skipped_ms += 30_000
    world.leases.expire()
    assert score(app.pid) == HIGH


@pytest.mark.parametrize("target", [None, "absent"])
def test_no_target_never_means_every_app(world, target):
    app = world.start("a", score=HIGH)
    assert world.keep(target, None).outcome is Outcome.NOTHING_TO_DO
    for act in (world.keep, world.release, world.swap_in):
        assert act(target).outcome is Outcome.NOTHING_TO_DO
    assert (score(app.pid), world.journal.writes) == (HIGH, 0)


def test_nothing_changes_if_the_undo_cannot_be_saved(world):
    app = world.start("a", score=HIGH)
    world.journal.full = True
    assert world.keep("a", None).outcome is Outcome.FAILED
    assert (score(app.pid), world.leases.active(world.uid)) == (HIGH, [])
    world.journal.full = False
    assert world.keep("a", None).outcome is Outcome.DONE


@pytest.fixture
def kept(world):
    app = world.start("a", score=HIGH, start_new_session=True)
    assert (world.keep("a", None).outcome, score(app.pid)) == (Outcome.DONE, KEPT)
    return app


def test_an_undo_works_on_a_full_disk(world, kept):
    world.journal.full = True
    assert (world.leases.undo(), score(kept.pid)) == (1, HIGH)


@pytest.mark.parametrize("theirs", [HIGH, 123])
def test_an_outside_change_stays(world, kept, theirs):
    set_score(kept.pid, theirs)
    world.keep("a", None)
    assert score(kept.pid) == theirs
    world.leases.undo()
    assert score(kept.pid) == theirs


def test_children_are_restored_after_a_crash_without_a_process_table(world, kept):
    heirs = [world.fork(kept), world.fork(kept, orphan=True)]
    lookalike = world.start(None, score=KEPT)
    assert list(map(score, heirs)) == [KEPT, KEPT]

    world.table.clear()
    world.restart()
    assert len(world.leases.active(world.uid)) == world.leases.undo() == 1
    assert list(map(score, [kept.pid, *heirs, lookalike.pid])) == [HIGH, HIGH, HIGH, KEPT]


@pytest.mark.parametrize("is_child", [True, False])
def test_a_lowered_process_that_becomes_another_app_is_not_lowered_twice(world, kept, is_child):
    pid = world.fork(kept) if is_child else kept.pid
    world.enter(pid, "c")
    world.keep("c", None)
    assert score(pid) == KEPT
    world.leases.undo()
    assert score(pid) == HIGH


def test_a_lease_of_an_earlier_boot_is_dropped_unapplied(world, kept):
    [key] = world.journal
    world.journal.rows[key] = to_json(attrs.evolve(world.journal.get(key), boot_id="earlier"))
    world.restart()
    assert (world.leases.undo(), score(kept.pid), world.journal.rows) == (0, KEPT, {})


def test_an_undo_for_one_user_leaves_the_others(world, kept):
    assert (world.leases.undo(world.uid + 1), score(kept.pid)) == (0, KEPT)
    assert (world.leases.undo(world.uid), score(kept.pid)) == (1, HIGH)
    assert world.keep("a", None).outcome is Outcome.DONE


async def test_a_lease_expires_during_a_suspend_and_then_no_timer_runs(world, mock_clock):
    app = world.start("a", score=HIGH)

    def next_timer():
        return trio.lowlevel.current_statistics().seconds_to_next_deadline

    async with trio.open_nursery() as nursery:
        nursery.start_soon(world.leases.run)
        await trio.testing.wait_all_tasks_blocked()
        assert next_timer() == math.inf
        await world.actions.keep(authorized(ActionType.KEEP_ALIVE, "a"))
        await trio.testing.wait_all_tasks_blocked()
        assert score(app.pid) == KEPT

        world.skipped_ms += 601_000
        mock_clock.jump(30)
        await trio.testing.wait_all_tasks_blocked()
        assert (score(app.pid), world.journal.rows, next_timer()) == (HIGH, {}, math.inf)
        nursery.cancel_scope.cancel()


def test_a_renewal_puts_off_the_expiry_without_a_write(world, kept):
    for _ in range(3):
        assert world.keep("a", None).outcome is Outcome.NOTHING_TO_DO
        world.skipped_ms += 500_000
        world.leases.expire()
        assert (score(kept.pid), world.journal.writes) == (KEPT, 1)


def test_a_table_entry_with_another_start_time_is_not_touched(world):
    newcomer = world.start(None, score=HIGH)
    earlier = ProcessId(newcomer.pid, identify(newcomer.pid).start_ticks - 1)
    world.enter(newcomer.pid, "b", id=earlier)
    world.keep("b", None)
    assert score(newcomer.pid) == HIGH
    assert world.release("b", typed=True).outcome is Outcome.NOTHING_TO_DO


def test_another_users_process_is_not_touched_even_if_the_table_lists_it(world):
    need_root()
    theirs = world.start("b", user=NOBODY, score=HIGH)
    world.keep("b", None)
    assert score(theirs.pid) == HIGH
    assert world.release("b", typed=True).outcome is Outcome.NOTHING_TO_DO


def test_dipecs_itself_is_off_limits():
    with pytest.raises(ProcessForbidden):
        open_process(identify(os.getpid()), None)


def test_a_plain_user_can_keep_and_undo():
    def keep():
        with World() as world:
            app = world.start("a", score=HIGH)
            return (
                world.keep("a", None).outcome,
                score(app.pid),
                world.leases.undo(),
                score(app.pid),
            )

    assert as_nobody(keep) == (Outcome.DONE, KEPT, 1, HIGH)


def test_every_change_is_undone_and_no_other_process_is_touched():
    """Pids can be reused at will only in a PID namespace of our own."""
    need_root()
    need_programs("unshare")
    namespace = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", '"$@"; exit', "-"]
    machine = [sys.executable, "-m", "tests.support.lease_machine"]
    done = subprocess.run([*namespace, *machine], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_score_that_changes_while_it_is_read_is_one_score_or_the_other():
    flip = "while :; do echo 1 >/proc/$$/oom_score_adj; echo 100 >/proc/$$/oom_score_adj; done"
    with subprocess.Popen(["sh", "-c", flip]) as flipper:
        try:
            with open_process(identify(flipper.pid), None) as process:
                while process.score() == BASE:
                    pass
                assert {process.score() for _ in range(20_000)} <= {1, 100}
        finally:
            flipper.kill()


def test_a_daemon_lets_only_apps_in_the_menu_go_first(tmp_path):
    with scoped_daemon(tmp_path) as daemon:
        programs = [sleeper(tmp_path, name) for name in ("editor", "browser", "gvfsd")]
        list_in_menu(tmp_path, "browser")
        daemon.start()
        editor, _, service = map(daemon.launch, programs)
        kept = daemon.cli("keep", "editor")
        assert (kept.returncode, score(editor)) == (0, HIGH)
        assert "but its OOM score cannot be lowered" in " ".join(kept.stdout.split())
        set_score(service, 0)
        daemon.cli("keep", "editor")
        assert score(editor) == KEPT
