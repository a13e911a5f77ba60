"""Learns what each launch reads, from ordinary use: no ptrace, and nothing is evicted."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import trio

from dipecs_collector.launches import SHORT_LIVED_SECS
from dipecs_collector.recording import process_files
from dipecs_collector.recording.launch import MAX_SECS, WARM_BYTES, Recording, Tracker
from dipecs_spec.processes import AppProcess
from dipecs_spec.profiles import LaunchObservation

_log = logging.getLogger(__name__)
_Key: TypeAlias = tuple[int, str]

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
_REMEMBERED_APPS = 256


class LaunchRecorder:
    """Reports each launch early, as provisional, and once more when it is over.

    Files under ``exclude`` are never part of an observation.
    """

    def __init__(
        self,
        tracker: Tracker,
        on_observation: Callable[[LaunchObservation], None],
        *,
        exclude: Sequence[Path] = (),
    ) -> None:
        self._tracker = tracker
        self._on_observation = on_observation
        self._exclude = exclude
        self._recordings: dict[_Key, Recording] = {}
        self._waiting: set[Recording] = set()
        #: For each app that has been recorded, its warm launches since the last cold one.
        self._warm_streaks: dict[_Key, int] = {}
        # A stuck process blocks whoever reads its maps. That costs a recording, not a new thread.
        self._threads = trio.CapacityLimiter(MAX_RECORDINGS)
        self._waste_repaid_at = 0.0

    @property
    def recording(self) -> bool:
        return bool(self._recordings)

    def wants(self, pid: int) -> bool:
        """Whether this process is part of a launch that is being recorded."""
        recordings = list(self._recordings.values())
        if undecided := [each for each in recordings if pid not in each.pids]:
            with suppress(OSError):
                parent = process_files.status(pid).parent
                for recording in undecided:
                    if recording.pids.get(parent):
                        recording.consider([pid])
        return any(each.pids.get(pid) for each in recordings)

    def opened(self, pid: int, path: str) -> None:
        for recording in self._recordings.values():
            if recording.pids.get(pid):
                recording.opened(path)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:

            def launched(root: AppProcess) -> None:
                recording = Recording(root, self._tracker, self._threads)
                if self._is_worth_starting(recording) and self._begin(recording):
                    nursery.start_soon(self._record, recording)
                elif len(self._waiting) < _MAX_WAITING:
                    self._waiting.add(recording)
                    nursery.start_soon(self._record_if_it_lasts, recording)

            self._tracker.launch_listeners.append(launched)
            try:
                await trio.sleep_forever()
            finally:
                self._tracker.launch_listeners.remove(launched)

    def _is_on_spec(self, recording: Recording) -> bool:
        is_known = recording.has_entry or _key(recording) in self._warm_streaks
        return not is_known and recording.age < SHORT_LIVED_SECS

    def _is_worth_starting(self, recording: Recording) -> bool:
        wasted_secs = (self._waste_repaid_at - time.monotonic()) * WASTE_SHARE
        return not self._is_on_spec(recording) or (
            wasted_secs < WASTE_BURST_SECS
            and sum(map(self._is_on_spec, self._recordings.values())) < MAX_ON_SPEC
        )

    def _begin(self, recording: Recording) -> bool:
        key = _key(recording)
        earlier = self._recordings.get(key)
        if earlier.alive if earlier else len(self._recordings) >= MAX_RECORDINGS:
            return False
        streak = self._warm_streaks.get(key, 0)
        recording.light = streak >= STABLE_LAUNCHES and streak % REFRESH_LAUNCHES > 0
        self._recordings[key] = recording
        return True

    async def _record_if_it_lasts(self, recording: Recording) -> None:
        await trio.sleep(max(0, SHORT_LIVED_SECS - recording.age))
        self._waiting.remove(recording)
        with _contained(recording):
            now = self._tracker.find(recording.root.id.pid)
            if now and now.id == recording.root.id and self._begin(recording):
                await self._record(recording)

    async def _record(self, recording: Recording) -> None:
        key, seen = _key(recording), None
        try:
            with _contained(recording), trio.move_on_after(2 * MAX_SECS):
                seen = await recording.run(self._exclude, self._report)
        finally:
            if self._recordings.get(key) is recording:
                del self._recordings[key]
        streak = self._warm_streaks.pop(key, 0)
        if seen is None:
            since = max(self._waste_repaid_at, time.monotonic())
            self._waste_repaid_at = since + min(recording.cpu_secs, 0.05) / WASTE_SHARE
            return
        self._warm_streaks[key] = streak + 1 if (seen.read_bytes or 0) < WARM_BYTES else 0
        if len(self._warm_streaks) > _REMEMBERED_APPS:
            del self._warm_streaks[next(iter(self._warm_streaks))]
        self._report(seen)

    def _report(self, seen: LaunchObservation) -> None:
        if seen.files or not (seen.provisional or seen.read_bytes is None):
            self._on_observation(seen)


@contextmanager
def _contained(recording: Recording) -> Iterator[None]:
    """No supervisor stands behind the recorder, and a profile is not worth the daemon."""
    try:
        yield
    except OSError as error:
        _log.warning("could not record a launch of %s: %s", recording.root.app, error.strerror)
    except Exception:
        _log.exception("could not record a launch of %s", recording.root.app)


def _key(recording: Recording) -> _Key:
    return recording.root.uid, recording.root.app
