"""What one user exhausts in the collector is still there for another."""

import contextlib
import os
import subprocess
import threading

import attrs
import pytest

from dipecs_collector.files.classify import FileEvent, FileEventFilter
from dipecs_collector.files.rate_limit import OCCASION_GAP_SECS, RateLimiter
from dipecs_collector.linux import blocking_reads
from dipecs_collector.linux.inotify import Mask
from dipecs_collector.linux.path_filter import PathFilter
from dipecs_collector.processes import launches
from dipecs_collector.processes.tracker import AppTracker
from dipecs_collector.profiling import profiler as profiler_module
from dipecs_collector.profiling.profiler import LaunchProfiler
from dipecs_spec.host.processes import AppProcess, ProcessId
from tests.support import events
from tests.support.app_processes import start_profiler
from tests.support.daemon import sleeper
from tests.support.feeds import until
from tests.support.plain_user import public_folder

ONE, OTHER = 61001, 61002


@pytest.fixture
def start():
    with public_folder() as folder, contextlib.ExitStack() as stack:

        def start(name, uid):
            child = stack.enter_context(subprocess.Popen([sleeper(folder, name), "600"], user=uid))
            stack.callback(child.kill)
            return child

        yield start


@pytest.fixture
async def recorded(nursery):
    with AppTracker(scope=os.getpid()) as tracker:
        profiler = LaunchProfiler(tracker)
        seen = start_profiler(nursery, profiler)
        await until(lambda: tracker._watchers)
        yield tracker, profiler, seen
        nursery.cancel_scope.cancel()


def process(uid, app="viewer", pid=1):
    return AppProcess(id=ProcessId(pid, 0), app=app, uid=uid, executable=None)


async def test_launches_past_a_users_share_are_counted_as_theirs(recorded, start, monkeypatch):
    for name in ("MAX_RECORDINGS", "_MAX_WAITING"):
        monkeypatch.setattr(profiler_module, name, 1)
    tracker, profiler, seen = recorded
    for number, uid in enumerate([ONE] * 4 + [OTHER]):
        tracker.find(start(f"app{number}", uid).pid)
    await until(lambda: {each.app for each in seen if each.files} == {"app0", "app4"})
    await until(lambda: profiler.unrecorded == {ONE: 3})


def test_a_users_files_stay_remembered_beside_anothers_thousands():
    activity, mine = RateLimiter(), attrs.evolve(events.accessed("/a.pdf"), uid=OTHER)
    for occasion in range(3):
        told = activity.admit(mine, now := occasion * OCCASION_GAP_SECS)
        for number in range(1100):
            activity.admit(attrs.evolve(mine, uid=ONE, file_path=f"/{number}.pdf"), now)
    assert told.is_hot_file


def test_two_users_of_one_app_and_file_each_get_their_event(tmp_path):
    names = [f"{number}.pdf" for number in range(20)]
    for name in names:
        (tmp_path / name).write_text("text")
    opens = [(ONE, name) for name in names] + [(OTHER, names[0])]
    file_events = (FileEvent(Mask.OPEN, str(tmp_path), name, process(uid)) for uid, name in opens)
    assert FileEventFilter(PathFilter(())).select(file_events)[-1].uid == OTHER


def test_a_users_launch_is_reported_before_anothers_thousands():
    table = launches.Launches()
    for pid, uid in enumerate([OTHER, *[ONE] * 2 * launches.MAX_UNSENT]):
        launch = launches.Launch(
            app="a", uid=uid, root=pid, began=0, has_entry=True, is_desktop=False
        )
        launch.members[pid] = process(uid, pid=pid)
        table.open(launch)
    table.confirm_due(now=1)
    assert table.started[0].uid == OTHER
    assert [report.uid for report in table.take_reports()] == [OTHER, *[ONE] * launches.MAX_UNSENT]


def test_the_stuck_reads_of_two_users_leave_threads_for_a_third():
    reads, release = blocking_reads.BlockingReads(), threading.Event()
    reads.wait_secs = 0
    try:
        for number in range(60):
            with pytest.raises((blocking_reads.Pending, blocking_reads.Stuck)):
                reads.call((number % 2, number % 3), number, release.wait)
        reads.wait_secs = 30
        assert reads.call("third", None, lambda: "read") == "read"
    finally:
        release.set()
