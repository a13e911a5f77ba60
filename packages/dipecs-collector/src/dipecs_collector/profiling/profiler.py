"""Learns what each launch reads, from ordinary use: no ptrace, and nothing is evicted."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from dipecs_collector.linux import procfs
from dipecs_collector.processes.launches import SHORT_LIVED_SECS
from dipecs_collector.profiling.session import MAX_SECS, WARM_BYTES, Recording, Tracker
from dipecs_spec.host.processes import AppProcess
from dipecs_spec.profiles import LaunchObservation

_log = logging.getLogger(__name__)

#: Users whose launches are recorded at one time. Each other limit here is for one user.
MAX_USERS = 32
MAX_RECORDINGS = 6
#: Unknown commands that may be recorded before they have lasted. Most never do, as in a build.
MAX_ON_SPEC = 2
#: The share of a core that may go to such commands in vain, and how much of it can be saved up.
WASTE_SHARE = 0.002
WASTE_BURST_SECS = 0.3
#: After this many warm launches in a row, only one in ``REFRESH_LAUNCHES`` is looked at closely.
STABLE_LAUNCHES = 3
REFRESH_LAUNCHES = 8

_MAX_WAITING = 64
_MAX_UNREAD = 256
_REMEMBERED_APPS = 256


class _Share:
    """One user's part of the recorder."""

    def __init__(self) -> None:
        self.recordings: dict[str, Recording] = {}
        self.waiting: set[Recording] = set()
        #: For each app that has been recorded, its warm launches since the last cold one.
        self.warm_streaks: dict[str, int] = {}
        #: Apps of which a launch was reported without being recorded.
        self.noticed: deque[str] = deque(maxlen=_REMEMBERED_APPS)
        # A stuck process blocks whoever reads its maps. That costs a recording, not a new thread.
        self.threads = trio.CapacityLimiter(MAX_RECORDINGS)
        self._waste_repaid_at = 0.0

    @property
    def is_idle(self) -> bool:
        return not (self.recordings or self.waiting or self.threads.borrowed_tokens)

    def _is_on_spec(self, recording: Recording) -> bool:
        is_known = recording.has_entry or recording.root.app in self.warm_streaks
        return not is_known and recording.age < SHORT_LIVED_SECS

    def is_worth_starting(self, recording: Recording) -> bool:
        wasted_secs = (self._waste_repaid_at - time.monotonic()) * WASTE_SHARE
        return not self._is_on_spec(recording) or (
            wasted_secs < WASTE_BURST_SECS
            and sum(map(self._is_on_spec, self.recordings.values())) < MAX_ON_SPEC
        )

    def begin(self, recording: Recording, *, in_full: bool) -> bool:
        app = recording.root.app
        earlier = self.recordings.get(app)
        if earlier.alive if earlier else len(self.recordings) >= MAX_RECORDINGS:
            return False
        streak = self.warm_streaks.get(app, 0)
        recording.light = (
            not in_full and streak >= STABLE_LAUNCHES and streak % REFRESH_LAUNCHES > 0
        )
        self.recordings[app] = recording
        return True

    def end(self, recording: Recording, seen: LaunchObservation | None) -> None:
        app = recording.root.app
        if self.recordings.get(app) is recording:
            del self.recordings[app]
        streak = self.warm_streaks.pop(app, 0)
        if seen is None:
            since = max(self._waste_repaid_at, time.monotonic())
            self._waste_repaid_at = since + min(recording.cpu_secs, 0.05) / WASTE_SHARE
            return
        self.warm_streaks[app] = streak + 1 if (seen.read_bytes or 0) < WARM_BYTES else 0
        if len(self.warm_streaks) > _REMEMBERED_APPS:
            del self.warm_streaks[next(iter(self.warm_streaks))]

    def enqueue(self, recording: Recording) -> bool:
        if len(self.waiting) >= _MAX_WAITING:
            self.waiting = {each for each in self.waiting if _is_running(each.root)}
        if len(self.waiting) < _MAX_WAITING:
            self.waiting.add(recording)
        return recording in self.waiting


