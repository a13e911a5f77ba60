"""Tells a process that inherited a leased OOM score from one that merely has the same."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import attrs

from dipecs_action.linux.process import ProcessHandle, pin
from dipecs_spec.host.leases import Lease, Score, ScoreChange
from dipecs_spec.host.proc_stat import ProcStat
from dipecs_spec.host.processes import ProcessId, ProcessTable

_MAX_GENERATIONS = 64


@attrs.frozen
class Origin:
    """The lease that a score came from, and the score that the process would have without it."""

    key: str
    old: int
    since_ticks: int


class Lineage:
    """An index of leases by journal key. The cost of a look-up does not grow with their number."""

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
        stat, adopted = process.stat, None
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
                    adopted = adopted or self._adopted(stat, parent, score)
                    stat = parent.stat
        return adopted

    def _written_to(self, process: ProcessId, score: int, born: int | None) -> Origin | None:
        """With ``born``, only leases that are older than a descendant born then."""
        for key, known in self._leased.get(process, {}).items():
            origins = self._origins.get((key, score), [])
            own = next((each for each in origins if each.old == known.old), None)
            if born is None:
                if own and not known.overridden:
                    return own
            elif origins and origins[0].since_ticks <= born:
                return own or origins[0]
        return None

    def _adopted(self, stat: ProcStat, parent: ProcessHandle, score: int) -> Origin | None:
        """A double fork cuts the line of parents, so other signs must do."""
        born = stat.id.start_ticks
        with suppress(OSError), pin(stat.id, None) as orphan:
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
    """A group keeps its number after its leader's death, until it is empty itself."""
    with suppress(OSError), ProcessHandle(leader.pid) as holder:
        return holder.stat.id == leader
    return True
