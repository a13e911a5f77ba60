"""Every lasting change to an app: journalled first, and undone at its expiry or on demand."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, assert_never

import attrs
import trio

from dipecs_action import scores
from dipecs_action.cgroups import Cgroup, plan_low, restore_low
from dipecs_spec.catalog import Table
from dipecs_spec.leases import Change, Lease, LowChange, ScoreChange
from dipecs_spec.processes import AppProcess, ProcessTable

_log = logging.getLogger(__name__)
# trio's clock stops during a suspend, so a lease that ran out in one is seen this much later.
_NAP_SECS = 30


class JournalError(Exception):
    """The undo could not be saved, so the change was not made."""


def boot_ms() -> int:
    """A clock that counts time asleep and cannot be set."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 10**6


class Leases:
    """All users' leases. Call ``undo()`` at the start, for those that a crash has left."""

    def __init__(
        self,
        journal: Table[Lease],
        processes: ProcessTable,
        *,
        clock: Callable[[], int] = boot_ms,
    ) -> None:
        self.clock = clock
        self._journal = journal
        self._processes = processes
        self._boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._held: dict[str, Lease] = {}
        self._listeners: dict[int, Callable[[], None]] = {}
        self._sleep = trio.CancelScope()

    async def run(self) -> NoReturn:
        """Undo each lease as it expires. With none, no timer runs."""
        while True:
            self.expire()
            soonest = min((lease.expires_boot_ms for lease in self._held.values()), default=None)
            secs = math.inf if soonest is None else min(_NAP_SECS, (soonest - self.clock()) / 1000)
            with trio.CancelScope() as self._sleep:
                await trio.sleep(max(0, secs))

    def expire(self) -> None:
        now = self.clock()
        self._end({key: each for key, each in self._held.items() if each.expires_boot_ms <= now})

    def undo(self, uid: int | None = None) -> int:
        """End one user's leases, or everyone's. Returns how many there were."""
        stored: dict[str, Lease | None] = {}
        try:
            stored.update((key, self._journal.get(key)) for key in list(self._journal))
        except OSError as error:
            _log.warning("the undo journal cannot be read: %s", error)
        stored |= self._held
        for user, listener in self._listeners.items():
            if uid in (None, user):
                listener()
        return self._end(
            {key: lease for key, lease in stored.items() if lease and uid in (None, lease.uid)}
        )

    def active(self, uid: int) -> Sequence[Lease]:
        return [lease for lease in self._held.values() if lease.uid == uid]

    def when_undone(self, uid: int, listener: Callable[[], None]) -> None:
        self._listeners[uid] = listener

    def renew(self, app: str, uid: int, expires_boot_ms: int) -> None:
        """Writes nothing: after a crash every lease is undone, whatever its expiry."""
        for key, lease in self._held.items():
            if (lease.app, lease.uid) == (app, uid):
                self._hold(key, attrs.evolve(lease, expires_boot_ms=expires_boot_ms))

    def shift_scores(
        self,
        app: str,
        uid: int,
        processes: Sequence[AppProcess],
        shift: int,
        *,
        floor: int,
        expires_boot_ms: int,
    ) -> tuple[int, int]:
        """Set an app's scores to their originals plus ``shift``, but not under ``floor``.

        Returns how many writes were made and refused. Raises ``JournalError``.
        """
        held = {k: x for k, x in self._held.items() if x.uid == uid and _has_scores(x)}
        lineages = {key: self._lineage(lease) for key, lease in held.items()}
        key = next((key for key, lease in held.items() if lease.app == app), None)
        before = lineages[key].change if key else scores.new_change()
        change, writes = scores.plan(before, processes, uid, shift, floor, [*lineages.values()])
        if not change.shifts:
            return 0, 0
        key = key or f"{uid}:score:{change.since_ticks}:{app}"
        self._write_ahead(key, self._lease(app, uid, change, expires_boot_ms))
        change, made, refused = scores.apply(change, writes, uid)
        self._hold(key, self._lease(app, uid, change, expires_boot_ms))
        return made, refused

    def protect(
        self, app: str, uid: int, cgroup: Cgroup, size: int, *, expires_boot_ms: int
    ) -> bool:
        """Raise ``memory.low`` to ``size``; 0 gives the original back. Raises ``JournalError``."""
        key = f"{uid}:low:{cgroup.inode}"
        before = self._held[key].change if key in self._held else None
        with suppress(OSError):
            change = plan_low(before if isinstance(before, LowChange) else None, cgroup, size)
            if not change.written:
                return False
            now = cgroup.read("memory.low")
            lease = self._lease(app, uid, attrs.evolve(change, new=now), expires_boot_ms)
            self._write_ahead(key, lease)
            self._hold(key, lease)
            if change.new != now and not change.overridden:
                if size:
                    cgroup.check()
                cgroup.write("memory.low", change.new)
                self._hold(key, attrs.evolve(lease, change=change))
                return True
        return False

    def _lease(self, app: str, uid: int, change: Change, expires_boot_ms: int) -> Lease:
        return Lease(
            boot_id=self._boot_id, app=app, uid=uid, change=change, expires_boot_ms=expires_boot_ms
        )

    def _write_ahead(self, key: str, lease: Lease) -> None:
        if self._held.get(key) != lease:
            try:
                self._journal[key] = lease
            except OSError as error:
                raise JournalError from error

    def _hold(self, key: str, lease: Lease) -> None:
        before = self._held.get(key)
        self._held[key] = lease
        if before is None or lease.expires_boot_ms < before.expires_boot_ms:
            self._sleep.cancel()

    def _lineage(self, lease: Lease, *peers: Lease) -> scores.Lineage:
        assert isinstance(lease.change, ScoreChange)
        others = {
            score.process
            for peer in peers
            if peer is not lease and isinstance(peer.change, ScoreChange)
            for score in peer.change.scores
        }
        return scores.Lineage(lease.app, lease.uid, lease.change, self._processes, others)

    def _end(self, ending: dict[str, Lease]) -> int:
        peers = [x for x in (self._held | ending).values() if x.boot_id == self._boot_id]
        count = 0
        for key, lease in ending.items():
            self._held.pop(key, None)
            # A reboot has undone everything, and its pids and start times mean other processes.
            if lease.boot_id == self._boot_id:
                if not self._restore(lease, peers):
                    _log.warning("the kernel refused an undo for %s; it stays on file", lease.app)
                    continue
                count += 1
            with suppress(OSError, KeyError):  # an entry that stays is undone again, harmlessly
                del self._journal[key]
        return count

    def _restore(self, lease: Lease, peers: Sequence[Lease]) -> bool:
        match lease.change:
            case ScoreChange():
                return scores.restore(self._lineage(lease, *peers))
            case LowChange():
                return restore_low(lease.change)
            case unknown:
                assert_never(unknown)


def _has_scores(lease: Lease) -> bool:
    return isinstance(lease.change, ScoreChange)
