"""Running out of descriptors passes, and is not taken for an answer."""

import contextlib
import errno
import os
import resource

import pytest
import trio

from dipecs_collector.desktop.notifications import NotificationSource
from dipecs_collector.desktop.screen import ScreenSource
from dipecs_collector.files import FanotifyMonitor
from dipecs_collector.pressure import PressureSource
from dipecs_collector.processes.proc_events import ProcEventsSource
from dipecs_collector.processes.tracker import AppTracker
from dipecs_collector.profiling.profiler import LaunchProfiler
from dipecs_collector.profiling.session import ProfilingSession
from dipecs_spec.protocols.sources import Unavailable
from tests.support import desktop
from tests.support.app_processes import Machine, sizes
from tests.support.feeds import RecordingFeed, until
from tests.support.needs import need_root


@contextlib.contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    with Machine(tmp_path, monkeypatch) as machine:
        machine.program("paint")
        yield machine


@pytest.fixture
def tracker(machine):
    with AppTracker(scope=os.getpid()) as tracker:
        yield tracker


@pytest.mark.parametrize("make", [ProcEventsSource, FanotifyMonitor, lambda _: PressureSource()])
async def test_a_source_that_cannot_start_is_worth_another_try(tracker, make):
    need_root()
    with no_descriptors(), pytest.raises(Unavailable, match="Too many open files") as caught:
        await make(tracker).run(RecordingFeed())
    assert not caught.value.lasting


@pytest.mark.parametrize("make", [NotificationSource, lambda _: ScreenSource()])
async def test_a_bus_whose_socket_has_gone_may_come_back(tracker, make, tmp_path, monkeypatch):
    desktop.use(monkeypatch, {"XDG_RUNTIME_DIR": str(tmp_path)})
    with pytest.raises(Unavailable, match="no session bus") as caught:
        await make(tracker).run(RecordingFeed())
    assert not caught.value.lasting


async def test_running_apps_and_the_way_of_scanning_stay(machine, tracker):
    machine.start("paint", "60")
    await until(lambda: sizes(tracker) == {"paint": 1})
    method = tracker.reader.method
    with no_descriptors():
        assert sizes(tracker) == {"paint": 1}
        with pytest.raises(OSError, match="Too many open files"):
            tracker.scan_new_pids(range(1, 2))
    assert (sizes(tracker), tracker.reader.method) == ({"paint": 1}, method)


async def test_a_process_whose_unit_cannot_be_read_is_not_made_an_app(machine, tracker):
    process = tracker.reader.read(machine.start("paint", "60").pid)
    node_of = tracker._tree.nodes.get
    with no_descriptors(), pytest.raises(OSError, match="Too many open files"):
        tracker._tree._update(process, None)
    assert node_of(process.pid).launch is None


@pytest.mark.parametrize("fault", [OSError(errno.EMFILE, "none left"), ValueError()])
@pytest.mark.parametrize("is_put_off", [False, True])
async def test_a_failed_recording_does_not_end_the_profiler(
    machine, tracker, nursery, monkeypatch, caplog, fault, is_put_off
):
    def fail(*_):
        raise fault

    monkeypatch.setattr(ProfilingSession, "run", fail)
    monkeypatch.setattr("dipecs_collector.profiling.profiler.SHORT_LIVED_SECS", 0)
    recorder = LaunchProfiler(tracker)
    monkeypatch.setattr(tracker, "has_entry", lambda _: not is_put_off)
    nursery.start_soon(recorder.run)
    await until(lambda: tracker._watchers)
    machine.start("paint", "60")
    while not sizes(tracker):  # noqa: ASYNC110
        await trio.sleep(0.02)
    monkeypatch.setattr(tracker, "find", fail)
    await until(lambda: "could not record a launch of paint" in caplog.text)
    assert tracker._watchers
    assert not recorder.recording
