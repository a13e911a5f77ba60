"""Real Binder calls, and the BPF programs under a second kernel's verifier."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
import trio

from dipecs_collector.linux.ring import Ring
from dipecs_collector.processes.binder import EVENTS_PER_SEC, BinderProbe
from dipecs_collector.processes.ebpf import EbpfSource
from dipecs_spec.host.processes import AppProcess, ProcessId
from tests.collector import test_proc_reader
from tests.collector.processes import test_ebpf
from tests.collector.processes.test_ebpf import FakeTracker, caught_up, running
from tests.support import binder_peers
from tests.support.feeds import until

pytestmark = pytest.mark.guest

reader, child = test_proc_reader.reader, test_proc_reader.child
test_every_process = test_proc_reader.test_the_first_scan_has_every_process
test_fields = test_proc_reader.test_a_process_with_threads_is_read_as_python_reads_it
test_a_life = test_proc_reader.test_a_life_is_followed_from_start_to_exit
test_namespace = test_proc_reader.test_in_a_pid_namespace_the_iterator_gives_that_namespaces_pids
test_last_thread = test_ebpf.test_a_process_exits_with_its_last_thread_only
test_counts = test_ebpf.test_short_commands_are_counted_and_not_reported
test_names = test_ebpf.test_an_app_is_reported_at_once_by_any_of_its_names
test_timers = test_ebpf.test_what_lasts_is_reported_and_an_apps_helper_sooner
test_overflow = test_ebpf.test_an_overflow_is_counted_and_followed_by_a_rescan


class Apps(dict):
    def find(self, pid):
        app = self.get(pid)
        return app and AppProcess(id=ProcessId(pid, 0), app=app, uid=0, executable=None)


@contextmanager
def peers(one_way_calls):
    """Yields the server's pid, the client's, and a function that blocks while the calls go."""
    command = [sys.executable, "-IS", binder_peers.__file__, str(one_way_calls)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def call():
            assert process.communicate(b"\n", timeout=120)[0] == b"done\n"

        try:
            yield *map(int, process.stdout.readline().split()), call
        finally:
            process.kill()  # the client ends when its input does


async def test_calls_are_reported_by_their_headers_and_replies_are_not():
    with peers(1) as (server, client, call):
        async with running(BinderProbe(Ring(), Apps({server: "maps", client: "chat"}))) as feed:
            call()
            await until(lambda: len(feed.events) >= 3)
    assert [
        (e.target_service, e.target_method, e.code, e.is_oneway, e.payload_size)
        for e in feed.events
    ] == [
        ("servicemanager", "unknown", 3, False, len(b"private text")),
        ("maps", "pingBinder", 0x5F504E47, True, 0),
        ("maps", "unknown", 7, True, 40),
    ]
    callers = {(e.source_pid, e.source_uid, e.source_package, e.target_pid) for e in feed.events}
    assert callers == {(client, 0, "chat", server)}
    assert (feed.owners, feed.losses) == ([0, 0, 0], 0)


async def test_calls_from_outside_the_scope_are_only_counted():
    with peers(5) as (server, _, call):
        async with running(BinderProbe(Ring(), Apps({server: "maps"}), is_scoped=True)) as feed:
            call()
            await until(lambda: feed.counted == 7)
    assert feed.events == []


async def test_a_flood_of_calls_is_bounded_and_costs_no_process_event():
    tracker_log = FakeTracker()
    source = EbpfSource(tracker_log)
    with peers(8000) as (_, client, call):
        async with running(source) as process_feed:
            tracker_log.kernel.followed.add(client)
            async with running(BinderProbe(source.ring, Apps())) as feed:
                start = trio.current_time()
                call()
                await until(lambda: len(feed.events) + feed.losses == 8002)
                seconds = trio.current_time() - start
                assert source.ring.mapped.losses.calls > 4000
            await caught_up(tracker_log)  # the ring outlives the probe
    assert EVENTS_PER_SEC <= len(feed.events) <= EVENTS_PER_SEC * (1 + seconds)
    assert feed.events[-1].target_service == "unknown"
    assert (tracker_log.of(client), process_feed.losses) == (["exit"], 0)
