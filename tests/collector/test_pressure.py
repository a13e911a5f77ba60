"""Real stalls, made inside cgroups that the tests create."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
import trio

from dipecs_collector import pressure
from dipecs_collector.linux.pollpri import wait_priority
from dipecs_collector.linux.resources import pressure_files, read_resources
from dipecs_collector.pressure import PressureSource
from dipecs_spec.protocols.sources import Unavailable
from tests.support.feeds import RecordingFeed, until
from tests.support.needs import need_root

LIMIT = 24 << 20
CGROUPS = Path("/sys/fs/cgroup")


@pytest.fixture
def shell(tmp_path):
    """A shell that waits for commands, under a memory limit and with pressure files of its own."""
    need_root()
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    name = f"dipecs-test-{os.getpid()}"
    if "memory" in own:
        folders = [Path(f"{CGROUPS}/memory{own['memory']}", name), CGROUPS / "unified" / name]
        limit = folders[0] / "memory.limit_in_bytes"
    else:
        folders = [CGROUPS / name]
        limit = folders[0] / "memory.max"
    with contextlib.ExitStack() as stack:
        try:
            for folder in folders:
                folder.mkdir()
                stack.callback(folder.rmdir)
            limit.write_text(str(LIMIT))
            (folders[-1] / "memory.pressure").read_text()
        except OSError:
            pytest.skip("needs writable cgroups with a memory controller and PSI")
        process = subprocess.Popen(["sh"], stdin=subprocess.PIPE, bufsize=0, cwd=tmp_path)
        stack.enter_context(process)
        stack.callback((tmp_path / "stop").touch)
        for folder in folders:
            (folder / "cgroup.procs").write_text(str(process.pid))
        yield process


def repeat(shell, command):
    shell.stdin.write(f"until [ -e stop ]; do {command}; done\n".encode())


async def watch(nursery, shell):
    feed = RecordingFeed()
    nursery.start_soon(PressureSource(shell.pid).run, feed)
    await until(lambda: feed.active)
    return feed


def test_resources_are_those_of_the_processs_cgroup(shell):
    resources = read_resources(shell.pid)
    assert resources.total_bytes == LIMIT < read_resources().total_bytes
    assert LIMIT / 2 < resources.available_bytes <= LIMIT
    assert pressure_files("io", shell.pid)[0].parent.name.startswith("dipecs-test")


async def test_thrashing_is_reported_as_tight_memory_and_so_is_its_end(
    nursery, shell, tmp_path, monkeypatch
):
    monkeypatch.setattr(pressure, "CALM_SECS", 2.5)
    feed = await watch(nursery, shell)
    with (tmp_path / "big").open("wb") as file:
        file.truncate(4 * LIMIT)
    repeat(shell, "cat big > /dev/null")
    await until(lambda: any(event.resources.memory_is_tight for event in feed.events), 60)
    (tmp_path / "stop").touch()
    assert feed.events[-1].resources.total_bytes == LIMIT
    await until(lambda: feed.events[-1].resources.memory_stall_pct < 5, 60)


async def test_a_long_copy_is_reported_once(nursery, shell, monkeypatch):
    monkeypatch.setattr(pressure, "CALM_SECS", 60)
    # A fast disk or a busy processor keeps the share of waiting low.
    monkeypatch.setattr(pressure, "_RULES", (pressure._Rule("io", 2, quiet_secs=60),))
    feed = await watch(nursery, shell)
    repeat(shell, "dd if=/dev/zero of=copy bs=4k count=200 oflag=direct,dsync 2> /dev/null")
    await until(lambda: feed.events and feed.counted >= 2, 50)
    [event] = feed.events
    assert event.resources.io_stall_pct >= 2


async def test_a_kernel_without_psi_is_named_with_a_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(pressure, "pressure_files", lambda *_: [tmp_path / "absent"])
    with pytest.raises(Unavailable, match="PSI") as caught:
        await PressureSource().run(RecordingFeed())
    assert "psi=1" in caught.value.remedy


async def test_a_wait_ends_at_its_timeout_or_when_cancelled():
    with Path("/proc/self/status").open() as always_readable:  # noqa: ASYNC230
        assert await wait_priority([always_readable.fileno()], 0.01) == {}
        with trio.move_on_after(0.05) as scope:
            await wait_priority([always_readable.fileno()])
    assert scope.cancelled_caught
