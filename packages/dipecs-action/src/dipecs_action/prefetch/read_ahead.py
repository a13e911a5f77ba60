"""Reads a learned app's profile as the app starts, and keeps pace with the app."""

from collections.abc import Callable
from functools import partial

import trio

from dipecs_action.prefetch.disk_speed import Disks
from dipecs_action.prefetch.launch_activity import MAX_LAUNCH_SECS, LaunchActivity
from dipecs_action.prefetch.launch_load import LaunchLoad
from dipecs_action.prefetch.launch_progress import LaunchProgress, Progress
from dipecs_action.prefetch.warm_check import is_cold
from dipecs_spec.decisions.actions import AuthorizedAction, Effect, Outcome
from dipecs_spec.evidence import ReadAhead
from dipecs_spec.host.memory import Resources
from dipecs_spec.profiles import MAX_PROFILE_BYTES, LaunchProfile
from dipecs_spec.protocols.catalog import Resolver

#: This much is read before the app has shown that it uses any of it.
FIRST_BYTES = 40 << 20
#: For each byte that the app uses, this many more may be read. It is many, because an app that
#: waits behind a sweep cannot use much.
LEAD = 64
#: Beside a running instance, a start counts as a launch once it has read this much itself.
HAND_OVER_BYTES = 4 << 20
#: An app that has used nothing more for this long has finished starting.
IDLE_SECS = 1
_POLL_SECS = 0.05


class LaunchReader:
    """The executor for one user's launches. ``resources`` tells how much memory the apps have."""

    def __init__(
        self,
        resolver: Resolver,
        launches: LaunchActivity,
        disks: Disks,
        resources: Callable[[], Resources | None],
    ) -> None:
        self._resolver = resolver
        self._launches = launches
        self._disks = disks
        self._resources = resources
        # A thread on a disk that has stopped answering is left behind, and keeps its place here.
        self._in_thread = partial(
            trio.to_thread.run_sync, abandon_on_cancel=True, limiter=trio.CapacityLimiter(4)
        )

    async def read_ahead(self, authorized: AuthorizedAction) -> Effect:
        app = authorized.action.target or ""
        profile, root = self._resolver.profile(app), self._launches.latest_root(app)
        if not (profile and profile.files and root):
            return Effect(Outcome.NOTHING_TO_DO, "the app has no launch profile")
        with trio.move_on_after(MAX_LAUNCH_SECS) as deadline:
            if not await self._in_thread(is_cold, profile.files, self._resolver.uid):
                return Effect(Outcome.NOTHING_TO_DO, "already in memory")
        if deadline.cancelled_caught:
            return Effect(Outcome.FAILED, "the disk does not answer")
        return await self._load(app, profile, LaunchProgress(self._resolver, root))

    async def _load(self, app: str, profile: LaunchProfile, launch: LaunchProgress) -> Effect:
        resources = self._resources()
        lead_bytes = resources.available_bytes // 2 if resources else MAX_PROFILE_BYTES
        load = LaunchLoad(profile, self._disks, stage_bytes=max(lead_bytes // 2, 1 << 20))
        detail: str | None = "the launch took too long"

        async def pace(scope: trio.CancelScope) -> None:
            nonlocal detail
            detail = await _pace(load, launch, lead_bytes)
            scope.cancel()

        try:
            with (
                trio.move_on_after(MAX_LAUNCH_SECS),
                self._launches.reading_ahead(app, lambda: load.read_bytes),
            ):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(pace, nursery.cancel_scope)
                    await self._in_thread(load.run, self._resolver.uid)
                    detail = None
                    nursery.cancel_scope.cancel()
        except ExceptionGroup as group:  # the dispatcher tells errors apart by their type
            raise group.exceptions[0] from None
        finally:
            load.stop()
        if not load.read_bytes:
            return Effect(Outcome.NOTHING_TO_DO, detail or "already in memory")
        used = _used_share(load, launch.latest) if detail else await _final_share(load, launch)
        saved_ms = int(1000 * load.saved_secs() * used)
        evidence = ReadAhead(files=len(load.paths), read_bytes=load.read_bytes, saved_ms=saved_ms)
        return Effect(Outcome.DONE, detail, evidence)


async def _pace(load: LaunchLoad, launch: LaunchProgress, lead_bytes: int) -> str:
    """Let the load go on as the app does. Returns why it should stop."""
    active_at = trio.current_time()
    while True:
        earlier, progress = launch.latest, launch.measure()
        is_idle = progress == earlier and trio.current_time() - active_at > IDLE_SECS
        # An app that is awake may be waiting behind our reads.
        if progress.has_ended or (is_idle and (load.is_waiting or launch.is_asleep())):
            if _may_hand_over(progress):
                return "the app was running already"
            return "the app exited" if progress.has_ended else "the app did not use what was read"
        if is_idle or progress != earlier:
            active_at = trio.current_time()
        load.allow(_allowance(progress, lead_bytes))
        await trio.sleep(_POLL_SECS)


async def _final_share(load: LaunchLoad, launch: LaunchProgress) -> float:
    """Give the app a moment to catch up with a load that has finished."""
    with trio.move_on_after(IDLE_SECS):
        while _used_share(load, launch.measure()) < 1 and not launch.latest.has_ended:  # noqa: ASYNC110
            await trio.sleep(2 * _POLL_SECS)
    return _used_share(load, launch.latest)


def _may_hand_over(progress: Progress) -> bool:
    return progress.has_older_instance and progress.stored_bytes < HAND_OVER_BYTES


def _allowance(progress: Progress, lead_bytes: int) -> int:
    """How much may have been read ahead of a launch that has come this far."""
    if _may_hand_over(progress):
        return 0
    passed = progress.mapped_bytes + progress.copied_bytes
    return min(FIRST_BYTES + LEAD * progress.used_bytes, passed + lead_bytes)


def _used_share(load: LaunchLoad, progress: Progress) -> float:
    """A profile holds the kernel's readahead too, of which an app touches about half."""
    return min(1, 2 * progress.used_bytes / load.read_bytes) if load.read_bytes else 1
