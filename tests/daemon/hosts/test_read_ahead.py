"""A real daemon reads ahead of real launches, and only where the policy lets it."""

import os
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from dipecs_daemon.control import messages
from dipecs_spec import DenialReason, Outcome, Trigger
from tests.support.daemon import scoped_daemon, wait_for
from tests.support.needs import need_programs
from tests.support.pagecache import cold_file, evict, resident_fraction
from tests.support.plain_user import public_folder
from tools.benchmarks.cgroups import memory_group

MIB = 1 << 20
SIZE = 16 * MIB
NO_GUESSES = "warming.predict = false\n"

# Waits for argv[2] ms, reads argv[3] bytes of argv[1] at about 100 MB/s, and stays for argv[4] ms.
_VIEWER = """
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    static char buffer[1 << 17];
    usleep(1000 * atol(argv[2]));
    int fd = open(argv[1], O_RDONLY);
    for (long left = atol(argv[3]); left > 0; left -= sizeof buffer)
        read(fd, buffer, sizeof buffer), usleep(1000);
    usleep(1000 * atol(argv[4]));
}
"""


@pytest.fixture
def world(request):
    """A daemon that is not started, and has learned that ``viewer`` reads the evicted ``data``."""
    need_programs("cc")
    size = getattr(request, "param", SIZE)
    with public_folder() as folder, scoped_daemon(folder) as daemon:
        viewer, data = folder / "viewer", cold_file(folder / "data", size)
        subprocess.run(["cc", "-w", "-xc", "-", "-o", viewer], input=_VIEWER.encode(), check=True)
        assert daemon.cli("learn", "viewer", "--", viewer, data, 0, size, 500).returncode == 0
        evict(data)

        def start(wait_ms=60_000, length=0, stay_ms=60_000):
            return daemon.scope.start(viewer, data, wait_ms, length, stay_ms)

        def records():
            return [each for each in daemon.records() if each.trigger is Trigger.LAUNCH]

        yield SimpleNamespace(daemon=daemon, data=data, start=start, records=records, size=size)


def stored_bytes(pid):
    return int(Path(f"/proc/{pid}/io").read_text().split()[9])


def copied_bytes(pid):
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])


@pytest.mark.parametrize("mode", ["auto", "ask"])
def test_an_unforeseen_launch_is_read_ahead_explained_and_counted(world, mode):
    daemon = world.daemon.start(config=f'{NO_GUESSES}policy.mode = "{mode}"')
    world.start()
    [record] = wait_for(world.records)
    assert resident_fraction(world.data) > 0.99
    assert record.results[0].outcome is Outcome.DONE
    totals = daemon.status().read_ahead
    assert (totals.launches, totals.read_bytes) == (1, pytest.approx(SIZE, abs=MIB))
    assert "files ahead of the app" in daemon.cli("why", "viewer").stdout


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("", DenialReason.PAUSED),
        ('policy.mode = "observe"', DenialReason.OBSERVE_ONLY),
        ('policy.ignored_apps = ["viewer"]', DenialReason.TARGET_IGNORED),
        ('policy.blocked_actions = ["PreWarmProcess"]', DenialReason.ACTION_TYPE_BLOCKED),
        ("warming.read_ahead = false", None),
    ],
)
def test_what_restrains_dipecs_holds(world, setting, reason):
    daemon = world.daemon.start(config=NO_GUESSES + setting)
    if reason is DenialReason.PAUSED:
        daemon.call(messages.Pause())
    world.start()
    if reason:
        [record] = wait_for(world.records)
        assert record.verdicts[0].reason is reason
    else:
        wait_for(lambda: "viewer" in daemon.status().running)
        time.sleep(2)
        assert not world.records()
    assert resident_fraction(world.data) == 0


def test_battery_and_pressure_do_not_stop_it(world):
    daemon = world.daemon.start(config=f"{NO_GUESSES}policy.warm_on_battery = false")
    now = time.time_ns() // 10**6
    memory = {"total_bytes": 8 << 30, "available_bytes": 200 * MIB}
    stalls = {"memory_stall_pct": 50, "io_stall_pct": 90}
    swap = {"swap_total_bytes": 0, "swap_free_bytes": 0}
    battery = {"battery_pct": 9, "is_charging": False, "network": "Wifi", "ringer_mode": "Normal"}
    phone = {"location_type": "Unknown", "headphone_connected": False, "bluetooth_connected": False}
    daemon.send(
        {"SystemState": {"timestamp_ms": now, **battery, **phone}},
        {"ResourceState": {"timestamp_ms": now, "resources": memory | stalls | swap}},
    )
    wait_for(lambda: daemon.status().sources["events"].events == 2)
    world.start()
    wait_for(world.records)
    assert resident_fraction(world.data) > 0.99


def test_a_hundred_starts_a_second_cause_one_load(world):
    world.daemon.start(config=NO_GUESSES)
    for _ in range(200):
        world.start(wait_ms=0, stay_ms=300)
        time.sleep(0.01)
    wait_for(world.records)
    time.sleep(1)
    assert len(world.records()) < 5  # a busy machine can pause a burst
    totals = world.daemon.status().read_ahead
    assert (totals.launches, totals.read_bytes) == (1, pytest.approx(SIZE, abs=MIB))


@pytest.mark.parametrize("world", [256 * MIB], indirect=True)
def test_in_too_little_memory_the_disk_works_no_more_than_without_dipecs(world):
    def read_by_a_launch():
        evict(world.data)
        pid = world.start(wait_ms=500, length=world.size)
        wait_for(lambda: copied_bytes(pid) >= world.size, 120)
        stored = stored_bytes(pid)
        os.kill(pid, signal.SIGKILL)
        return stored

    with memory_group(128) as group:
        (group.path / "cgroup.procs").write_text(str(world.daemon.scope.pid))
        alone = read_by_a_launch()
        daemon = world.daemon.start(config=NO_GUESSES)
        (group.path / "cgroup.procs").write_text(str(daemon.process.pid))
        own = read_by_a_launch()
        wait_for(world.records)
        ahead = daemon.status().read_ahead.read_bytes
        daemon.stop()
    assert own < alone / 2
    assert own + ahead < 1.1 * alone
