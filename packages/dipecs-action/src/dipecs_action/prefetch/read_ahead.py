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
from dipecs_spec.host.ranges import total
from dipecs_spec.profiles import MAX_PROFILE_BYTES, LaunchProfile
from dipecs_spec.protocols.catalog import Resolver

#: This much is read before the app has shown that it uses any of it. A run that does other work
#: than its profile's, such as `tool status`, waits behind it for a quarter of a second on a disk.
FIRST_BYTES = 24 << 20
#: For each byte of the profile that the app takes up, this many more may be read. It is several,
#: because an app that waits behind a sweep cannot take up much.
LEAD = 6
#: The same two after a wasted read-ahead, until the app next takes its whole profile.
CAUTIOUS_FIRST_BYTES, CAUTIOUS_LEAD = 8 << 20, 2
#: A read-ahead was wasted if the launch ended having used less than this share of it.
WASTED_SHARE = 0.25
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
        self._cautious: set[str] = set()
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
        pacer = _Pacer(load, launch, profile, lead_bytes, is_cautious=app in self._cautious)
        detail: str | None = "the launch took too long"

        async def pace(scope: trio.CancelScope) -> None:
            nonlocal detail
            detail = await pacer.run()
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
        used = pacer.used_share() if detail else await pacer.final_share()
        is_over = launch.latest.has_ended or launch.is_asleep()
        is_wasted = is_over and used < WASTED_SHARE
        if is_wasted:
            self._cautious.add(app)
        elif detail is None:
            self._cautious.discard(app)
        evidence = ReadAhead(
            files=len(load.read_by_file),
            read_bytes=load.read_bytes,
            saved_ms=0 if is_wasted else int(1000 * load.saved_secs() * used),
            wasted_bytes=int(load.read_bytes * (1 - used)) if is_wasted else 0,
        )
        return Effect(Outcome.DONE, detail, evidence)


class _Pacer:
    """Lets a load go on as far as the app shows that it needs the files that are being read."""

    def __init__(
        self,
        load: LaunchLoad,
        launch: LaunchProgress,
        profile: LaunchProfile,
        lead_bytes: int,
        *,
        is_cautious: bool,
    ) -> None:
        self._load = load
        self._launch = launch
        self._sizes = {file.path: total(file.ranges) for file in profile.files}
        self._lead_bytes = lead_bytes
        self._first = CAUTIOUS_FIRST_BYTES if is_cautious else FIRST_BYTES
        self._lead = CAUTIOUS_LEAD if is_cautious else LEAD
        self._scanning = trio.CapacityLimiter(1)

    async def run(self) -> str:
        """Returns why the load should stop."""
        load, launch, active_at = self._load, self._launch, trio.current_time()
        profile_bytes = sum(self._sizes.values())
        while True:
            earlier, progress = launch.latest, launch.measure()
            is_idle = progress == earlier and trio.current_time() - active_at > IDLE_SECS
            # An app that is awake may be waiting behind our reads.
            if progress.has_ended or (is_idle and (load.is_waiting or launch.is_asleep())):
                if _may_hand_over(progress):
                    return "the app was running already"
                return "the app exited" if progress.has_ended else "the app needed no more"
            if is_idle or progress != earlier:
                active_at = trio.current_time()
            if load.read_bytes and self._earned_bytes() < profile_bytes:
                await self._scan_files()
            ahead = progress.mapped_bytes + progress.copied_bytes + self._lead_bytes
            load.allow(0 if _may_hand_over(progress) else min(self._earned_bytes(), ahead))
            await trio.sleep(_POLL_SECS)

    async def final_share(self) -> float:
        """Give the app a moment to catch up with a load that has finished."""
        with trio.move_on_after(IDLE_SECS):
            while not self._launch.measure().has_ended:
                await self._scan_files()
                if self.used_share() > 0.9:
                    break
                await trio.sleep(4 * _POLL_SECS)
        return self.used_share()

    def used_share(self) -> float:
        """A profile holds the kernel's readahead too, of which an app touches about half."""
        read, progress = self._load.read_by_file, self._launch.latest
        in_its_files = sum(read[path] for path in self._taken_up()) + progress.cached_copy_bytes
        return min(1, min(2 * progress.used_bytes, in_its_files) / self._load.read_bytes)

    def _earned_bytes(self) -> int:
        taken_up = sum(self._sizes[path] for path in self._taken_up())
        return self._first + self._lead * (taken_up + self._launch.latest.cached_copy_bytes)

    def _taken_up(self) -> list[str]:
        """The cold files that the app has mapped or opened. A cached interpreter shows nothing."""
        names = self._launch.file_names
        return [path for path in list(self._load.read_by_file) if path.rpartition("/")[2] in names]

    async def _scan_files(self) -> None:
        with trio.move_on_after(IDLE_SECS):
            await trio.to_thread.run_sync(
                self._launch.scan_files, abandon_on_cancel=True, limiter=self._scanning
            )


def _may_hand_over(progress: Progress) -> bool:
    return progress.has_older_instance and progress.stored_bytes < HAND_OVER_BYTES
