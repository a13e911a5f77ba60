"""Launch and exit events, by scanning and from the process connector."""

import contextlib
import errno
import logging
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import trio

from dipecs_collector.linux import bpf, proc_connector
from dipecs_collector.processes import launches, proc_source
from dipecs_collector.processes.proc_events import ProcEventsSource
from dipecs_collector.processes.tracker import AppTracker
from dipecs_core.bus import ActionBus
from dipecs_daemon.lifecycle.supervisor import Supervisor
from dipecs_spec.protocols.sources import Unavailable
from tests.support.app_processes import Machine, sizes, watching
from tests.support.feeds import RecordingFeed, until
from tests.support.needs import need, need_programs, need_root


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr("dipecs_collector.linux.task_count.POLL_SECS", 0.1)
    with Machine(tmp_path, monkeypatch) as machine:
        machine.entry("org.x.Viewer", machine.program("viewer"))
        machine.program("paint")
        yield machine


@pytest.fixture(scope="module")
def connector():
    try:
        trio.run(proc_connector.probe)
    except Unavailable as why:
        need(False, f"process events: {why.reason}")
    return ProcEventsSource


@pytest.fixture(params=["scanning", "connector"])
def source(request):
    return request.getfixturevalue("connector") if request.param == "connector" else None


@pytest.fixture
def never_confirmed(monkeypatch):
    monkeypatch.setattr(launches, "SHORT_LIVED_SECS", 3600)


async def test_a_program_is_a_launch_once_it_has_lived_two_seconds(machine, source, caplog):
    caplog.set_level(logging.DEBUG)
    async with watching(source) as watch:
        before = time.monotonic()
        child = machine.start("paint", "6789")
        await until(lambda: watch.launched)
        assert time.monotonic() - before > 1.9
        machine.stop(child)
        await until(lambda: watch.exited)
    assert watch.launched == watch.exited == ["paint"]
    assert watch.feed.events[0].pid == watch.roots[0].id.pid == child.pid
    assert watch.feed.owners == [os.getuid()] * 2
    assert caplog.messages == [f"paint {verb}, pid {child.pid}" for verb in ("launched", "exited")]


async def test_only_an_installed_app_is_a_launch_at_once(machine, source, never_confirmed):
    async with watching(source) as watch:
        brief = machine.start("paint", "60")
        await until(lambda: watch.roots)
        counted = watch.feed.counted
        machine.stop(brief)
        await until(lambda: watch.feed.counted > counted)
        machine.start("viewer", "60")
        await until(lambda: watch.launched)
    assert [root.app for root in watch.roots] == ["paint", "org.x.Viewer"]
    assert (watch.launched, watch.exited) == (["org.x.Viewer"], [])


async def test_what_already_ran_is_no_launch_and_exits_with_its_last_process(machine, source):
    first, second = machine.start("viewer", "60"), machine.start("viewer", "60")
    async with watching(source) as watch:
        machine.stop(first)
        await trio.sleep(0.3)
        assert watch.feed.events == []
        machine.stop(second)
        await until(lambda: watch.exited)
    assert (watch.roots, watch.launched, watch.exited) == ([], [], ["org.x.Viewer"])


async def test_a_timer_finds_an_exec_that_changes_no_pid(machine):
    shell = machine.start("sh", "-c", "read line; exec viewer 60")
    async with watching() as watch:
        await trio.sleep(0.2)
        shell.stdin.write(b"\n")
        shell.stdin.flush()
        await until(lambda: watch.launched == ["org.x.Viewer"], seconds=60)


async def test_between_scans_new_processes_are_found_and_threads_are_not(machine, monkeypatch):
    if not hasattr(os, "pidfd_open"):
        pytest.skip("needs a Python with os.pidfd_open")
    code = "import threading\nthreading.Thread(target=input).start()"
    machine.entry("org.x.Chat", machine.script("chat", code, sys.executable), folder="user")
    async with watching() as watch:
        monkeypatch.setattr(watch.tracker, "rescan", lambda: None)
        await trio.sleep(0.3)
        chat = machine.start("chat")
        await until(lambda: watch.launched == ["org.x.Chat"])
        await trio.sleep(0.5)
        assert [list(launch.members) for launch in watch.tracker._tree.launches] == [[chat.pid]]
        machine.stop(chat)
        await until(lambda: watch.exited == ["org.x.Chat"])


def test_where_pidfds_are_refused_a_running_app_does_not_seem_to_exit(machine, monkeypatch):
    def refuse(pid):
        raise OSError(errno.ENOSYS, "as before Linux 5.3")

    monkeypatch.setattr(os, "pidfd_open", refuse, raising=False)
    viewer = machine.start("viewer", "60")
    with AppTracker(scope=os.getpid()) as tracker:
        tracker.scan_new_pids(range(viewer.pid + 1, viewer.pid + 2))
        assert tracker.has_entry(viewer.pid)


