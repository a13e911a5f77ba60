"""What needs swap, cgroup v2 or the right to lower a score."""

import os
import uuid
from pathlib import Path

import pytest

from dipecs_action.pinned import OffLimits, pin
from dipecs_spec.actions import Outcome
from tests.support.memory_world import MIB, TIGHT, World, identify, score, set_score, status
from tests.support.plain_user import NOBODY, as_nobody
from tools.benchmarks.memory_app import build

pytestmark = [
    pytest.mark.guest,
    pytest.mark.skipif("DIPECS_GUEST" not in os.environ, reason="run python -m tools.guest"),
]


@pytest.fixture(scope="module")
def program():
    folder = Path("/run/memory-app")
    folder.mkdir()
    return build(folder)


@pytest.fixture
def world():
    with World(may_lower=True) as world:
        yield world


@pytest.fixture
def cgroup():
    folder = Path(f"/sys/fs/cgroup/{uuid.uuid4()}")
    folder.mkdir()
    return folder


def inside(cgroup):
    return {"preexec_fn": lambda: (cgroup / "cgroup.procs").write_text("0")}


def low(cgroup):
    return int((cgroup / "memory.low").read_text())


def test_anonymous_memory_goes_to_swap_and_comes_back_before_the_switch(world, program):
    app, control = world.start("a", (program, 8192)), world.start("b", (program, 8192))
    freed = world.release("a", max_bytes=4 * MIB).evidence.freed_bytes
    assert 4 * MIB <= freed < 5 * MIB
    assert status(app.pid, "VmSwap") == pytest.approx(freed, abs=MIB)
    world.release("a")
    world.release("b")
    assert "shrunk a moment ago" in world.bring_back("a").detail
    world.skipped_ms += 31_000
    assert world.survey()["a"].absent_bytes >= 8 * MIB

    assert world.bring_back("a").evidence.read_bytes >= 8 * MIB
    assert world.survey()["a"].absent_bytes == 0
    assert world.bring_back("a").outcome is Outcome.NOTHING_TO_DO
    assert app.ask("t") < 20
    assert control.ask("t") > 2000


def test_what_was_brought_back_in_vain_can_be_taken_again_through_a_cgroup(cgroup, world, program):
    world.start("a", (program, 8192), **inside(cgroup))
    world.release("a", typed=True)
    world.bring_back("a", typed=True)
    entry = world.survey()["a"]
    assert entry.releasable_bytes > 7 * MIB > MIB > entry.absent_bytes
    (cgroup / "memory.reclaim").write_text("6M")
    assert world.survey()["a"].absent_bytes > 5 * MIB


def test_scores_are_lowered_where_that_is_allowed_but_never_to_unkillable(world):
    apps = {name: world.start(name) for name in ("a", "b", "low", "immortal")}
    set_score(apps["low"].pid, -900)
    set_score(apps["immortal"].pid, -1000)
    for name in ("a", "low", "immortal"):
        world.keep(name, None)
    heir = world.fork(apps["a"], orphan=True)
    assert [score(app.pid) for app in apps.values()] == [-487, 0, -999, -1000]
    world.restart()
    world.leases.undo()
    assert [*(score(app.pid) for app in apps.values()), score(heir)] == [0, 0, -900, -1000, 0]


def test_under_a_service_managers_floor_the_others_are_raised(world):
    """systemd starts a user's apps at 200, with a floor that they cannot go under."""

    def rank():
        with World() as plain:
            kept, other = plain.start("a"), plain.start("b")
            return plain.keep("a").outcome, score(kept.pid), score(other.pid)

    set_score(os.getpid(), 200)
    try:
        assert as_nobody(rank) == (Outcome.DONE, 200, 687)
    finally:
        set_score(os.getpid(), 0)


def test_memory_low_follows_the_rank_and_is_undone_after_a_crash(cgroup, world):
    world.start("a", **inside(cgroup))
    world.start("b")
    world.survey(TIGHT)
    assert world.keep("a").evidence.memory_low_bytes == low(cgroup) == 300 * MIB
    world.keep("b")
    assert low(cgroup) == 200 * MIB
    world.restart()
    world.leases.undo()
    assert (low(cgroup), world.journal.rows) == (0, {})


def test_an_outside_change_of_memory_low_stays(cgroup, world):
    world.start("a", **inside(cgroup))
    world.start("b")
    world.keep("a")
    (cgroup / "memory.low").write_text(str(MIB))
    world.keep("b")
    world.leases.undo()
    assert low(cgroup) == MIB


def test_a_cgroup_that_holds_a_stranger_is_not_the_apps(cgroup, world, program):
    world.start("a", (program, 4096), **inside(cgroup))
    stranger = world.start(None, (program, 4096), **inside(cgroup))
    world.keep("a")
    # Before Linux 6.2 the resident size lags by up to 64 pages a thread.
    assert world.release("a", typed=True).evidence.freed_bytes >= 4 * MIB - 64 * 4096
    assert (low(cgroup), status(stranger.pid, "VmSwap")) == (0, 0)


def test_a_plain_user_releases_through_a_delegated_cgroup(cgroup, program):
    leaf = cgroup / "app"
    (cgroup / "cgroup.subtree_control").write_text("+memory")
    leaf.mkdir()
    for path in (*leaf.iterdir(), Path("/sys/fs/cgroup/cgroup.procs")):
        os.chown(path, NOBODY, NOBODY)

    def release():
        with World() as plain:
            app = plain.start("a", (program, 8192), **inside(leaf))
            effect = plain.release("a", typed=True)
            return effect.evidence.freed_bytes, status(app.pid, "VmSwap")

    assert min(as_nobody(release)) > 7 * MIB


def test_the_kernels_victim_is_not_the_kept_app_though_it_is_the_largest(cgroup, world, program):
    (cgroup / "memory.max").write_text(str(48 * MIB))
    (cgroup / "memory.swap.max").write_text("0")
    kept = world.start("a", (program, 20480), **inside(cgroup))
    world.start("b", (program, 12288), **inside(cgroup))
    world.keep("a")
    newcomer = world.start(None, (program, 64), **inside(cgroup))
    newcomer.popen.stdin.write(b"g" * 48)
    assert newcomer.popen.wait(60) == -9
    assert kept.ask("t") >= 0


@pytest.mark.parametrize("pid", [1, 2], ids=["init", "kthreadd"])
def test_init_and_kernel_threads_are_off_limits_even_if_the_table_lists_them(world, pid):
    world.enter(pid, "a")
    assert world.keep("a").outcome is Outcome.NOTHING_TO_DO
    assert score(pid) == 0
    with pytest.raises(OffLimits):
        pin(identify(pid), None)
