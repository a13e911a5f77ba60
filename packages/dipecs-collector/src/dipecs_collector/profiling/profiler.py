"""Learn which files each launch reads during normal use, without ptrace or cache eviction."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from dipecs_collector.linux import procfs
from dipecs_collector.processes.launches import SHORT_LIVED_SECS
from dipecs_collector.processes.tracker import AppTracker
from dipecs_collector.profiling.session import MAX_SECS, WARM_BYTES, ProfilingSession
from dipecs_spec.host.processes import AppProcess
from dipecs_spec.profiles import LaunchObservation

_log = logging.getLogger(__name__)

#: Users whose launches are recorded at one time. Each other limit here is for one user.
MAX_USERS = 32
MAX_RECORDINGS = 6
#: Concurrent sessions for unknown commands that may yet be short-lived, as in a build.
MAX_SPECULATIVE = 2
#: The CPU budget for commands that turn out short-lived: a share of a core, and a burst.
WASTE_SHARE = 0.002
WASTE_BURST_SECS = 0.3
#: After this many warm launches in a row, only one in ``REFRESH_LAUNCHES`` is profiled in full.
STABLE_LAUNCHES = 3
REFRESH_LAUNCHES = 8

_MAX_WAITING = 64
_MAX_UNREAD = 256
_REMEMBERED_APPS = 256


class _UserQuota:
    """One user's profiling sessions, and the limits on them."""

    def __init__(self) -> None:
        self.sessions: dict[str, ProfilingSession] = {}
        self.waiting: set[ProfilingSession] = set()
        #: For each app that has been recorded, its warm launches since the last cold one.
        self.warm_streaks: dict[str, int] = {}
        #: Apps of which a launch was reported without being recorded.
        self.announced: deque[str] = deque(maxlen=_REMEMBERED_APPS)
        # Reading a stuck process's maps blocks, so each user's threads are capped.
        self.threads = trio.CapacityLimiter(MAX_RECORDINGS)
        self._waste_repaid_at = 0.0

    @property
    def is_idle(self) -> bool:
        return not (self.sessions or self.waiting or self.threads.borrowed_tokens)

    def _is_speculative(self, session: ProfilingSession) -> bool:
        is_known = session.has_entry or session.root.app in self.warm_streaks
        return not is_known and session.age < SHORT_LIVED_SECS

    def is_worth_starting(self, session: ProfilingSession) -> bool:
        wasted_secs = (self._waste_repaid_at - time.monotonic()) * WASTE_SHARE
        return not self._is_speculative(session) or (
            wasted_secs < WASTE_BURST_SECS
            and sum(map(self._is_speculative, self.sessions.values())) < MAX_SPECULATIVE
        )

    def begin(self, session: ProfilingSession, *, in_full: bool) -> bool:
        app = session.root.app
        earlier = self.sessions.get(app)
        if earlier.alive if earlier else len(self.sessions) >= MAX_RECORDINGS:
            return False
        streak = self.warm_streaks.get(app, 0)
        session.counts_only = (
            not in_full and streak >= STABLE_LAUNCHES and streak % REFRESH_LAUNCHES > 0
        )
        self.sessions[app] = session
        return True

    def end(self, session: ProfilingSession, seen: LaunchObservation | None) -> None:
        app = session.root.app
        if self.sessions.get(app) is session:
            del self.sessions[app]
        streak = self.warm_streaks.pop(app, 0)
        if seen is None:
            since = max(self._waste_repaid_at, time.monotonic())
            self._waste_repaid_at = since + min(session.cpu_secs, 0.05) / WASTE_SHARE
            return
        self.warm_streaks[app] = streak + 1 if (seen.read_bytes or 0) < WARM_BYTES else 0
        if len(self.warm_streaks) > _REMEMBERED_APPS:
            del self.warm_streaks[next(iter(self.warm_streaks))]

    def enqueue(self, session: ProfilingSession) -> bool:
        if len(self.waiting) >= _MAX_WAITING:
            self.waiting = {each for each in self.waiting if _is_running(each.root)}
        if len(self.waiting) < _MAX_WAITING:
            self.waiting.add(session)
        return session in self.waiting


