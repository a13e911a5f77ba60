"""A year of one person's use, on virtual time, through the daemon's own runtime and state file.

Apps are real processes and their files are real, so keeps and warm-ups make their system calls.
The sources are left out: their events go straight onto the bus.
"""

import contextlib
import logging
import multiprocessing
import os
import random
import shutil
import signal
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import attrs
import psutil
import trio
import trio.testing

from dipecs_collector import AppTracker
from dipecs_core import Envelope
from dipecs_core.stores import ResilientDatabase
from dipecs_daemon.config.schema import Config
from dipecs_daemon.control import GetStatus, Warm
from dipecs_daemon.lifecycle.health import HealthMonitor
from dipecs_daemon.runtime import Runtime
from dipecs_daemon.wiring.dispatch import dispatch, drain
from dipecs_spec import ActionType, DecisionRecord, Outcome, raw
from dipecs_spec.profiles import FileRanges, LaunchObservation
from tests.support.daemon import Scope, sleeper
from tools.faults.finding import Finding
from tools.faults.switches import switch_to

KEEP_RECORDS = 2000
SWITCHES_A_DAY = 12
#: Programs that are run once and never again. They fill the model and the catalog by mid-year.
STRANGERS_A_DAY = 3
_REGULARS = [f"app{number}" for number in range(12)]
_FILE_BYTES = 128 << 10
_MIB = 2**20
_WARMED = ActionType.PRE_WARM_PROCESS, Outcome.DONE


