import contextlib
import json
import subprocess
import sys

import psutil
import pytest
import trio

from dipecs_collector.linux.resources import read_resources
from dipecs_collector.system.battery import Battery, read_battery
from dipecs_collector.system.network import NetworkMonitor, Route, network_type
from dipecs_collector.system.source import INTERVAL_SECS, SystemSource
from dipecs_spec.host.memory import Resources
from dipecs_spec.raw import ResourceState, SystemState
from dipecs_spec.vocabulary import NetworkType, RingerMode
from tests.support.feeds import RecordingFeed
from tests.support.needs import need_root

MIB = 1 << 20


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def supplies(*batteries):
    return {
        f"class/power_supply/BAT{number}/{name}": value
        for number, battery in enumerate(batteries)
        for name, value in {"type": "Battery", **battery}.items()
    }


def meminfo(available_mib):
    memory = f"MemTotal: 1024000 kB\nMemFree: 1 kB\nMemAvailable: {available_mib << 10} kB"
    return {"meminfo": f"{memory}\nSwapTotal: 0 kB\nSwapFree: 0 kB"}


def psi(average):
    return f"some avg10={average} avg60=0.00 avg300=0.00 total=1\nfull avg10=0.00 total=0"


@pytest.mark.parametrize(
    ("batteries", "expected"),
    [
        ([], Battery()),
        ([{"type": "Mains", "online": 1}], Battery()),
        ([{"capacity": 5, "scope": "Device", "status": "Charging"}], Battery()),
        ([{"capacity": 0, "present": 0}, {"capacity": 70}], Battery(70)),
        ([{"capacity": 0, "status": "Discharging"}], Battery(0, False)),
        ([{"capacity": 80, "status": "Not charging"}], Battery(80, False)),
        ([{"capacity": 104, "status": "Full"}], Battery(100, True)),
        ([{"capacity": "junk", "energy_now": 1, "energy_full": 0}], Battery()),
        ([{"charge_now": 1, "charge_full_design": 4, "status": "Unknown"}], Battery(25)),
        (
            [
                {"energy_now": 0, "energy_full": 10, "status": "Charging"},
                {"energy_now": 30, "energy_full": 30, "status": "Not charging"},
            ],
            Battery(75, True),
        ),
        (
            [
                {"energy_now": 0, "energy_full": 10, "status": "Discharging"},
                {"charge_now": 9, "charge_full": 9, "voltage_now": 10**7, "status": "Full"},
            ],
            Battery(90, False),
        ),
        ([{"capacity": 20}, {"energy_now": 6, "energy_full": 10}], Battery(40)),
    ],
)
def test_the_machines_batteries_are_read_as_one(tmp_path, batteries, expected):
    lay_out(tmp_path, supplies(*batteries))
    assert read_battery(tmp_path) == expected


def test_a_real_laptops_battery_is_read(tmp_path, data):
    files = json.loads((data / "linux/node_exporter_sys.json").read_text())["files"]
    lay_out(tmp_path, {name: text for name, text in files.items() if "class/power_supply" in name})
    assert read_battery(tmp_path / "sys") == Battery(81, False)


LINKS = {
    "class/net/wlp2s0/uevent": "DEVTYPE=wlan",
    "class/net/wwan0/uevent": "DEVTYPE=wwan",
    "class/net/enp1s0/type": 1,
    "class/net/enp1s0/device/vendor": 1,
    "class/net/unplugged/type": 1,
    "class/net/unplugged/device/vendor": 1,
    "class/net/br0/lower_wlp2s0/uevent": "DEVTYPE=wlan",
    "class/net/tun0/type": 65534,
}


@pytest.mark.parametrize(
    ("routes", "expected"),
    [
        ([Route("wlp2s0", 600), Route("enp1s0", 100)], NetworkType.ETHERNET),
        ([Route("wlp2s0", 600), Route("unplugged", 100, is_up=False)], NetworkType.WIFI),
        ([Route("tun0", 50), Route("wwan0", 700)], NetworkType.CELLULAR),
        ([Route("br0")], NetworkType.WIFI),
        ([Route("tun0", 50)], NetworkType.UNKNOWN),
        ([Route("wlp2s0", is_ipv6=True)], NetworkType.WIFI),
        ([Route("lo", is_ipv6=True)], NetworkType.OFFLINE),
        ([Route("wlp2s0", is_default=False)], NetworkType.UNKNOWN),
        (None, NetworkType.UNKNOWN),
    ],
)
def test_the_network_is_that_of_the_best_default_route(tmp_path, routes, expected):
    lay_out(tmp_path, LINKS)
    assert network_type(routes, tmp_path / "class/net") == expected


