"""KeepAlive: rank one user's apps for the out-of-memory killer and for reclaim."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

import attrs

from dipecs_action.abilities import Capability, has_capability
from dipecs_action.cgroups import Cgroup, own_cgroups
from dipecs_action.leases import JournalError, Leases
from dipecs_action.pinned import pin_each
from dipecs_action.scores import LOWEST
from dipecs_spec.actions import Effect, Outcome
from dipecs_spec.evidence import Kept
from dipecs_spec.memory import RANKS, MemorySettings
from dipecs_spec.processes import AppProcess, ProcessId

#: How far each rank stands below the unranked apps. A point weighs a thousandth of memory and
#: swap, so an app that leaks half of both is still the victim, even in focus. Nobody else picks
#: such numbers, which is how a child that inherited one is recognised.
MARGINS = (487, 443, 229)
#: ``memory.low`` of each rank, in percent of memory.
LOW_PCT = (30, 20, 10)


@attrs.frozen
class _Claim:
    app: str
    expires_boot_ms: int


@attrs.frozen
class _Placed:
    rank: int | None
    shift: int
    processes: frozenset[ProcessId]
    expires_boot_ms: int = attrs.field(eq=False)
    cgroups: tuple[Cgroup, ...] = attrs.field(default=(), eq=False)


@attrs.define
class _Tally:
    changed: int = 0
    refused: int = 0
    raised: set[str] = attrs.Factory(set)


class Keeper:
    """A rank belongs to the app that claimed it last, whatever the order of the claims."""

    def __init__(self, uid: int, leases: Leases) -> None:
        self.total_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._uid = uid
        self._leases = leases
        self._may_lower = has_capability(Capability.SYS_RESOURCE)
        self._forget()
        leases.when_undone(uid, self._forget)

    def _forget(self) -> None:
        self._claims: dict[int, _Claim] = {}
        self._pins: dict[str, int] = {}
        self._previous: _Claim | None = None
        self._placed: dict[str, _Placed] = {}

    def rank(self, app: str) -> int | None:
        now = self._leases.clock()
        claims = self._claims.items()
        return next((r for r, c in claims if c.app == app and c.expires_boot_ms > now), None)

    def is_pinned(self, app: str) -> bool:
        """Kept without a rank, as by a typed command: no switch displaces it."""
        return self._pins.get(app, 0) > self._leases.clock()

    def keep(
        self,
        app: str,
        rank: int | None,
        running: Mapping[str, Sequence[AppProcess]],
        settings: MemorySettings,
    ) -> Effect:
        before = self._first_score(running[app])
        if before is None:
            return Effect(Outcome.NOTHING_TO_DO, "the app has no process that may be changed")
        self._claim(app, rank, self._leases.clock() + settings.lease_secs * 1000)
        try:
            tally = self._place_all(running, settings)
            if tally.refused and self._may_lower and not tally.changed:
                # A capability in a user namespace does not count for this.
                self._may_lower = False
                tally = self._place_all(running, settings)
        except JournalError:
            self._claims = {r: claim for r, claim in self._claims.items() if claim.app != app}
            self._pins.pop(app, None)
            return Effect(Outcome.FAILED, "the undo could not be saved; is the disk full?")
        if not tally.changed:
            if self._leases.active(self._uid) and not tally.refused:
                return Effect(Outcome.NOTHING_TO_DO, "already ranked so; the lease was renewed")
            if tally.refused and len(running) > 1:
                return Effect(Outcome.UNSUPPORTED, "the kernel refused to change any score")
            return Effect(
                Outcome.NOTHING_TO_DO, "its score can go no lower, and no other app's can be raised"
            )
        after = self._first_score(running[app])
        return Effect(
            Outcome.DONE,
            evidence=Kept(
                processes=len(running[app]),
                old_score=before,
                new_score=before if after is None else after,
                lease_secs=settings.lease_secs,
                others_raised=len(tally.raised - {app}),
                memory_low_bytes=sum(map(_low_bytes, self._placed[app].cgroups)),
            ),
        )

    def _first_score(self, processes: Sequence[AppProcess]) -> int | None:
        for process in pin_each(sorted(processes, key=lambda each: each.id.start_ticks), self._uid):
            with suppress(OSError):
                return process.score()
        return None

    def _claim(self, app: str, rank: int | None, expires_boot_ms: int) -> None:
        if rank is None:
            self._pins = {each: end for each, end in self._pins.items() if self.is_pinned(each)}
            self._pins[app] = expires_boot_ms
            return
        if rank == 0 and 0 in self._claims and self._claims[0].app != app:
            self._previous = self._claims[0]
        self._claims = {r: claim for r, claim in self._claims.items() if claim.app != app}
        self._claims[min(rank, RANKS - 1)] = _Claim(app, expires_boot_ms)

    def _standings(self) -> dict[str, tuple[int, int]]:
        """The rank of each kept app, and until when."""
        now = self._leases.clock()
        claims = [(r, claim) for r, claim in self._claims.items() if claim.expires_boot_ms > now]
        if self._previous:
            # People go back. This also spares the app a moment among the unranked, between the
            # claim that displaces it and the one that ranks it again.
            claims.insert(0, (RANKS - 1 if 1 in dict(claims) else 1, self._previous))
        claims += [(0, _Claim(app, end)) for app, end in self._pins.items()]
        return {c.app: (rank, c.expires_boot_ms) for rank, c in claims if c.expires_boot_ms > now}

    def _place_all(
        self, running: Mapping[str, Sequence[AppProcess]], settings: MemorySettings
    ) -> _Tally:
        standings, now = self._standings(), self._leases.clock()
        latest = max((end for _, end in standings.values()), default=now)
        self._placed = {
            app: placed
            for app, placed in self._placed.items()
            if app in running and placed.expires_boot_ms > now
        }
        tally = _Tally()
        for app, processes in running.items():
            rank, expires = standings.get(app, (None, latest))
            shift = 0 if rank is None else -MARGINS[rank]
            if not self._may_lower and rank != 0:
                exempt = app in settings.protected or any(each.is_desktop for each in processes)
                shift = 0 if exempt else shift + MARGINS[0]
            wanted = _Placed(rank, shift, frozenset(each.id for each in processes), expires)
            self._placed[app] = self._place(app, processes, wanted, tally)
        return tally

    def _place(
        self, app: str, processes: Sequence[AppProcess], wanted: _Placed, tally: _Tally
    ) -> _Placed:
        before, expires = self._placed.get(app), wanted.expires_boot_ms
        if before and before == wanted:
            self._leases.renew(app, self._uid, expires)
            return attrs.evolve(wanted, cgroups=before.cgroups)
        floor = LOWEST if self._may_lower else 1
        made, refused = self._leases.shift_scores(
            app, self._uid, processes, wanted.shift, floor=floor, expires_boot_ms=expires
        )
        tally.changed += made
        tally.refused += refused
        if made and wanted.shift > max(0, before.shift if before else 0):
            tally.raised.add(app)

        sizes = {cgroup.inode: (cgroup, 0) for cgroup in (before.cgroups if before else ())}
        cgroups = []
        if wanted.rank is not None:
            # The kernel rounds to pages, and an undo compares what it reads back.
            size = self.total_bytes * LOW_PCT[wanted.rank] // 100 >> 20 << 20
            cgroups = own_cgroups(processes, self._uid, "memory.low")
            sizes |= {cgroup.inode: (cgroup, size) for cgroup in cgroups}
        for cgroup, size in sizes.values():
            tally.changed += self._leases.protect(
                app, self._uid, cgroup, size, expires_boot_ms=expires
            )
        return attrs.evolve(wanted, cgroups=tuple(cgroups))


def _low_bytes(cgroup: Cgroup) -> int:
    with suppress(OSError, ValueError):  # gone, or "max"
        return int(cgroup.read("memory.low"))
    return 0
