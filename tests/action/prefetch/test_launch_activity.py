import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import trio

from dipecs_action.prefetch import launch_activity
from dipecs_action.prefetch.launch_activity import QUIET_SECS, LaunchActivity
from dipecs_spec.host.processes import AppProcess
from tests.support.memory_world import identify
from tests.support.pagecache import cold_file

_READER = """
import os, sys
fd = os.open(sys.argv[1], os.O_RDONLY)
os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
for line in sys.stdin:
    os.pread(fd, 512 << 10, int(line) << 20)
    print(flush=True)
"""


@pytest.fixture
def app(tmp_path):
    """A real process, which reads from the disk when it is told to."""
    command = [sys.executable, "-c", _READER, cold_file(tmp_path / "data", 8 << 20)]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:

        def read(megabyte):
            print(megabyte, file=process.stdin, flush=True)
            process.stdout.readline()

        known = identify(process.pid)
        processes = [AppProcess(id=known, app="app", uid=os.geteuid(), executable=None)]
        resolver = SimpleNamespace(uid=os.geteuid(), running=lambda: {"app": processes})
        yield SimpleNamespace(read=read, root=processes[0], launch=LaunchActivity(resolver))


async def test_a_launch_is_over_once_it_has_stopped_reading(app, autojump_clock, nursery):
    async def start_up():
        for step in range(1, 5):
            await trio.sleep_until((step - 0.5) * QUIET_SECS)
            app.read(step)

    nursery.start_soon(start_up)
    app.launch.began(app.root)
    app.read(0)
    await app.launch.wait_until_over()
    assert trio.current_time() == 5 * QUIET_SECS


async def test_a_launch_that_reads_nothing_is_not_waited_for(app, autojump_clock, monkeypatch):
    monkeypatch.setattr(launch_activity, "COLD_BYTES", 64 << 20)  # the interpreter may be cold
    app.launch.began(app.root)
    app.read(0)
    await app.launch.wait_until_over()
    assert trio.current_time() == 0


async def test_an_old_launch_is_not_waited_for(app, autojump_clock, monkeypatch):
    monkeypatch.setattr(launch_activity, "MAX_LAUNCH_SECS", 0)
    app.launch.began(app.root)
    app.read(0)
    await app.launch.wait_until_over()
    assert trio.current_time() == 0