@attrs.frozen
class Reading:
    rss_bytes: int
    descriptors: int
    stored_bytes: int


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    # In a process of its own, whose memory is the runtime's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        readings, count = pool.submit(_simulate, folder, quick).result()
    kinds = ("decisions", "launches", "upgrades", "notifications", "warm-ups", "keeps")
    done = ", ".join(f"{count[kind]:,} {kind}" for kind in kinds)
    yield Finding(f"{len(readings)} days", done, "some of each", all(count[k] for k in kinds))
    yield Finding("Warnings and errors", str(count["alarms"]), "0", not count["alarms"])
    for what, field, unit, scale, slack in (
        ("RSS", "rss_bytes", " MiB", _MIB, 1),
        ("Descriptors", "descriptors", "", 1, 0),
        ("State folder", "stored_bytes", " MiB", _MIB, 0.5),
    ):
        values = [getattr(reading, field) / scale for reading in readings]
        peaks = [max(values[n * len(values) // 4 : (n + 1) * len(values) // 4]) for n in range(4)]
        yield Finding(
            f"{what}, highest in each quarter",
            ", ".join(f"{peak:.3g}" for peak in peaks) + unit,
            f"the last within {slack}{unit} of the third",
            peaks[3] <= peaks[2] + slack,
        )


def _simulate(folder: Path, quick: bool) -> tuple[list[Reading], Counter[str]]:
    clock, began = trio.testing.MockClock(), time.time()
    virtual = SimpleNamespace(
        monotonic=clock.current_time,
        clock_gettime=lambda _: clock.current_time(),
        CLOCK_BOOTTIME=time.CLOCK_BOOTTIME,
        process_time=time.process_time,
    )
    with (
        mock.patch("time.time", lambda: began + clock.current_time()),
        mock.patch("time.time_ns", lambda: round(time.time() * 1e9)),
        mock.patch("dipecs_daemon.lifecycle.self_usage.time", virtual),
        mock.patch("dipecs_daemon.lifecycle.health.time", virtual),
        contextlib.closing(Scope()) as scope,
        contextlib.closing(
            ResilientDatabase(folder / "state/dipecs.db", HealthMonitor())
        ) as database,
        AppTracker(scope=scope.pid) as tracker,
    ):
        config = Config(keep_records=100 if quick else KEEP_RECORDS)
        runtime = Runtime(config, None, database, tracker, HealthMonitor())
        runtime.machine.leases.clock = lambda: round(clock.current_time() * 1000)
        person = _Person(folder, scope, runtime, clock)
        return trio.run(person.live, 20 if quick else 365, clock=clock), person.count


class _Person:
    def __init__(self, folder: Path, scope: Any, runtime: Runtime, clock: Any) -> None:
        self.count: Counter[str] = Counter()
        self._folder, self._scope, self._runtime, self._clock = folder, scope, runtime, clock
        self._perform: Any = runtime.operations.perform
        self._chance = random.Random(9)
        self._pids: dict[str, int] = {}
        alarms = logging.Handler(logging.WARNING)
        alarms.addFilter(self._count_alarm)
        logging.getLogger().addHandler(alarms)

    async def live(self, days: int) -> list[Reading]:
        readings, me, runtime = [], psutil.Process(), self._runtime
        for app in _REGULARS:
            self._install(app)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._count_records)
            nursery.start_soon(runtime.machine.leases.run)
            nursery.start_soon(runtime.machine.scrubber.run)
            await nursery.start(dispatch, runtime.bus, runtime.pipelines, HealthMonitor())
            for day in range(days):
                await self._day(day)
                await self._pass((day + 1) * 86_400 - trio.current_time())
                stored = sum(file.stat().st_size for file in (self._folder / "state").iterdir())
                readings.append(Reading(me.memory_info().rss, me.num_fds(), stored))
            await drain(runtime.bus, runtime.pipelines, 0)
            nursery.cancel_scope.cancel()
        return readings

    async def _count_records(self) -> None:
        with self._runtime.bus.executed.subscribe() as windows:
            async for window in windows:
                self._count_record(window.record)
                self._runtime.cost.save_if_due()

    async def _day(self, day: int) -> None:
        chance, uid = self._chance, self._runtime.pipelines.uid
        if day % 5 == 0:
            self._install(chance.choice(_REGULARS))
            self.count["upgrades"] += 1
        for file in self._folder.glob("app*/*.so"):  # the night has pushed them out of the cache
            with file.open("rb") as cached:
                os.posix_fadvise(cached.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if day:
            warm = Warm(
                app=chance.choice(
                    self._runtime.pipelines.forecast(uid, 3, phone=False).predictions
                ).app
            )
            if warm.app in _REGULARS:
                self._count_record(await self._perform(warm, uid))
        strangers = [f"once{day}x{number}" for number in range(STRANGERS_A_DAY)]
        weights = [1 / rank for rank in range(1, len(_REGULARS) + 1)]
        apps = strangers + chance.choices(_REGULARS, weights, k=SWITCHES_A_DAY - len(strangers))
        chance.shuffle(apps)
        for app in apps:
            if chance.random() < 0.3:
                self._notify(chance.choice(_REGULARS))
            if app not in self._pids:
                self._launch(app)
            self._emit(switch_to(app))
            await self._pass(1)
            await self._pass(chance.expovariate(1 / 400))
            if app in strangers:
                self._quit(app)
                shutil.rmtree(self._folder / app)
        for app in list(self._pids):
            self._quit(app)
        await self._pass(1)
        await self._perform(GetStatus(), uid)

    def _install(self, app: str) -> None:
        shutil.rmtree(self._folder / app, ignore_errors=True)
        (self._folder / app).mkdir()
        sleeper(self._folder / app, app)
        for _ in range(4):
            with (self._folder / app / f"{self._chance.getrandbits(32)}.so").open("wb") as file:
                file.write(bytes(_FILE_BYTES))
                if app in _REGULARS:
                    os.fsync(file)  # only clean pages can be evicted

    def _launch(self, app: str) -> None:
        if app not in _REGULARS:
            self._install(app)
        program, now_ms = self._folder / app / app, time.time_ns() // 10**6
        self._pids[app] = pid = self._scope.start(program, 86_400)
        self._emit(raw.AppLaunched(timestamp_ms=now_ms, package_name=app, pid=pid))
        files = tuple(
            FileRanges(path=str(path), size=size, mtime_ns=mtime_ns, ranges=((0, size),))
            for path in sorted(program.parent.iterdir())
            for size, mtime_ns in [(path.stat().st_size, path.stat().st_mtime_ns)]
        )
        self._runtime.pipelines.learn(
            LaunchObservation(
                app=app,
                uid=self._runtime.pipelines.uid,
                started_ms=now_ms,
                executable=str(program),
                files=files,
                read_bytes=0,
            )
        )
        self.count["launches"] += 1

    def _quit(self, app: str) -> None:
        os.kill(self._pids.pop(app), signal.SIGKILL)
        self._emit(raw.AppExited(timestamp_ms=time.time_ns() // 10**6, package_name=app))

    def _notify(self, app: str) -> None:
        self._emit(
            raw.NotificationPosted(
                timestamp_ms=time.time_ns() // 10**6,
                package_name=app,
                raw_title="New message",
                raw_text=self._chance.choice(["See you soon", "The file is attached"]),
                is_ongoing=False,
                has_picture=False,
            )
        )
        self.count["notifications"] += 1

    def _emit(self, event: raw.RawEvent) -> None:
        self._runtime.bus.push_raw_event(Envelope(event, owner=self._runtime.pipelines.uid))

    async def _pass(self, secs: float) -> None:
        """Time moves only while no thread works, or every survey would run out of it."""
        await trio.testing.wait_all_tasks_blocked()
        self._clock.jump(max(0, secs))
        await trio.testing.wait_all_tasks_blocked()
        while trio.testing.active_thread_count():
            await trio.testing.wait_all_threads_completed()
            await trio.testing.wait_all_tasks_blocked()
        self._runtime.machine.tracker.process_due()

    def _count_record(self, record: object) -> None:
        assert isinstance(record, DecisionRecord)
        self.count["decisions"] += 1
        for result in record.results:
            self.count["warm-ups"] += (result.action_type, result.outcome) == _WARMED
            self.count["keeps"] += result.action_type is ActionType.KEEP_ALIVE and result.success

    def _count_alarm(self, record: logging.LogRecord) -> bool:
        self.count["alarms"] += 1
        logging.StreamHandler().emit(record)
        return False