CHANGE_ROUTES = """
import pathlib, sys, trio, pyroute2
from dipecs_collector.system import network

read_routes, dumps = network.read_routes, []
network.read_routes = lambda: dumps.append(1) or read_routes()
monitor = network.NetworkMonitor(pathlib.Path(sys.argv[1]))

def show():
    print(trio.run(monitor.read).name, len(dumps))

with pyroute2.IPRoute() as netlink:
    netlink.link("set", index=1, ifname="wlp2s0")  # the namespace's loopback device
    show(), show()
    netlink.link("set", index=1, state="up")
    netlink.route("add", dst="0.0.0.0/0", type="unreachable", priority=1)
    show()
    netlink.route("add", dst="0.0.0.0/0", oif=1, priority=2)
    show(), show()
"""


def test_the_kernels_routes_are_read_again_only_after_a_change(tmp_path):
    need_root()
    lay_out(tmp_path, LINKS)
    command = ["unshare", "--net", sys.executable, "-c", CHANGE_ROUTES, tmp_path]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert output.splitlines() == ["OFFLINE 1", "OFFLINE 1", "OFFLINE 2", "WIFI 3", "WIFI 3"]


@pytest.mark.parametrize(
    ("up", "expected"),
    [
        ([], NetworkType.OFFLINE),
        (["wlp2s0", "tun0"], NetworkType.WIFI),
        (["wlp2s0", "enp1s0"], None),
    ],
)
async def test_the_routes_are_needed_only_where_the_links_leave_a_doubt(tmp_path, up, expected):
    lay_out(tmp_path, LINKS)
    for name in {path.split("/")[2] for path in LINKS}:
        lay_out(tmp_path, {f"class/net/{name}/operstate": "up" if name in up else "down"})
    with contextlib.closing(NetworkMonitor(tmp_path)) as monitor:
        assert await monitor.read(may_wait=False) == (expected or NetworkType.UNKNOWN)
        assert monitor.has_read == bool(expected)


@pytest.fixture
def fake_meminfo(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))


@pytest.mark.usefixtures("fake_meminfo")
def test_the_tightest_ancestor_limits_memory_and_page_cache_counts_as_room(tmp_path):
    cgroups = {
        "self/mountinfo": f"1 1 0:1 / {tmp_path}/cg rw - cgroup2 cgroup2 rw",
        "7/cgroup": "0::/slice/app",
        "cg/slice/memory.max": 200 * MIB,
        "cg/slice/memory.current": 190 * MIB,
        "cg/slice/memory.stat": f"active_file {10 * MIB}\ninactive_file {20 * MIB}",
        "cg/slice/app/memory.max": "max",
        "cg/slice/app/memory.pressure": psi(7.5),
        "pressure/memory": psi(1.0),
        "pressure/io": psi(2.0),
    }
    lay_out(tmp_path, meminfo(500) | cgroups)
    assert read_resources(7, proc_root=tmp_path) == Resources(200 * MIB, 40 * MIB, 0, 0, 7.5, 2.0)
    machine = Resources(1000 * MIB, 500 * MIB, 0, 0, 1.0, 2.0)
    assert read_resources(proc_root=tmp_path) == read_resources(8, proc_root=tmp_path) == machine


@pytest.mark.usefixtures("fake_meminfo")
def test_memory_that_cannot_be_read_is_unknown(tmp_path):
    assert read_resources(proc_root=tmp_path) is None


def test_memory_is_the_same_without_psutil(monkeypatch):
    with_psutil = read_resources()
    monkeypatch.setitem(sys.modules, "psutil", None)
    monkeypatch.setattr(sys, "platform", "android")
    without = read_resources()
    assert without.total_bytes == with_psutil.total_bytes
    assert 0 < without.available_bytes <= without.total_bytes


@pytest.mark.usefixtures("fake_meminfo")
async def test_only_the_first_reading_and_meaningful_changes_are_emitted(
    tmp_path, nursery, mock_clock
):
    feed, reading = RecordingFeed(), trio.lowlevel.ParkingLot()
    feed.ready = lambda note: reading.unpark()

    async def emitted_after(percent, available_mib, status="Discharging"):
        lay_out(tmp_path, supplies({"capacity": percent, "status": status}))
        lay_out(tmp_path, meminfo(available_mib))
        feed.events.clear()
        mock_clock.jump(INTERVAL_SECS)
        await reading.park()
        return [type(event) for event in feed.events]

    nursery.start_soon(SystemSource(proc_root=tmp_path, sys_root=tmp_path).run, feed)
    assert await emitted_after(26, 500) == [SystemState, ResourceState]
    assert feed.events[0].ringer_mode is RingerMode.UNKNOWN
    assert feed.events[0].headphone_connected is None
    assert await emitted_after(26, 500) == []
    assert await emitted_after(23, 450) == []
    assert await emitted_after(21, 450) == [SystemState]
    assert await emitted_after(19, 450) == [SystemState]
    assert await emitted_after(19, 450, "Charging") == [SystemState]
    assert await emitted_after(19, 110, "Charging") == [ResourceState]
    assert await emitted_after(19, 90, "Charging") == [ResourceState]
