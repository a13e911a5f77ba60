"""Holds an app in the active standby bucket, under a lease that is written down first."""

import contextlib
import logging
import time
from collections.abc import Callable

import attrs
import trio

from dipecs_action.android.commands import ActivityManager, Unsupported
from dipecs_spec.actions import AuthorizedAction, Effect, Outcome
from dipecs_spec.android import BucketLease, PhoneGone
from dipecs_spec.catalog import Table
from dipecs_spec.evidence import BucketSet
from dipecs_spec.memory import MemorySettings

#: UsageStatsManager's STANDBY_BUCKET_ACTIVE and STANDBY_BUCKET_RESTRICTED.
ACTIVE, RESTRICTED = 10, 45
#: trio's clock stops in a suspend, so no sleep towards an expiry is longer than this.
_CHECK_SECS = 60

log = logging.getLogger(__name__)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


class Buckets:
    """``used_ms`` says when an app was last in the foreground.

    A lease stays in the journal until the phone has taken the old value back. One that this
    object did not make, or could not undo, is due as soon as the phone can be reached.
    """

    def __init__(
        self,
        am: ActivityManager,
        journal: Table[BucketLease],
        used_ms: Callable[[str], int | None],
        settings: MemorySettings,
    ) -> None:
        self.settings = settings
        self._am = am
        self._journal = journal
        self._used_ms = used_ms
        self._held: set[str] = set()
        self._lock = trio.Lock()
        self._changed = trio.Event()

    async def keep(self, package: str, authorized: AuthorizedAction) -> Effect:
        async with self._lock:
            await self._am.probe("set-standby-bucket")
            old = await self._bucket(package)
            if old is None:
                return Effect(Outcome.FAILED, "the phone does not tell the app's standby bucket")
            now, secs = _now_ms(), self.settings.lease_secs
            lease = BucketLease(old=old, set_ms=now, expires_ms=now + secs * 1000)
            if old <= ACTIVE:
                if package in self._held and (held := self._journal.get(package)):
                    self._journal[package] = attrs.evolve(held, expires_ms=lease.expires_ms)
                return Effect(Outcome.NOTHING_TO_DO, "the app is in the active bucket already")
            if old >= RESTRICTED:
                return Effect(Outcome.NOTHING_TO_DO, "the app is restricted, or was never used")
            self._journal[package] = lease
            self._held.discard(package)
            self._changed.set()
            try:
                await self._am("set-standby-bucket", package, "active")
            except Unsupported:
                del self._journal[package]
                raise
            new = await self._bucket(package)
            if new != ACTIVE:
                return Effect(Outcome.FAILED, "Android did not move the app to the active bucket")
            self._held.add(package)
            evidence = BucketSet(old_bucket=old, new_bucket=new, lease_secs=secs)
            return Effect(Outcome.DONE, None, evidence)

    async def undo(self) -> int:
        """How many leases have ended. With the phone away, they end when it is back."""
        self._held.clear()
        before = len(list(self._journal))
        with contextlib.suppress(PhoneGone):
            await self.end_due()
        if left := len(list(self._journal)):
            log.warning("%d standby buckets will be restored when the phone is next served", left)
        return max(0, before - left)

    async def expire(self) -> None:
        """End each lease in its time, until cancelled. Raises ``PhoneGone``."""
        while True:
            self._changed = trio.Event()
            await self.end_due()
            leases = filter(None, map(self._journal.get, self._held))
            waits = [(lease.expires_ms - _now_ms()) / 1000 for lease in leases]
            if not list(self._journal):
                await self._changed.wait()
            with trio.move_on_after(max(0, min([_CHECK_SECS, *waits]))):
                await self._changed.wait()

    async def end_due(self) -> None:
        async with self._lock:
            for package in list(self._journal):
                lease = self._journal.get(package)
                if lease and package in self._held and _now_ms() < lease.expires_ms:
                    continue
                self._held.discard(package)
                try:
                    if lease is None or await self._restore(package, lease):
                        del self._journal[package]
                except (Unsupported, OSError) as error:
                    log.warning("a standby bucket could not be restored: %s", error)

    async def _restore(self, package: str, lease: BucketLease) -> bool:
        """An app that was used since is active by right, and any other value is someone else's."""
        if (self._used_ms(package) or 0) > lease.set_ms:
            return True
        answer = (await self._am("get-standby-bucket", package)).text.strip()
        if not answer.isdecimal():  # the app has been removed, or Android is still starting
            return "non existent package" in answer
        if int(answer) != ACTIVE:
            return True
        return not (await self._am("set-standby-bucket", package, str(lease.old))).status

    async def _bucket(self, package: str) -> int | None:
        answer = (await self._am("get-standby-bucket", package)).text.strip()
        return int(answer) if answer.isdecimal() else None
