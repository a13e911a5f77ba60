"""Reads a learned app's profile as the app starts, and keeps pace with the app."""

from collections.abc import Callable

import trio

from dipecs_action.prefetch.disk_speed import Disks
from dipecs_action.prefetch.launch_activity import MAX_LAUNCH_SECS, LaunchActivity
from dipecs_action.prefetch.launch_load import LaunchLoad
from dipecs_action.prefetch.launch_progress import LaunchProgress, Progress
from dipecs_spec.decisions.actions import AuthorizedAction, Effect, Outcome
from dipecs_spec.host.memory import Resources
from dipecs_spec.protocols.catalog import Resolver

#: This much is read before the app has shown that it uses any of it.
FIRST_BYTES = 32 << 20
#: For each byte that the app uses, this many more may be read.
LEAD = 8
#: Beside a running instance, a start counts as a launch once it has read this much itself.
HAND_OVER_BYTES = 4 << 20
#: An app that has used nothing more for this long has finished starting.
IDLE_SECS = 2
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
        self._threads = trio.CapacityLimiter(4)

    async def read_ahead(self, authorized: AuthorizedAction) -> Effect:
        app = authorized.action.target or ""
        profile, root = self._resolver.profile(app), self._launches.latest_root(app)
        if not (profile and profile.files and root):
            return Effect(Outcome.NOTHING_TO_DO, "the app has no launch profile")
        load = LaunchLoad(profile.files, self._resolver.uid, self._disks)
        launch = LaunchProgress(self._resolver, root)
        progress, detail = Progress(), "the launch took too long"
        finished = trio.Event()

        async def work() -> None:
            await trio.to_thread.run_sync(load.run, abandon_on_cancel=True, limiter=self._threads)
            finished.set()

        try:
            with (
                trio.move_on_after(MAX_LAUNCH_SECS),
                self._launches.reading_ahead(app, lambda: load.is_cold),
            ):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(work)
                    idle_since = trio.current_time()
                    while True:
                        earlier, progress = progress, launch.measure()
                        if progress != earlier or not load.is_waiting:
                            idle_since = trio.current_time()
                        if finished.is_set():
                            detail = None
                            break
                        if progress.has_ended:
                            detail = "the app exited"
                            break
                        if trio.current_time() - idle_since > IDLE_SECS:
                            detail = "the app did not use what was read"
                            break
                        load.allow(allowance(progress, self._resources()))
                        with trio.move_on_after(_POLL_SECS):
                            await finished.wait()
                    nursery.cancel_scope.cancel()
        finally:
            load.stop()
        if not load.read_bytes:
            return Effect(Outcome.NOTHING_TO_DO, detail or "already in memory")
        return Effect(Outcome.DONE, detail, load.evidence(progress.used_bytes))


def allowance(progress: Progress, resources: Resources | None) -> int:
    """How much may have been read ahead of a launch that has come this far."""
    if progress.has_older_instance and progress.stored_bytes < HAND_OVER_BYTES:
        return 0
    allowed = FIRST_BYTES + LEAD * progress.used_bytes
    if resources:
        return min(allowed, progress.used_bytes + resources.available_bytes // 2)
    return allowed
