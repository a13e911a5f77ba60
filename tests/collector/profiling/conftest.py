import os
import subprocess

import pytest
import trio

from dipecs_collector.processes.proc_source import ProcSource
from dipecs_collector.processes.tracker import AppTracker
from dipecs_collector.profiling.profiler import LaunchProfiler
from tests.support.app_processes import start_profiler
from tests.support.feeds import RecordingFeed, until
from tests.support.needs import need_programs
from tests.support.reader import READER


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    need_programs("cc")
    program = tmp_path_factory.mktemp("bin") / "reader"
    subprocess.run(["cc", "-xc", "-", "-o", program], input=READER, text=True, check=True)
    return program


@pytest.fixture
def learned():
    """The profiles that ``watched`` is told of, by app."""
    return {}


@pytest.fixture
async def watched(nursery, learned):
    """A profiler on this process's descendants, and what it has reported."""
    with AppTracker(scope=os.getpid()) as tracker:
        profiler, feed = (
            LaunchProfiler(tracker, learned=lambda root: learned.get(root.app)),
            RecordingFeed(),
        )
        seen = start_profiler(nursery, profiler)
        nursery.start_soon(ProcSource(tracker).run, feed)
        await until(lambda: feed.active and tracker._watchers)
        await until(lambda: profiler._means.tracer or os.geteuid())

        async def start(*words):
            process = await trio.lowlevel.open_process(list(map(str, words)))
            tracker.executed(process.pid)
            return process

        yield tracker, profiler, seen, start
        nursery.cancel_scope.cancel()
