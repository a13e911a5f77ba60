"""The eBPF source against the real kernel."""

import functools
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import pytest
import trio

from dipecs_collector._native import lib
from dipecs_collector.linux import bpf
from dipecs_collector.proc_reader import ProcReader, ScanMethod
from dipecs_collector.processes import binder
from dipecs_collector.processes.binder import BinderProbe
from dipecs_collector.processes.ebpf import EbpfSource
from dipecs_collector.processes.tracker import AppTracker
from dipecs_spec.protocols.sources import Unavailable
from tests.support.feeds import RecordingFeed, until
from tests.support.needs import need_root
from tests.support.puppets import need_bpf, puppet


class FakeTracker:
    """A tracker that only notes what it is told. To it, ``echo`` is an app."""

    def __init__(self):
        self.entries = []
        self.event_source = None
        self.rescans = 0

    @contextmanager
    def using_source(self, name):
        self.event_source = name
        try:
            yield
        finally:
            self.event_source = None

    @contextmanager
    def using_filter(self, kernel):
        self.kernel = kernel
        kernel.limit_to_scope()
        kernel.in_scope.add(os.getpid())
        kernel.set_names(["echo", "my-tool-1.0.jar"], ["sh"])
        yield

    def identify(self, pid, age_secs):
        self.entries.append((f"{age_secs:g} s old" if age_secs else "exec", pid))

    def exited(self, pid):
        self.entries.append(("exit", pid))

    def rescan(self):
        self.rescans += 1

    def of(self, pid):
        return [what for what, whose in self.entries if whose == pid]


@asynccontextmanager
async def running(source):
    need_bpf()
    feed = RecordingFeed()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(source.run, feed)
        await until(lambda: feed.active, 120)
        yield feed
        nursery.cancel_scope.cancel()


