"""Lowers an app's ``oom_score_adj``, and restores it in every process that has inherited it."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import attrs

from dipecs_action.linux.process import (
    TICKS_PER_SEC,
    ProcessHandle,
    all_pids,
    open_process,
    open_processes,
    read_score,
)
from dipecs_spec.host.leases import Lease, Score, ScoreChange, Shift
from dipecs_spec.host.processes import AppProcess, ProcessId, ProcessTable, ProcStat

#: A point weighs a thousandth of memory, so a kept app that leaks a quarter of it has used this up.
MAX_DROP = 229
_MAX_SWEEPS = 4  # a process that forks without end must not hold up the undo
_MAX_GENERATIONS = 64  # bounds the walk up the parents


@attrs.frozen
class Origin:
    """The lease that a score came from, and the score that the process would have without it."""

    key: str
    old: int
    since_ticks: int


class InheritedScores:
    """Tells a process that inherited a leased score from one that merely has the same."""

    def __init__(self, leases: Mapping[str, Lease], table: ProcessTable) -> None:
        self._table = table
        self._leased: dict[ProcessId, dict[str, Score]] = defaultdict(dict)
        self._by_pid: dict[int, ProcessId] = {}
        #: By lease and the score that it wrote.
        self._origins: dict[tuple[str, int], list[Origin]] = defaultdict(list)
        #: By user, app (None for any) and score: the first lease that wrote it.
        self._first: dict[tuple[int, str | None, int], Origin] = {}
        for key, lease in leases.items():
            if not isinstance(change := lease.change, ScoreChange):
                continue
            for score in change.scores:
                self._leased[score.process][key] = score
                self._by_pid[score.process.pid] = score.process
            for shift in change.shifts:
                origin = Origin(key, shift.old, change.since_ticks)
                self._origins[key, shift.new].append(origin)
                for app in (lease.app, None):
                    first = self._first.setdefault((lease.uid, app, shift.new), origin)
                    if origin.since_ticks < first.since_ticks:
                        self._first[lease.uid, app, shift.new] = origin
        self._written = {score for _, score in self._origins}

    def origin(self, process: ProcessHandle, score: int) -> Origin | None:
        """Where this process's score came from, if a lease wrote it there or in an ancestor."""
        if score not in self._written:
            return None
        stat, reparented = process.stat, None
        born = stat.id.start_ticks
        with suppress(OSError):
            for _ in range(_MAX_GENERATIONS):
                is_self = stat is process.stat
                for known in self._leased.get(stat.id, {}).values():
                    if known.overridden and known.new == score:
                        return None
                if found := self._written_to(stat.id, score, None if is_self else born):
                    return found
                if is_self and stat.id in self._leased:
                    return None
                with ProcessHandle(stat.parent) as parent:
                    reparented = reparented or self._reparented(stat, parent, score)
                    stat = parent.stat
        return reparented

    def _written_to(self, process: ProcessId, score: int, born: int | None) -> Origin | None:
        """Find the lease that wrote this score to the process, before ``born`` if given."""
        for key, known in self._leased.get(process, {}).items():
            origins = self._origins.get((key, score), [])
            own = next((each for each in origins if each.old == known.old), None)
            if born is None:
                if own and not known.overridden:
                    return own
            elif origins and origins[0].since_ticks <= born:
                return own or origins[0]
        return None

    def _reparented(self, stat: ProcStat, parent: ProcessHandle, score: int) -> Origin | None:
        """Find a reparented process's lease by its process group, session or app."""
        born = stat.id.start_ticks
        with suppress(OSError), open_process(stat.id, None) as orphan:
            if orphan.score() != score or stat.id in self._leased:
                return None
            for pid in (stat.group, stat.session):
                leader = self._by_pid.get(pid)
                found = leader and self._written_to(leader, score, born)
                if leader and found and _still_leads(leader):
                    return found
            uid, known = orphan.uid(), self._table.find(stat.id.pid)
            apps: list[str | None] = [known.app] if known and known.id == stat.id else []
            # Any process can be a subreaper, so a daemon is known by having left its session.
            is_daemon = stat.session != parent.stat.session and parent.score() != score
            if is_daemon or parent.pid == 1 or parent.stat.name == b"systemd":
                apps.append(None)
            for app in apps:
                if (first := self._first.get((uid, app, score))) and first.since_ticks <= born:
                    return first
        return None


def _still_leads(leader: ProcessId) -> bool:
    """Whether this group id is still the leader's: its pid is free, or not yet reused."""
    with suppress(OSError), ProcessHandle(leader.pid) as holder:
        return holder.stat.id == leader
    return True


