"""Shifting an app's ``oom_score_adj``, and putting back every copy that a fork has made of it."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

import attrs

from dipecs_action.pinned import TICKS_PER_SEC, Pinned, pin, pin_each, read_score
from dipecs_spec.leases import Score, ScoreChange, Shift
from dipecs_spec.proc_stat import ProcStat
from dipecs_spec.processes import AppProcess, ProcessId, ProcessTable

#: -1000 makes a process unkillable. It is never written, and a process that has it keeps it.
LOWEST, HIGHEST = -999, 999
_MAX_GENERATIONS = 64
_MAX_SWEEPS = 4


def new_change() -> ScoreChange:
    now_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return ScoreChange(since_ticks=now_ns * TICKS_PER_SEC // 10**9)


@attrs.frozen
class Lineage:
    """Tells a process that inherited a leased score from one that merely has the same.

    ``others`` are the processes of other leases, which answer for their own children.
    """

    app: str
    uid: int
    change: ScoreChange
    table: ProcessTable
    others: Collection[ProcessId] = ()

    def original(self, process: Pinned, score: int) -> int | None:
        """The score that this process would have had without the lease, if it is an heir."""
        olds = [shift.old for shift in self.change.shifts if shift.new == score]
        if not olds:
            return None
        leased = {each.process: each for each in self.change.scores}
        stat, adopted = process.stat, False
        if stat.id not in leased and stat.id.start_ticks < self.change.since_ticks:
            return None
        with suppress(OSError):
            for _ in range(_MAX_GENERATIONS):
                if known := leased.get(stat.id):
                    if known.overridden and known.new == score:
                        return None
                    return known.old if known.old in olds else olds[0]
                if stat.id in self.others:
                    return None
                with Pinned(stat.parent) as parent:
                    adopted = adopted or self._is_orphan(stat, parent.stat, score)
                    stat = parent.stat
        return olds[0] if adopted else None

    def _is_orphan(self, stat: ProcStat, parent: ProcStat, score: int) -> bool:
        """A double fork cuts the line of parents, so other signs must do."""
        leased = {each.process.pid: each.process for each in self.change.scores}
        if stat.id.start_ticks < self.change.since_ticks or stat.id.pid in leased:
            return False
        known = self.table.find(stat.id.pid)
        if not (
            parent.id.pid == 1
            or parent.name == b"systemd"
            or (known is not None and known.id == stat.id and known.app == self.app)
            or any(_still_leads(leased[pid]) for pid in (stat.group, stat.session) if pid in leased)
        ):
            return False
        with suppress(OSError), pin(stat.id, self.uid) as orphan:
            return orphan.score() == score
        return False


def _still_leads(leader: ProcessId) -> bool:
    """A group keeps its number after its leader's death, until it is empty itself."""
    with suppress(OSError), Pinned(leader.pid) as holder:
        return holder.stat.id == leader
    return True


def plan(
    change: ScoreChange,
    processes: Sequence[AppProcess],
    uid: int,
    shift: int,
    floor: int,
    lineages: Sequence[Lineage],
) -> tuple[ScoreChange, dict[ProcessId, int]]:
    """The change after a shift, and the present score of each process that needs a write.

    The whole app moves by one amount, so a browser's tabs stay ranked against the browser.
    """
    scores = {score.process: score for score in change.scores}
    present = {}
    for process in pin_each(processes, uid):
        with suppress(OSError):
            key, now = process.stat.id, process.score()
            if key not in scores:
                originals = (lineage.original(process, now) for lineage in lineages)
                old = next((each for each in originals if each is not None), now)
                scores[key] = Score(process=key, old=old, new=now)
            elif scores[key].new != now:
                scores[key] = attrs.evolve(scores[key], new=now, overridden=True)
            if not scores[key].overridden and scores[key].old >= LOWEST:
                present[key] = now
    if shift < 0 and present:
        shift = min(0, max(shift, floor - min(scores[key].old for key in present)))
    shifts = dict.fromkeys(change.shifts)
    for key, now in present.items():
        old = scores[key].old
        # Someone has chosen to protect a process whose score is negative.
        new = old if shift > 0 > old else min(old + shift, max(old, HIGHEST))
        scores[key] = attrs.evolve(scores[key], new=new)
        shifts |= dict.fromkeys(Shift(old, value) for value in (now, new) if value != old)
    writes = {key: now for key, now in present.items() if scores[key].new != now}
    if len(scores) > len(change.scores):
        # The journal is about to be written anyway. Without this a browser's lease only grows.
        scores = {key: each for key, each in scores.items() if key in present or _is_alive(key)}
    return attrs.evolve(change, scores=tuple(scores.values()), shifts=tuple(shifts)), writes


def _is_alive(process: ProcessId) -> bool:
    with suppress(OSError), pin(process, None):
        return True
    return False


def apply(
    change: ScoreChange, writes: dict[ProcessId, int], uid: int
) -> tuple[ScoreChange, int, int]:
    """Returns the change as it came out, and how many writes were made and refused."""
    scores, made, refused = [], 0, 0
    for score in change.scores:
        if score.process in writes:
            reached = writes[score.process]
            with suppress(OSError), pin(score.process, uid) as process:
                if process.score() == reached:  # saving the journal took time
                    try:
                        process.set_score(score.new, uid)
                        reached, made = score.new, made + 1
                    except PermissionError:
                        # Under a floor that a service manager has set, or not dumpable.
                        refused += 1
                        process.set_score(score.old, uid)
                        reached = score.old
            score = attrs.evolve(score, new=reached)
        scores.append(score)
    return attrs.evolve(change, scores=tuple(scores)), made, refused


def restore(lineage: Lineage) -> bool:
    """Put back the leased scores and their copies. False if the kernel refused a leased one."""
    change, complete = lineage.change, True
    for score in change.scores:
        with suppress(OSError), pin(score.process, None) as process:
            if not score.overridden and Shift(score.old, process.score()) in change.shifts:
                try:
                    process.set_score(score.old, None)
                except PermissionError:
                    complete = False
    # An heir can fork between the listing and its turn.
    for _ in range(_MAX_SWEEPS):
        if not _sweep(lineage):
            break
    return complete


def _sweep(lineage: Lineage) -> int:
    """Children go first, since an orphan's score is what vouches for its descendants."""
    leased = {score.process for score in lineage.change.scores}
    restored = 0
    for holder in _holders({shift.new for shift in lineage.change.shifts}):
        with suppress(OSError), pin(holder, None) as process:
            old = None if holder in leased else lineage.original(process, process.score())
            if old is not None:
                process.set_score(old, None)
                restored += 1
    return restored


def _holders(scores: Collection[int]) -> list[ProcessId]:
    """The processes that have one of these scores, youngest first."""
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):
            if read_score(f"/proc/{name}/oom_score_adj") in scores:
                with Pinned(int(name)) as process:
                    found.append(process.stat.id)
    return sorted(found, key=lambda each: (each.start_ticks, each.pid), reverse=True)