def run(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        return child.pid


def run_followed(tracker_log):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        tracker_log.kernel.followed.add(child.pid)
        return child.pid


async def caught_up(tracker_log):
    marker = run_followed(tracker_log)
    await until(lambda: "exit" in tracker_log.of(marker))


async def test_short_commands_are_counted_and_not_reported():
    tracker_log = FakeTracker()
    async with running(EbpfSource(tracker_log)) as feed:
        assert tracker_log.event_source == "ebpf"
        pids = [run("true") for _ in range(200)]
        assert tracker_log.kernel.take_short_lived() == 200
        await caught_up(tracker_log)
        await until(lambda: feed.counted == len(tracker_log.entries))
    assert not any(map(tracker_log.of, pids))
    assert (feed.losses, tracker_log.rescans, tracker_log.event_source) == (0, 0, None)


async def test_an_app_is_reported_at_once_by_any_of_its_names(tmp_path):
    tracker_log = FakeTracker()
    (tmp_path / "link").symlink_to(shutil.which("echo"))
    (tmp_path / "echo-2.0").symlink_to(shutil.which("true"))
    async with running(EbpfSource(tracker_log)):
        apps = [
            run("echo"),
            run(tmp_path / "link"),
            run(tmp_path / "echo-2.0"),
            run("sh", "-c", ":", "x" * 1000, "/opt/my-tool-1.1.jar"),
        ]
        others = [run("true", "echo"), run("sh", "-c", ":", "/echo/x")]
        await caught_up(tracker_log)
    assert ["exec" in tracker_log.of(pid) for pid in apps + others] == [True] * 4 + [False] * 2


async def test_an_app_in_a_loop_is_reported_again_only_after_a_pause():
    tracker_log = FakeTracker()
    async with running(EbpfSource(tracker_log)):
        pids = [run("echo") for _ in range(100)]
        await trio.sleep(2.1)
        last = run("echo")
        await caught_up(tracker_log)
    assert all("exec" in tracker_log.of(pid) for pid in (pids[0], last))
    assert not any("exec" in tracker_log.of(pid) for pid in pids[20:])


async def test_what_lasts_is_reported_and_an_apps_helper_sooner():
    tracker_log = FakeTracker()
    start = functools.partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    async with running(EbpfSource(tracker_log)):
        script = "exec 3<&0; (read line <&3) & echo $!"
        with (
            start(["sh", "-c", script]) as command,
            start(["sh", "-c", script, "echo"]) as app,
        ):
            orphan, helper = (int(each.stdout.readline()) for each in (command, app))
            assert await until(lambda: tracker_log.of(helper)) == ["0.1 s old"]
            assert await until(lambda: tracker_log.of(orphan)) == ["2 s old"]


async def test_an_app_outside_the_scope_is_not_reported():
    tracker_log = FakeTracker()
    with puppet() as outsider:
        async with running(EbpfSource(tracker_log)):
            outsider.do("os.waitpid(os.posix_spawnp('echo', ['echo', '-n'], {}), 0)")
            await caught_up(tracker_log)
    assert [what for what, _ in tracker_log.entries] == ["exit"]


async def test_a_process_exits_with_its_last_thread_only():
    tracker_log = FakeTracker()
    with puppet() as child:
        async with running(EbpfSource(tracker_log)):
            tracker_log.kernel.in_scope.add(child.pid)
            tracker_log.kernel.followed.add(child.pid)
            child.do("thread = threading.Thread(); thread.start(); thread.join()")
            child.tell("threading.Thread(target=os.execvp, args=('cat', ['cat'])).start()")
            await until(lambda: "exec" in tracker_log.of(child.pid))
            await caught_up(tracker_log)
            assert tracker_log.of(child.pid) == ["exec"]
            child.kill()
            await until(lambda: tracker_log.of(child.pid) == ["exec", "exit"])


async def test_an_overflow_is_counted_and_followed_by_a_rescan():
    tracker_log = FakeTracker()
    source = EbpfSource(tracker_log)
    async with running(source) as feed:
        consumer = source.ring.mapped.consumer
        position = consumer[0]
        consumer[0] = (position - lib.DP_RING_BYTES) % 2**64  # to the kernel, the ring is now full
        missed = run_followed(tracker_log)
        consumer[0] = position
        await caught_up(tracker_log)
        await until(lambda: tracker_log.rescans)
    assert feed.losses >= 1
    assert tracker_log.of(missed) == []


async def test_a_source_can_be_run_again_and_leaves_nothing_open():
    tracker_log = FakeTracker()
    source = EbpfSource(tracker_log)
    before = len(list(Path("/proc/self/fd").iterdir()))
    for _ in range(2):
        async with running(source):
            await caught_up(tracker_log)
    assert len(list(Path("/proc/self/fd").iterdir())) <= before
    assert "bpf-map" not in Path("/proc/self/maps").read_text()


async def test_the_tracker_learns_of_an_exec_that_keeps_the_pid():
    with puppet() as child, AppTracker(scope=os.getpid()) as tracker:
        async with running(EbpfSource(tracker)):
            assert tracker.event_source == "ebpf"
            child.tell("os.execvp('sleep', ['sleep', '600'])")
            await until(lambda: (found := tracker.find(child.pid)) and found.app == "sleep")
            child.kill()
            await until(lambda: tracker.find(child.pid) is None)


def test_in_a_pid_namespace_pids_are_translated_and_outsiders_left_out():
    need_bpf()
    need_root()
    code = """
import subprocess, trio
from dipecs_collector.linux.process_filter import MAPS, ProcessFilter
from dipecs_collector.linux.ring import Ring
async def main():
    ring, records = Ring(), []
    async with ring.written_by("processes", MAPS) as descriptors:
        ProcessFilter(descriptors).set_names(["true"], [])
        print(flush=True)
        input()
        child = subprocess.Popen(["true"])
        child.wait()
        while child.pid not in records:
            records += (await ring.receive("processes")).pids()
        print(records == [child.pid] and child.pid < 10)
trio.run(main)
"""
    command = ["unshare", "--pid", "--kill-child", "--mount-proc", sys.executable, "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as inside:
        try:
            inside.stdout.readline()
            run("true")
            assert inside.communicate(b"\n", timeout=120)[0] == b"True\n"
        finally:
            inside.kill()


def test_a_plain_user_learns_which_privilege_is_missing():
    code = """
import os, trio
from dipecs_collector.processes.ebpf import EbpfSource
from dipecs_spec.protocols.sources import Unavailable
async def main():
    await trio.to_thread.run_sync(int)
    if os.geteuid() == 0:
        os.setuid(4321)
    try:
        await EbpfSource(None).run(None)
    except Unavailable as why:
        print(why.lasting, why.reason, why.remedy)
trio.run(main)
"""
    said = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert said.startswith("True eBPF needs CAP_BPF and CAP_PERFMON")
    assert "sudo dipecs service install" in said


def test_without_libbpf_the_reader_falls_back_and_names_the_package(tmp_path):
    need_bpf()
    (tmp_path / "libbpf.so.1").write_text("The loader stops at a file that is no library.")
    code = "from dipecs_collector.proc_reader import *; print(ProcReader().stepped_down.remedy)"
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    assert b"libbpf1" in subprocess.check_output([sys.executable, "-c", code], env=environment)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("_KERNEL_BTF", Path("/nonexistent"), "BTF"),
        ("__file__", "/nonexistent/linux/bpf.py", "built without"),
        ("_read_object", lambda program: b"\x7fELF and no more", "did not take"),
    ],
)
async def test_what_is_missing_is_named_and_scanning_goes_on(
    monkeypatch, capfd, name, value, reason
):
    need_bpf()
    monkeypatch.setattr(bpf, name, value)
    with pytest.raises(Unavailable, match=reason) as caught:
        await EbpfSource(FakeTracker()).run(RecordingFeed())
    assert caught.value.remedy
    with ProcReader() as reader:
        assert reader.method is ScanMethod.PROC
        assert os.getpid() in {change.pid for change in reader.scan()}
    assert capfd.readouterr().err == ""


async def test_without_a_binder_driver_the_probe_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(binder, "_MODULES", tmp_path)
    source = EbpfSource(FakeTracker())
    with pytest.raises(Unavailable, match="no Binder driver"):
        await BinderProbe(source.ring, None).run(RecordingFeed())
