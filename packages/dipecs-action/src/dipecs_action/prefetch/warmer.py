"""PreWarmProcess and PrefetchFile: load into the page cache what is about to be needed."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import trio

from dipecs_action.dispatch import PREEMPTED
from dipecs_action.linux.page_cache import PAGE
from dipecs_action.linux.user_files import UserFiles
from dipecs_action.prefetch.cached_survey import CachedSurvey
from dipecs_action.prefetch.dependencies import dependencies
from dipecs_action.prefetch.disk_speed import Disks
from dipecs_action.prefetch.loader import Load
from dipecs_action.prefetch.survey import Survey
from dipecs_spec.decisions.actions import AuthorizedAction, Effect, Outcome
from dipecs_spec.decisions.intents import ActionType
from dipecs_spec.decisions.warming import Fetched, LaunchCost
from dipecs_spec.host.memory import Resources
from dipecs_spec.host.ranges import Ranges
from dipecs_spec.profiles import FileRanges, LaunchProfile
from dipecs_spec.protocols.catalog import Resolver

WHOLE_FILE_BYTES = 128 << 20  # a larger file is seldom read whole, so only its ends are loaded
HEAD_BYTES = 16 << 20
TAIL_BYTES = 4 << 20

_REMEMBERED_APPS = 32  # bounds the cache of ELF dependencies
#: Under the system daemon, in this time a user may fill a quarter of the memory that is available.
SHARE_SECS = 3600


class Warmer:
    """Reads one user's apps and files into the page cache. It never starts a program.

    ``room`` is called as a load begins, and returns the most bytes that it may read.
    """

    def __init__(
        self,
        resolver: Resolver,
        *,
        room: Callable[[AuthorizedAction], int | None] = lambda _: None,
    ) -> None:
        #: What the latest load read. It stays out of the evidence, which is stored and shown.
        self.fetched = Fetched()
        self._resolver = resolver
        self._room = room
        self._disks = Disks()
        self._under_way: dict[Load, AuthorizedAction] = {}
        # A cancelled thread is left behind, but keeps its place here until it ends. So a disk
        # that stops answering holds two threads, and no more.
        self._loading = trio.CapacityLimiter(2)
        self._dependencies: dict[tuple[str, ...], tuple[FileRanges, ...]] = {}
        self._survey = Survey(resolver, self._wanted, self._disks)
        self.cached_survey = CachedSurvey(resolver, self._wanted, self._disks)

    async def prewarm(self, authorized: AuthorizedAction) -> Effect:
        """Load the app's launch profile, or else its executable and libraries."""
        app = authorized.action.target or ""
        profile = self._resolver.profile(app)
        if profile is None or not (profile.files or profile.executable):
            return Effect(Outcome.FAILED, "the app has no launch profile; try `dipecs learn`")
        if profile.executable:
            self._dependencies.pop((profile.executable, *profile.excluded), None)
        try:
            return await self._load(partial(self._wanted, profile), authorized, profile)
        finally:
            self._survey.forget(app)
            self.cached_survey.loaded(app, whole=False)

    def preempt(self, app: str | None) -> None:
        """Stop the predicted loads for a launch, except a load of ``app``."""
        for load, authorized in self._under_way.items():
            if authorized.is_predicted and authorized.action.target != app:
                load.preempt()

    async def prefetch(self, authorized: AuthorizedAction) -> Effect:
        """Load the file behind a handle: all of it, or the head and tail of a large one."""
        if (handle := authorized.action.target) is None:
            return Effect(Outcome.NOTHING_TO_DO, "no file was named")
        path = self._resolver.path(handle)
        if path is None:
            return Effect(Outcome.FAILED, "the file is no longer in the catalog")

        def wanted(files: UserFiles) -> Sequence[FileRanges]:
            size = mtime_ns = inode = 0
            with suppress(OSError), files.open(path) as (_, status):
                size, mtime_ns, inode = status.st_size, status.st_mtime_ns, status.st_ino
            ranges: Ranges = ((0, size),)
            if size > WHOLE_FILE_BYTES:  # archives and videos keep their index at either end
                ranges = ((0, HEAD_BYTES), (size - TAIL_BYTES, TAIL_BYTES))
            return [FileRanges(path=path, size=size, mtime_ns=mtime_ns, inode=inode, ranges=ranges)]

        return await self._load(wanted, authorized)

    async def survey(self, apps: Sequence[str]) -> tuple[LaunchCost, ...]:
        """Estimate what launching each app would cost now. A stalled disk leaves apps out."""
        return await self._survey.measure(apps)

    def _wanted(self, profile: LaunchProfile, files: UserFiles) -> Sequence[FileRanges]:
        """The profile, with the executable's libraries if it is empty or predates an upgrade."""
        if profile.executable is None:
            return profile.files
        own = (file for file in profile.files if file.path == profile.executable)
        if profile.files and not any(_has_changed(file, files) for file in own):
            return profile.files
        program_files = self._program_files(profile.executable, profile.excluded, files)
        found = {file.path: file for file in program_files}
        return [*found.values(), *(file for file in profile.files if file.path not in found)]

    def _program_files(
        self, executable: str, excluded: tuple[str, ...], files: UserFiles
    ) -> tuple[FileRanges, ...]:
        found = self._dependencies.get(key := (executable, *excluded))
        if not found or _has_changed(found[0], files):
            found = dependencies(executable, files, trio.from_thread.check_cancelled, excluded)
            if len(self._dependencies) >= _REMEMBERED_APPS:
                self._dependencies.clear()
            self._dependencies[key] = found
        return found

    async def _load(
        self,
        wanted: Callable[[UserFiles], Sequence[FileRanges]],
        authorized: AuthorizedAction,
        profile: LaunchProfile | None = None,
    ) -> Effect:
        asked, room = authorized.action.max_bytes, self._room(authorized)
        if room is not None and room < PAGE:
            outcome = Outcome.NOTHING_TO_DO if authorized.is_predicted else Outcome.FAILED
            return Effect(outcome, "this hour's budget for warming is spent")
        limit = min((each for each in (asked, room) if each is not None), default=None)
        load, uid = Load(limit, profile), self._resolver.uid

        def work() -> None:
            files = UserFiles(uid)
            load.run(wanted(files), files, trio.from_thread.check_cancelled)

        self._under_way[load] = authorized
        try:
            await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._loading)
        finally:
            del self._under_way[load]
        evidence, self.fetched = load.evidence, load.fetched
        if authorized.action.action_type is ActionType.PRE_WARM_PROCESS and not load.hit_limit:
            self._survey.warmed(authorized.action.target or "")
            self.cached_survey.loaded(authorized.action.target or "")
        self._disks.measured(load.disk, evidence.read_bytes, load.seeks, load.secs)
        if not evidence.files:
            detail = "nothing to load: missing, empty, replaced, unreadable or not on a local disk"
            return Effect(Outcome.FAILED, detail, evidence)
        if load.read_errors:
            return Effect(Outcome.FAILED, "the disk reported a read error", evidence)
        gained = (evidence.resident_after_bytes or 0) > (evidence.resident_before_bytes or 0)
        outcome = Outcome.DONE if evidence.read_bytes or gained else Outcome.NOTHING_TO_DO
        if load.hit_limit and load.was_preempted:
            return Effect(Outcome.CANCELLED, PREEMPTED, evidence)
        if load.hit_limit:
            return Effect(outcome, "stopped at the byte limit", evidence)
        if load.is_mostly_gone:
            detail = "most of its bytes are missing, replaced, unreadable or not on a local disk"
            return Effect(outcome if outcome is Outcome.DONE else Outcome.FAILED, detail, evidence)
        return Effect(outcome, None if outcome is Outcome.DONE else "already in memory", evidence)


def _has_changed(file: FileRanges, files: UserFiles) -> bool:
    with suppress(OSError), files.open(file.path) as (_, status):
        return (status.st_size, status.st_mtime_ns) != (file.size, file.mtime_ns)
    return False


class CacheQuota:
    """Bounds a user's loads. Their own limits do not: the daemon's cgroup is charged for them."""

    def __init__(self) -> None:
        self._loads: deque[tuple[float, int]] = deque()

    def spend(self, read_bytes: int) -> None:
        if read_bytes:
            self._loads.append((time.monotonic(), read_bytes))

    def bytes_left(self, resources: Resources | None) -> int:
        while self._loads and self._loads[0][0] <= time.monotonic() - SHARE_SECS:
            self._loads.popleft()
        share = resources.available_bytes // 4 if resources else 0
        return max(0, share - sum(read_bytes for _, read_bytes in self._loads))