async def test_the_way_of_reading_is_reported_and_why_it_is_not_the_fastest(machine, monkeypatch):
    async with watching() as watch:
        assert f"method: {watch.tracker.reader.method}" in await until(lambda: watch.feed.note)
    monkeypatch.setattr(bpf, "_check_privilege", lambda: None)
    monkeypatch.setattr(bpf, "_KERNEL_BTF", machine.folder / "absent")
    async with watching() as watch:
        note = await until(lambda: watch.feed.note)
    assert "method: /proc (the kernel does not describe its types" in note


async def test_the_end_of_the_scope_is_reported(machine, source, nursery):
    scope, feed = machine.start("paint", "60"), RecordingFeed()
    with AppTracker(scope=scope.pid) as tracker:
        nursery.start_soon(proc_source.ProcSource(tracker).run, feed)
        if source:
            nursery.start_soon(source(tracker).run, RecordingFeed())
            await until(lambda: tracker.event_source)
        assert "scope" not in await until(lambda: feed.note)
        await trio.sleep(0.3)  # past the scan that follows a change of source
        machine.stop(scope)
        await until(lambda: "the scope has exited" in feed.note)
        nursery.cancel_scope.cancel()


def test_a_tracker_without_timers_forgets_what_has_ended(machine, monkeypatch):
    monkeypatch.setattr("dipecs_collector.processes.tracker.PRUNE_SECS", 0)
    with AppTracker(scope=os.getpid()) as tracker:
        first = machine.start("paint", "60")
        assert tracker.find(first.pid).app == "paint"
        machine.stop(first)
        tracker.find(os.getpid())
        assert first.pid not in tracker._tree.nodes
        assert list(tracker._tree.launches) == []


async def test_scanning_stops_while_events_are_delivered(machine):
    async with watching() as watch:
        await until(lambda: "scanning" in (watch.feed.note or ""))
        with watch.tracker.using_source("ebpf"):
            await until(lambda: "scanning" not in watch.feed.note)
            machine.start("viewer", "60")
            await trio.sleep(0.5)
            assert watch.launched == []
        await until(lambda: watch.launched == ["org.x.Viewer"])


async def test_a_process_that_dies_at_once_is_counted_and_never_identified(machine):
    async with watching() as watch:
        with watch.tracker.using_source("ebpf"):
            await until(lambda: watch.feed.active and "scanning" not in watch.feed.note)
            child = machine.start("viewer", "60")
            watch.tracker.executed(child.pid)
            watch.tracker.exited(child.pid)
            machine.stop(child)
            await until(lambda: watch.feed.counted == 1)
    assert watch.roots == []


def test_an_exec_burst_defers_identification_and_calm_restores_it(machine, monkeypatch):
    clock = SimpleNamespace(now=time.monotonic())
    monkeypatch.setattr(
        "dipecs_collector.processes.tracker.time", SimpleNamespace(monotonic=lambda: clock.now)
    )
    with AppTracker(scope=os.getpid()) as tracker:

        def is_known_after_a_tenth_of_a_second():
            pid = machine.start("sleep", "60").pid
            tracker.executed(pid)
            clock.now += 0.1
            tracker.process_due()
            return pid in tracker._tree.nodes

        for pid in range(2**30, 2**30 + 100):
            tracker.executed(pid)
        assert not is_known_after_a_tenth_of_a_second()
        clock.now += 60
        assert is_known_after_a_tenth_of_a_second()


async def test_an_app_that_forks_into_the_background_is_one_launch(machine, connector):
    code = "import os, time\ninput()\nif not os.fork(): time.sleep(60)"
    machine.entry("org.x.Chat", machine.script("chat", code, sys.executable))
    async with watching(connector) as watch:
        parent = machine.start("chat")
        await until(lambda: watch.launched)
        parent.stdin.write(b"\n")
        parent.stdin.flush()
        await until(lambda: parent.poll() == 0)
        await trio.sleep(0.3)
        assert (watch.launched, watch.exited) == (["org.x.Chat"], [])
        machine.stop(parent)
        await until(lambda: watch.exited == ["org.x.Chat"])


async def test_the_connector_stands_by_for_ebpf_and_then_takes_over(machine, connector):
    async with watching(connector) as watch:
        with watch.tracker.using_source("ebpf"):
            await until(lambda: not watch.source_feed.active)
            assert "ebpf" in watch.source_feed.note
        await until(
            lambda: watch.source_feed.active and watch.tracker.event_source == "proc_events"
        )
        machine.start("viewer", "60")
        await until(lambda: watch.launched and watch.source_feed.counted)


async def test_the_connector_listens_only_after_ebpf_has_been_tried(machine, connector, nursery):
    has_tried, feed = trio.Event(), RecordingFeed()
    with AppTracker(scope=os.getpid()) as tracker:
        nursery.start_soon(connector(tracker, has_tried).run, feed)
        await trio.sleep(0.5)
        assert not feed.active
        has_tried.set()
        await until(lambda: feed.active)
        nursery.cancel_scope.cancel()


