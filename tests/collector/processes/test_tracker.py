"""Who owns what, among real processes."""

import os
import subprocess
import sys

import pytest

from dipecs_collector.processes.ownership import read_ancestry
from dipecs_collector.processes.tracker import AppTracker
from tests.support.app_processes import Machine, launch_log, sizes
from tests.support.feeds import until


@pytest.fixture
def machine(tmp_path, monkeypatch):
    with Machine(tmp_path, monkeypatch) as machine:
        yield machine


@pytest.fixture
def tracker(machine):
    machine.entry("org.x.Viewer", machine.program("viewer"))
    machine.program("paint")
    with AppTracker(scope=os.getpid()) as tracker:
        yield tracker


async def becomes(tracker, expected):
    await until(lambda: sizes(tracker) == expected)


async def test_eight_helpers_are_one_launch(machine, tracker):
    code = """import os
for number in range(8):
    if not os.fork():
        os.execlp("sleep", "sleep", "60") if number % 2 else input()
input()"""
    roots = launch_log(tracker)
    editor = machine.start(machine.script("editor", code, sys.executable), "secret")
    await becomes(tracker, {"editor": 9})
    assert {root.id.pid for root in roots()} == {editor.pid}


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "paint 60; echo secret"],
        ["timeout", "--foreground", "60", "env", "A=b", "nice", "paint", "60"],
    ],
)
async def test_shells_and_wrappers_own_nothing(machine, tracker, command):
    starter = machine.start(*command)
    await becomes(tracker, {"paint": 1})
    assert tracker.find(starter.pid) is None


async def test_a_helper_started_through_a_shell_is_still_a_helper(machine, tracker):
    machine.start(machine.script("editor", "sh -c 'paint 60; true'; true"))
    await becomes(tracker, {"editor": 3})


async def test_an_apps_interactive_shell_starts_launches(machine, tracker):
    editor = machine.start(machine.script("editor", "sh; true"))
    editor.stdin.write(b"paint 60; true\n")
    editor.stdin.flush()
    await becomes(tracker, {"editor": 1, "paint": 1})


async def test_a_terminal_is_an_app_that_owns_nothing(machine, tracker):
    machine.start(machine.program("xterm", "timeout"), "--foreground", "60", "paint", "60")
    await becomes(tracker, {"xterm": 1, "paint": 1})


async def test_an_installed_app_is_never_anothers_helper(machine, tracker):
    machine.start(machine.script("files", "viewer 60; true"))
    await becomes(tracker, {"files": 1, "org.x.Viewer": 1})


async def test_a_scan_alone_finds_an_exec(machine, tracker):
    child = machine.start(machine.script("first", "read line; exec paint 60"))
    await becomes(tracker, {"first": 1})
    child.stdin.write(b"\n")
    child.stdin.flush()
    await becomes(tracker, {"paint": 1})


async def test_an_entrys_wrapper_keeps_its_id_through_exec(machine):
    real = machine.program("lib/runtime")
    wrapper = machine.script("notes", f"read line; real={real}; exec $real 60")
    machine.entry("org.x.Notes", wrapper)
    with AppTracker(scope=os.getpid()) as tracker:
        child = machine.start(wrapper)
        await becomes(tracker, {"org.x.Notes": 1})
        child.stdin.write(b"\n")
        child.stdin.flush()
        await until(lambda: tracker.find(child.pid).executable == str(real))
        assert tracker.find(child.pid).app == "org.x.Notes"


async def test_an_upgrade_keeps_the_id_and_the_path(machine, tracker):
    path = machine.folder / "bin/viewer"
    child = machine.start(path, "60")
    path.unlink()
    process = await until(lambda: tracker.find(child.pid))
    assert (process.app, process.executable) == ("org.x.Viewer", str(path))


async def test_a_pid_is_found_before_any_event_or_scan_reports_it(machine, tracker):
    with tracker.using_source("ebpf"):
        script = machine.script("editor", "exec 3<&0; (read line <&3) & echo $!; wait")
        helper = int(machine.start(script, stdout=subprocess.PIPE).stdout.readline())
        assert (await until(lambda: tracker.find(helper))).app == "editor"


@pytest.mark.parametrize("pid", [os.getpid(), os.getppid(), 1, 2, 0, -1, 2**40], ids=range(7))
def test_nothing_outside_the_scope_is_found(tracker, pid):
    assert tracker.find(pid) is None


def test_without_a_scope_the_tracker_leaves_out_itself_and_init(machine):
    with AppTracker() as tracker:
        assert tracker.find(os.getpid()) is None
        assert tracker.find(1) is None


async def test_a_script_that_is_the_scope_owns_nothing_through_its_subshells(machine):
    machine.program("paint")
    scope = machine.start(machine.script("driver", "(paint 60; true) & wait"))
    with AppTracker(scope=scope.pid) as tracker:
        await becomes(tracker, {"paint": 1})


async def test_an_orphan_stays_in_scope_and_in_its_app(machine, tracker):
    editor = machine.start(machine.script("editor", "paint 60 & read line"))
    await becomes(tracker, {"editor": 2})
    editor.stdin.write(b"\n")
    editor.stdin.flush()
    await becomes(tracker, {"editor": 1})


async def test_a_dying_process_is_not_launched_again(machine, tracker):
    code = "ballast = b'x' * (400 << 20); input()"
    big = machine.start(machine.script("big", code, sys.executable))
    await becomes(tracker, {"big": 1})
    await until(lambda: tracker.reader.read(big.pid).rss_kb > 400 << 10)
    roots = launch_log(tracker)
    big.kill()
    while not read_ancestry(f"/proc/{big.pid}").is_exiting:
        pass
    tracker.exited(big.pid)
    assert (sizes(tracker), roots()) == ({}, [])


async def test_what_the_daemon_itself_starts_is_no_app(machine, tracker):
    tracker.spare_children()
    plugin = machine.start(machine.program("plugin"), "60")
    assert (tracker.find(plugin.pid), sizes(tracker)) == (None, {})


async def test_ended_processes_leave_nothing_behind(machine, tracker):
    children = [machine.start("paint", "60") for _ in range(20)]
    await becomes(tracker, {"paint": 20})
    for child in children:
        machine.stop(child)
    assert sizes(tracker) == {}
    tracker.process_due()
    assert list(tracker._tree.launches) == []
    assert not tracker._tree.launches._by_key
    assert tracker._tree.nodes.keys().isdisjoint(child.pid for child in children)


def test_a_scope_that_is_not_running_is_refused():
    with pytest.raises(ProcessLookupError, match="4194305"), AppTracker(scope=4194305):
        pass