def new_change() -> ScoreChange:
    now_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return ScoreChange(since_ticks=now_ns * TICKS_PER_SEC // 10**9)


def plan(
    change: ScoreChange,
    processes: Sequence[AppProcess],
    uid: int,
    floor: int,
    inherited: InheritedScores,
) -> tuple[ScoreChange, dict[ProcessId, int]]:
    """Plan lowering an app towards ``floor``. Returns the change and the scores to overwrite.

    The whole app moves by one amount, or a browser could be killed in place of one of its tabs.
    """
    scores = {score.process: score for score in change.scores}
    present = {}
    for process in open_processes(processes, uid):
        with suppress(OSError):
            key, now = process.stat.id, process.score()
            if key not in scores:
                origin = inherited.origin(process, now)
                scores[key] = Score(process=key, old=origin.old if origin else now, new=now)
            elif scores[key].new != now:
                scores[key] = attrs.evolve(scores[key], new=now, overridden=True)
            if not scores[key].overridden:
                present[key] = now
    room = min((scores[key].old for key in present), default=floor) - floor
    drop = max(0, min(room, MAX_DROP))
    if drop and drop % 5 == 0:
        drop -= 1  # programs choose round scores, and an inherited one is known by its value
    shifts = dict.fromkeys(change.shifts)
    for key, now in present.items():
        old = scores[key].old
        scores[key] = attrs.evolve(scores[key], new=old - drop)
        shifts |= dict.fromkeys(Shift(old, value) for value in (now, old - drop) if value != old)
    writes = {key: now for key, now in present.items() if scores[key].new != now}
    if len(scores) > len(change.scores):
        # The journal is about to be written anyway. Without this a browser's lease only grows.
        scores = {key: each for key, each in scores.items() if key in present or _is_alive(key)}
    return attrs.evolve(change, scores=tuple(scores.values()), shifts=tuple(shifts)), writes


def _is_alive(process: ProcessId) -> bool:
    with suppress(OSError), open_process(process, None):
        return True
    return False


def apply(change: ScoreChange, writes: Mapping[ProcessId, int], uid: int) -> bool:
    """Write the planned scores. False if refused: not dumpable, or root has set a minimum."""
    for score in change.scores:
        if score.process in writes:
            with suppress(OSError), open_process(score.process, uid) as process:
                # Saving the journal took time.
                if process.score() == writes[score.process] and not process.stat.has_ended:
                    try:
                        process.set_score(score.new, uid)
                    except PermissionError:
                        return False
    return True


def restore(
    changes: Mapping[str, ScoreChange], inherited: InheritedScores
) -> list[tuple[str, Score]]:
    """Put back the scores of these leases and their copies, with one pass over ``/proc`` for all.

    Returns those that the kernel refused, each with the key of its lease.
    """
    written = {shift.new for change in changes.values() for shift in change.shifts}
    refused: dict[ProcessId, tuple[str, Score]] = {}
    # A process with an inherited score can fork after the listing, so repeat the pass.
    for _ in range(_MAX_SWEEPS if written else 0):
        restored = 0
        # Children go first, since an orphan's score is what links its descendants to a lease.
        for holder in holders(written):
            with suppress(OSError), open_process(holder, None) as process:
                now = process.score()
                if (origin := inherited.origin(process, now)) and origin.key in changes:
                    try:
                        _put_back(process, now, origin.old)
                        restored += 1
                    except PermissionError:
                        refused[holder] = origin.key, Score(process=holder, old=origin.old, new=now)
        if not restored:
            break
    return list(refused.values())


def _put_back(process: ProcessHandle, now: int, old: int) -> None:
    if now < 0:
        # Only release 0.4.0 went below 0, and its privileged write took the minimum along.
        process.set_score_and_minimum(min(old, 0))
    process.set_score(old, None)


def name_if_unrestored(score: Score) -> bytes | None:
    """The process's name if it still lives and has the lowered score, else None."""
    with suppress(OSError), open_process(score.process, None) as process:
        if process.score() == score.new and not process.stat.has_ended:
            return process.stat.name
    return None


def holders(scores: Collection[int]) -> list[ProcessId]:
    """The processes that have one of these scores, youngest first. A zombie's does not matter."""
    found = []
    for pid in all_pids():
        with suppress(OSError):
            if read_score(f"/proc/{pid}/oom_score_adj") in scores:
                with ProcessHandle(pid) as process:
                    if not process.stat.has_ended:
                        found.append(process.stat.id)
    return sorted(found, key=lambda each: (each.start_ticks, each.pid), reverse=True)
