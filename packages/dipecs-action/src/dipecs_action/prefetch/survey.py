"""Measures what launching each of a user's apps would cost now."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs
import trio

from dipecs_action.linux.user_files import UserFiles
from dipecs_action.prefetch.disk_speed import Disks
from dipecs_action.prefetch.launch_cost import Probes, estimate
from dipecs_spec.decisions.warming import LaunchCost
from dipecs_spec.profiles import FileRanges, LaunchProfile
from dipecs_spec.protocols.catalog import Resolver

SURVEY_SECS = 2  # a decision waits for the survey, so a stalled disk must not hold it up
_PROBE_AGAIN_SECS = 10  # a probe that misses reads the disk, so it is not repeated sooner
#: How long files whose residency is kept from the user count as cached after a warm-up.
_ASSUMED_WARM_SECS = 60

#: Gives the files that a warm-up of this profile would load.
Wanted: TypeAlias = Callable[[LaunchProfile, UserFiles], Sequence[FileRanges]]


class Survey:
    def __init__(self, resolver: Resolver, wanted: Wanted, disks: Disks) -> None:
        self._resolver = resolver
        self._wanted = wanted
        self._disks = disks
        # A cancelled thread keeps its place until it ends, so a dead disk holds only one.
        self._limiter = trio.CapacityLimiter(1)
        self._probed: dict[str, tuple[float, int, Probes]] = {}
        self._warm_until: dict[str, float] = {}

    def forget(self, app: str) -> None:
        self._probed.pop(app, None)

    def warmed(self, app: str) -> None:
        self._warm_until[app] = trio.current_time() + _ASSUMED_WARM_SECS

    async def measure(self, apps: Sequence[str]) -> tuple[LaunchCost, ...]:
        """Sample each app's profile anew. A stalled disk leaves apps out."""
        profiles = {app: profile for app in apps if (profile := self._resolver.profile(app))}
        if not profiles:
            return ()
        running = self._resolver.running()
        uid, now = self._resolver.uid, trio.current_time()
        self._warm_until = {app: until for app, until in self._warm_until.items() if now < until}
        self._probed = {
            app: (until, launches, probes)
            for app, (until, launches, probes) in self._probed.items()
            if now < until and (app not in profiles or profiles[app].launches == launches)
        }
        for app, profile in profiles.items():
            self._probed.setdefault(app, (now + _PROBE_AGAIN_SECS, profile.launches, Probes()))
        probes, warmed = {app: self._probed[app][2] for app in profiles}, set(self._warm_until)
        costs: dict[str, LaunchCost] = {}

        def look() -> None:
            files = UserFiles(uid)
            for app in profiles:
                trio.from_thread.check_cancelled()
                if wanted := self._wanted(profiles[app], files):
                    largest = max(wanted, key=lambda file: file.size)
                    speed = self._disks.speed(files.mounts.holder(largest.path))
                    costs[app] = estimate(
                        app, wanted, files, speed, probes[app], just_warmed=app in warmed
                    )

        with trio.move_on_after(SURVEY_SECS):
            await trio.to_thread.run_sync(look, abandon_on_cancel=True, limiter=self._limiter)
        return tuple(
            attrs.evolve(
                costs[app],
                is_running=bool(running.get(app)),
                hot_files=tuple(self._resolver.hot_files(app)),
            )
            for app in profiles
            if app in costs
        )
