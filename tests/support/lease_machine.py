"""A state machine over real processes. Run it as root in a PID namespace of its own."""

import os
import time
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from dipecs_action.linux.process import TICKS_PER_SEC, ProcessForbidden, open_process
from tests.support.memory_world import World, identify, score, set_score

APPS = st.sampled_from("abcd")
INDEX = st.integers(0, 50)


class Leasing(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World()
        self.shells = []
        #: What each process's score must be once no lease is left.
        self.rightful = {}
        #: Those whose score DiPECS must never move.
        self.untouchable = set()

    def teardown(self):
        with self.world:
            self.world.journal.full = False
            self.world.leases.undo()
            self._all_is_back()

    def _all_is_back(self):
        assert {pid: score(pid) for pid in self.rightful} == self.rightful
        assert not self.world.leases.active(self.world.uid)
        assert self.world.journal.full or not self.world.journal.rows

    def _end(self, index):
        shell = self.shells.pop(index % len(self.shells))
        shell.end()
        del self.rightful[shell.pid]
        self.untouchable.discard(shell.pid)
        return shell.pid

    @initialize()
    def begin(self):
        for app in "abc":
            self.launch(app, 700)
        self.keep("a", None)

    @rule(app=APPS, own=st.sampled_from([0, 200, 700, 700, 900]))
    def launch(self, app, own):
        shell = self.world.start(app)
        set_score(shell.pid, own)
        self.shells.append(shell)
        self.rightful[shell.pid] = own

    @precondition(lambda self: self.shells)
    @rule(index=INDEX, orphan=st.booleans(), app=st.none() | APPS)
    def fork(self, index, orphan, app):
        parent = self.shells[index % len(self.shells)]
        pid = self.world.fork(parent, orphan=orphan)
        self.rightful[pid] = self.rightful[parent.pid]
        if app:
            self.world.enter(pid, app)

    @precondition(lambda self: self.shells)
    @rule(index=INDEX)
    def exit(self, index):
        del self.world.table[self._end(index)]

    @precondition(lambda self: self.shells)
    @rule(index=INDEX)
    def reuse_pid(self, index):
        """The table has not noticed, and the stranger has the very score that the old one had."""
        last = score(self.shells[index % len(self.shells)].pid)
        pid = self._end(index)
        time.sleep(1.5 / TICKS_PER_SEC)
        counter = Path("/proc/sys/kernel/ns_last_pid")
        highest = counter.read_text()
        counter.write_text(str(pid - 1))
        stranger = self.world.start(None)
        counter.write_text(highest)
        assert stranger.pid == pid
        set_score(pid, last)
        self.rightful[pid] = last
        self.untouchable.add(pid)

    @precondition(lambda self: self.shells)
    @rule(index=INDEX, value=st.sampled_from([100, 500, 1000]))
    def outside_change(self, index, value):
        pid = self.shells[index % len(self.shells)].pid
        set_score(pid, value)
        self.rightful[pid] = value

    @rule(app=APPS, rank=st.sampled_from([0, 1, None, None, None]))
    def keep(self, app, rank):
        before = {pid: score(pid) for pid in self.rightful}
        self.world.keep(app, rank)
        assert rank is None or {pid: score(pid) for pid in self.rightful} == before

    @rule(full=st.booleans())
    def disk(self, full):
        self.world.journal.full = full

    @rule()
    def time_passes(self):
        self.world.skipped_ms += 350_000
        self.world.leases.expire()

    @rule()
    def all_expire(self):
        self.world.skipped_ms += 601_000
        self.world.leases.expire()
        assert {pid: score(pid) for pid in self.rightful} == self.rightful

    @rule()
    def crash_and_restart(self):
        self.world.restart()
        table, self.world.table = self.world.table, {}
        self.world.leases.undo()
        self.world.table = table
        self._all_is_back()

    @invariant()
    def no_score_is_raised(self):
        assert all(score(pid) <= own for pid, own in self.rightful.items())

    @invariant()
    def strangers_are_untouched(self):
        assert all(score(pid) == self.rightful[pid] for pid in self.untouchable)


if __name__ == "__main__":
    assert os.getppid() == 1, "needs a PID namespace of its own"
    try:
        open_process(identify(1), None)
    except ProcessForbidden:
        pass
    else:
        raise AssertionError("PID 1 is within reach")
    run_state_machine_as_test(
        Leasing,
        settings=settings(
            derandomize=True,
            deadline=None,
            database=None,
            max_examples=30,
            stateful_step_count=25,
            suppress_health_check=list(HealthCheck),
        ),
    )