class LaunchProfiler:
    """Sends each launch to the ``observations`` channel: early as provisional, then complete.

    The first launch of an app that is not recorded is reported as provisional, without files.
    Files under ``exclude`` are never part of an observation. A launch that ``was_warmed`` is
    always recorded in full, since only that shows what it used of the warm-up.
    """

    def __init__(
        self,
        tracker: Tracker,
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
        self._shares: dict[int, _Share] = {}

    @property
    def _recordings(self) -> list[Recording]:
        return [each for share in self._shares.values() for each in share.recordings.values()]

    @property
    def recording(self) -> bool:
        return bool(self._recordings)

    def wants(self, pid: int) -> bool:
        """Whether this process is part of a launch that is being recorded."""
        recordings = self._recordings
        if undecided := [each for each in recordings if pid not in each.pids]:
            with suppress(OSError):
                parent = procfs.status(pid).parent
                for recording in undecided:
                    if recording.pids.get(parent):
                        recording.consider([pid])
        return any(each.pids.get(pid) for each in recordings)

    def opened(self, pid: int, path: str) -> None:
        for recording in self._recordings:
            if recording.pids.get(pid):
                recording.opened(path)

    async def run(self) -> None:
        with self._tracker.watch_launches() as launches:
            async with trio.open_nursery() as nursery:
                async for root in launches:
                    self._start(nursery, root)
                    # Take the rest now: each wait would let their first opens go by.
                    for _ in range(launches.statistics().current_buffer_used):
                        self._start(nursery, launches.receive_nowait())

    def _start(self, nursery: trio.Nursery, root: AppProcess) -> None:
        if (share := self._share_of(root.uid)) is None:
            self.unrecorded[root.uid] += 1
            return
        recording = Recording(root, self._tracker, share.threads)
        if share.is_worth_starting(recording) and self._begin(share, recording):
            nursery.start_soon(self._record, share, recording)
        elif share.enqueue(recording):
            nursery.start_soon(self._record_if_it_lasts, share, recording)
        else:
            self._count_unrecorded(share, root)

    def _publish(self, seen: LaunchObservation) -> None:
        try:
            self._results.send_nowait(seen)
        except trio.WouldBlock:
            self.unrecorded[seen.uid] += 1

    def _share_of(self, uid: int) -> _Share | None:
        """A new user takes the place of the one who has been idle longest, if need be."""
        share = self._shares.pop(uid, None)
        if share is None and len(self._shares) >= MAX_USERS:
            idle = next((user for user, each in self._shares.items() if each.is_idle), None)
            if idle is None:
                return None
            del self._shares[idle]
        return self._shares.setdefault(uid, share or _Share())

    def _begin(self, share: _Share, recording: Recording) -> bool:
        return share.begin(recording, in_full=self._was_warmed(recording.root))

    def _count_unrecorded(self, share: _Share, root: AppProcess) -> None:
        """Nothing is lost if another launch of the same app is being recorded."""
        if root.app not in share.recordings:
            self.unrecorded[root.uid] += 1

    async def _record_if_it_lasts(self, share: _Share, recording: Recording) -> None:
        root = recording.root
        was_crowded_out = recording.has_entry and root.app not in share.recordings
        await trio.sleep(max(0, SHORT_LIVED_SECS - recording.age))
        share.waiting.discard(recording)
        with _contained(recording):
            now = self._tracker.find(root.id.pid)
            has_lasted = now is not None and now.id == root.id
            if has_lasted and self._begin(share, recording):
                await self._record(share, recording)
                return
            if has_lasted or was_crowded_out:
                self._count_unrecorded(share, root)
            await self._notice(share, recording)

    async def _record(self, share: _Share, recording: Recording) -> None:
        seen, has_failed = None, True
        try:
            with _contained(recording), trio.move_on_after(2 * MAX_SECS):
                seen, has_failed = await recording.run(self._exclude, self._report), False
        finally:
            share.end(recording, seen)
        if has_failed:
            self.unrecorded[recording.root.uid] += 1
        if seen and (seen.files or seen.read_bytes is not None):
            self._publish(seen)
        else:
            with _contained(recording):
                await self._notice(share, recording)

    async def _notice(self, share: _Share, recording: Recording) -> None:
        """Even a brief launch lets the catalog drop what the app's profile may not hold."""
        app = recording.root.app
        if app not in share.noticed:
            share.noticed.append(app)
            with trio.move_on_after(MAX_SECS):
                self._publish(await recording.notice(self._exclude))

    def _report(self, seen: LaunchObservation) -> None:
        if seen.files:
            self._publish(seen)


def _is_running(process: AppProcess) -> bool:
    with suppress(OSError):
        status = procfs.status(process.id.pid)
        return status.id == process.id and not status.has_ended
    return False


@contextmanager
def _contained(recording: Recording) -> Iterator[None]:
    """No supervisor stands behind the recorder, and a profile is not worth the daemon."""
    try:
        yield
    except OSError as error:
        _log.warning("could not record a launch of %s: %s", recording.root.app, error.strerror)
    except Exception:
        _log.exception("could not record a launch of %s", recording.root.app)
