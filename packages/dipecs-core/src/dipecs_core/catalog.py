"""One user's paths and pids: launch profiles, live processes and the files behind handles."""

from collections.abc import Callable, Mapping, Sequence

from dipecs_core.handles import Handles
from dipecs_core.profiles import refine
from dipecs_spec.catalog import Table
from dipecs_spec.processes import AppProcess, ProcessTable
from dipecs_spec.profiles import LaunchObservation, LaunchProfile

MAX_PROFILES = 500
#: Enough for one forecast and the app in use.
_CACHED_PROFILES = 10


class Catalog:
    """The ``Resolver`` that executors are given.

    ``executable_of`` finds an installed app that was never seen to start.
    """

    def __init__(
        self,
        uid: int,
        profiles: Table[LaunchProfile],
        processes: ProcessTable,
        executable_of: Callable[[str, int], str | None],
    ) -> None:
        self.uid = uid
        self.handles = Handles()
        self._profiles = profiles
        self._processes = processes
        self._executable_of = executable_of
        self._cache: dict[str, LaunchProfile | None] = {}
        self._names: set[str] | None = None

    def knows(self, target: str) -> bool:
        return bool(self.path(target) or self.profile(target))

    def has_learned(self, app: str) -> bool:
        """Asked at every exec, so it neither decodes a profile nor disturbs the cache."""
        if self._names is None:
            self._names = set(self._profiles)
        return app in self._names

    def profile(self, app: str) -> LaunchProfile | None:
        if learned := self._learned(app):
            return learned
        live = (process.executable for process in self.running().get(app, ()))
        executable = next(filter(None, live), None) or self._executable_of(app, self.uid)
        return LaunchProfile(executable=executable) if executable else None

    def running(self) -> Mapping[str, Sequence[AppProcess]]:
        return self._processes.running(self.uid)

    def path(self, handle: str) -> str | None:
        return self.handles.path(handle)

    def hot_files(self, app: str) -> Sequence[str]:
        return self.handles.hot_files(app)

    def learn(self, seen: LaunchObservation) -> LaunchProfile:
        """Refine the app's profile. Past the limit, the least recently launched app's goes."""
        profile = refine(self._learned(seen.app), seen)
        self._cache.pop(seen.app, None)
        self._names = None
        self._profiles[seen.app] = profile
        for app in list(self._profiles)[:-MAX_PROFILES]:
            del self._profiles[app]
        return profile

    def forget(self, app: str | None) -> None:
        self.handles.forget(app)
        self._cache.clear()
        self._names = None
        for known in list(self._profiles):
            if app in (None, known):
                del self._profiles[known]

    def _learned(self, app: str) -> LaunchProfile | None:
        profile = self._cache.pop(app) if app in self._cache else self._profiles.get(app)
        self._cache[app] = profile
        if len(self._cache) > _CACHED_PROFILES:
            del self._cache[next(iter(self._cache))]
        return profile