class LaunchProfiler:
    """Sends each launch to the ``observations`` channel: early as provisional, then complete.

    The first launch of an app that is not recorded is reported as provisional, without files.
    Files under ``exclude`` are never part of an observation. A launch that ``was_warmed`` is
    always recorded in full, since only that shows what it used of the warm-up.
    """

    def __init__(
        self,
        tracker: AppTracker,
        *,
        exclude: Sequence[Path] = (),
        was_warmed: Callable[[AppProcess], bool] = lambda root: False,
    ) -> None:
        #: By uid, the launches that found no room or whose recording failed.
        self.unrecorded: Counter[int] = Counter()
        self._tracker = tracker
        self._results, self.observations = trio.open_memory_channel[LaunchObservation](_MAX_UNREAD)
        self._exclude = exclude
        self._was_warmed = was_warmed
        self._quotas: dict[int, _UserQuota] = {}

    @property
    def _sessions(self) -> list[ProfilingSession]:
        return [each for quota in self._quotas.values() for each in quota.sessions.values()]

    @property
    def recording(self) -> bool:
        return bool(self._sessions)

    def wants(self, pid: int) -> bool:
        """Whether this process is part of a launch that is being recorded."""
        sessions = self._sessions
        if undecided := [each for each in sessions if pid not in each.pids]:
            with suppress(OSError):
                parent = procfs.status(pid).parent
                for session in undecided:
                    if session.pids.get(parent):
                        session.consider([pid])
        return any(each.pids.get(pid) for each in sessions)

    def opened(self, pid: int, path: str) -> None:
        for session in self._sessions:
            if session.pids.get(pid):
                session.opened(path)

    async def run(self) -> None:
        with self._tracker.watch_launches() as launches:
            async with trio.open_nursery() as nursery:
                async for root in launches:
                    self._start(nursery, root)
                    # Start the whole backlog at once, without a scheduler pass for each.
                    for _ in range(launches.statistics().current_buffer_used):
                        self._start(nursery, launches.receive_nowait())

    def _start(self, nursery: trio.Nursery, root: AppProcess) -> None:
        if (quota := self._quota_of(root.uid)) is None:
            self.unrecorded[root.uid] += 1
            return
        session = ProfilingSession(root, self._tracker, quota.threads)
        if quota.is_worth_starting(session) and self._begin(quota, session):
            nursery.start_soon(self._record, quota, session)
        elif quota.enqueue(session):
            nursery.start_soon(self._record_if_it_lasts, quota, session)
        else:
            self._count_unrecorded(quota, root)

    def _publish(self, seen: LaunchObservation) -> None:
        try:
            self._results.send_nowait(seen)
        except trio.WouldBlock:
            self.unrecorded[seen.uid] += 1

    def _quota_of(self, uid: int) -> _UserQuota | None:
        """Return the user's quota, evicting the longest idle user's if there are too many."""
        quota = self._quotas.pop(uid, None)
        if quota is None and len(self._quotas) >= MAX_USERS:
            idle = next((user for user, each in self._quotas.items() if each.is_idle), None)
            if idle is None:
                return None
            del self._quotas[idle]
        return self._quotas.setdefault(uid, quota or _UserQuota())

    def _begin(self, quota: _UserQuota, session: ProfilingSession) -> bool:
        return quota.begin(session, in_full=self._was_warmed(session.root))

    def _count_unrecorded(self, quota: _UserQuota, root: AppProcess) -> None:
        """Count a missed launch, unless another launch of the app is being profiled."""
        if root.app not in quota.sessions:
            self.unrecorded[root.uid] += 1

    async def _record_if_it_lasts(self, quota: _UserQuota, session: ProfilingSession) -> None:
        root = session.root
        was_crowded_out = session.has_entry and root.app not in quota.sessions
        await trio.sleep(max(0, SHORT_LIVED_SECS - session.age))
        quota.waiting.discard(session)
        with _logging_errors(session):
            now = self._tracker.find(root.id.pid)
            has_lasted = now is not None and now.id == root.id
            if has_lasted and self._begin(quota, session):
                await self._record(quota, session)
                return
            if has_lasted or was_crowded_out:
                self._count_unrecorded(quota, root)
            await self._publish_unrecorded(quota, session)

    async def _record(self, quota: _UserQuota, session: ProfilingSession) -> None:
        seen, has_failed = None, True
        try:
            with _logging_errors(session), trio.move_on_after(2 * MAX_SECS):
                seen, has_failed = await session.run(self._exclude, self._publish_early), False
        finally:
            quota.end(session, seen)
        if has_failed:
            self.unrecorded[session.root.uid] += 1
        if seen and (seen.files or seen.read_bytes is not None):
            self._publish(seen)
        else:
            with _logging_errors(session):
                await self._publish_unrecorded(quota, session)

    async def _publish_unrecorded(self, quota: _UserQuota, session: ProfilingSession) -> None:
        """Report an unprofiled launch: the first, to prune the profile, or one after a warm-up."""
        app = session.root.app
        is_first = app not in quota.announced
        if app not in quota.sessions and (is_first or self._was_warmed(session.root)):
            if is_first:
                quota.announced.append(app)
            with trio.move_on_after(MAX_SECS):
                self._publish(await session.describe_start(self._exclude))

    def _publish_early(self, seen: LaunchObservation) -> None:
        if seen.files:
            self._publish(seen)


def _is_running(process: AppProcess) -> bool:
    with suppress(OSError):
        status = procfs.status(process.id.pid)
        return status.id == process.id and not status.has_ended
    return False


@contextmanager
def _logging_errors(session: ProfilingSession) -> Iterator[None]:
    """Log and swallow errors, so that a failed profile does not stop the daemon."""
    try:
        yield
    except OSError as error:
        _log.warning("could not record a launch of %s: %s", session.root.app, error.strerror)
    except Exception:
        _log.exception("could not record a launch of %s", session.root.app)
