"""Lowering an app's ``oom_score_adj``, and putting back every copy that a fork has made of it."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import attrs

from dipecs_action.linux.process import (
    TICKS_PER_SEC,
    ProcessHandle,
    all_pids,
    pin,
    pin_each,
    read_score,
)
from dipecs_action.memory.inheritance import Lineage
from dipecs_spec.host.leases import Score, ScoreChange, Shift
from dipecs_spec.host.processes import AppProcess, ProcessId

#: A point weighs a thousandth of memory, so a kept app that leaks a quarter of it has used this up.
MAX_DROP = 229
_MAX_SWEEPS = 4


def new_change() -> ScoreChange:
    now_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return ScoreChange(since_ticks=now_ns * TICKS_PER_SEC // 10**9)


def plan(
    change: ScoreChange, processes: Sequence[AppProcess], uid: int, floor: int, lineage: Lineage
) -> tuple[ScoreChange, dict[ProcessId, int]]:
    """The change that lowers an app towards ``floor``, and each present score that needs a write.

    The whole app moves by one amount, or a browser could be killed in place of one of its tabs.
    """
    scores = {score.process: score for score in change.scores}
    present = {}
    for process in pin_each(processes, uid):
        with suppress(OSError):
            key, now = process.stat.id, process.score()
            if key not in scores:
                origin = lineage.origin(process, now)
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
    with suppress(OSError), pin(process, None):
        return True
    return False


def apply(change: ScoreChange, writes: Mapping[ProcessId, int], uid: int) -> bool:
    """False if the kernel refused: the process is not dumpable, or root has set its minimum."""
    for score in change.scores:
        if score.process in writes:
            with suppress(OSError), pin(score.process, uid) as process:
                # Saving the journal took time.
                if process.score() == writes[score.process] and not process.stat.has_ended:
                    try:
                        process.set_score(score.new, uid)
                    except PermissionError:
                        return False
    return True


def restore(changes: Mapping[str, ScoreChange], lineage: Lineage) -> list[tuple[str, Score]]:
    """Put back the scores of these leases and their copies, with one pass over ``/proc`` for all.

    Returns those that the kernel refused, each with the key of its lease.
    """
    written = {shift.new for change in changes.values() for shift in change.shifts}
    refused: dict[ProcessId, tuple[str, Score]] = {}
    # An heir can fork between the listing and its turn.
    for _ in range(_MAX_SWEEPS if written else 0):
        restored = 0
        # Children go first, since an orphan's score is what vouches for its descendants.
        for holder in _holders(written):
            with suppress(OSError), pin(holder, None) as process:
                now = process.score()
                if (origin := lineage.origin(process, now)) and origin.key in changes:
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
    """None once the process has gone, or has another score."""
    with suppress(OSError), pin(score.process, None) as process:
        if process.score() == score.new and not process.stat.has_ended:
            return process.stat.name
    return None


def _holders(scores: Collection[int]) -> list[ProcessId]:
    """The processes that have one of these scores, youngest first. A zombie's does not matter."""
    found = []
    for pid in all_pids():
        with suppress(OSError):
            if read_score(f"/proc/{pid}/oom_score_adj") in scores:
                with ProcessHandle(pid) as process:
                    if not process.stat.has_ended:
                        found.append(process.stat.id)
    return sorted(found, key=lambda each: (each.start_ticks, each.pid), reverse=True)