async def test_an_orphan_whose_parent_was_never_seen_is_in_scope(machine, connector):
    async with watching(connector) as watch:
        machine.start("sh", "-c", "viewer 60 &").wait()
        await until(lambda: watch.launched == ["org.x.Viewer"])
        assert sizes(watch.tracker) == {"org.x.Viewer": 1}


async def test_an_overflow_is_counted_and_made_good(machine, connector, monkeypatch):
    monkeypatch.setattr(proc_connector, "BUFFER_BYTES", 16384)
    async with watching(connector) as watch:
        await until(lambda: watch.feed.active and "scanning" not in watch.feed.note)
        machine.start("sh", "-c", "for n in $(seq 200); do /bin/true; done").wait()
        machine.start("viewer", "60")
        await until(lambda: watch.launched == ["org.x.Viewer"])
        assert watch.source_feed.losses > 200


def in_namespace(options, code, setup="true"):
    need_root()
    need_programs("unshare")
    command = ["unshare", *options, "sh", "-c", f'{setup} && exec "$0" -c "$1"', sys.executable]
    prelude = """import os, trio
from dipecs_collector.linux import proc_connector
from dipecs_collector.processes import proc_events
from dipecs_collector.processes import proc_source
from dipecs_collector.processes import tracker
from tests.support.feeds import RecordingFeed
async def run(source):
    with tracker.AppTracker(scope=os.getpid()) as apps, trio.move_on_after(1):
        await source(apps).run(feed)
feed = RecordingFeed()
"""
    return subprocess.run([*command, prelude + code], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("options", "reason"),
    [(["--pid", "--fork", "--mount-proc"], "is silent"), (["--net"], "cannot be opened")],
)
def test_the_connector_is_unavailable_in_a_container(options, reason):
    result = in_namespace(options, "trio.run(run, proc_events.ProcEventsSource)")
    assert f"Unavailable: the process connector {reason}" in result.stderr


@pytest.mark.parametrize(
    ("options", "setup"),
    [(["--pid", "--fork", "--mount-proc"], ""), (["--net"], ""), ([], "os.setuid(54321)")],
)
def test_pyroute2_is_not_loaded_where_the_connector_is_not_permitted(options, setup):
    code = f"""import atexit, sys
atexit.register(lambda: print("pyroute2" in sys.modules))
{setup}
trio.run(proc_events.ProcEventsSource(None).run, feed)"""
    result = in_namespace(options, code)
    assert "Unavailable: the process connector" in result.stderr
    assert result.stdout == "False\n"


def test_the_proc_of_another_pid_namespace_is_refused():
    """``--scope 1`` would otherwise be the whole machine."""
    result = in_namespace(["--pid", "--fork"], "tracker.AppTracker(scope=1).__enter__()")
    assert "ProcessLookupError: /proc is not that of this PID namespace" in result.stderr


def test_hidepid_is_reported():
    code = """
if not os.fork():
    os.setgroups([]); os.setgid(54321); os.setuid(54321)
    trio.run(run, proc_source.ProcSource)
    print(feed.active, feed.note)
else:
    os.wait()"""
    options = ["--pid", "--fork", "--mount"]
    result = in_namespace(options, code, "mount -t proc -o hidepid=2 proc /proc")
    assert result.stdout.startswith("True"), result.stderr
    assert "hidepid" in result.stdout


@pytest.mark.parametrize("has_events", [False, True])
async def test_repeated_questions_share_a_scan_and_miss_no_new_process(
    machine, monkeypatch, has_events
):
    monkeypatch.setattr("dipecs_collector.processes.tracker.FRESH_SECS", 600)
    monkeypatch.setattr("dipecs_collector.processes.tracker.WAIT_SECS", 30)
    with AppTracker(scope=os.getpid()) as tracker:
        with trio.move_on_after(0):
            await tracker.wait()
        with tracker.using_source("ebpf") if has_events else contextlib.nullcontext():
            assert sizes(tracker) == {}
            monkeypatch.setattr(tracker.reader, "scan", lambda: pytest.fail("it scanned again"))
            paint = machine.start("paint", "60")
            assert sizes(tracker) == {"paint": 1}
            machine.stop(paint)
            assert sizes(tracker) == {}


async def test_a_slower_way_of_scanning_comes_with_its_remedy(machine, monkeypatch):
    def refuse():
        raise bpf.explain(errno.EPERM)

    monkeypatch.setattr(bpf, "_check_privilege", refuse)
    async with watching() as watch:
        note = await until(lambda: watch.feed.note)
    supervisor = Supervisor(ProcEventsSource(watch.tracker), ActionBus())
    supervisor.ready(note, watch.feed.remedy)
    assert supervisor.status().active
    assert "sudo dipecs service install" in supervisor.status().remedy
