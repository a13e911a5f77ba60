"""Find whether the default route goes over Wi-Fi, Ethernet or a modem."""

import errno
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import attrs
import trio

from dipecs_collector.linux.regular_files import read_kernel_file
from dipecs_spec.vocabulary import NetworkType

_RTMGRP_IPV4_ROUTE, _RTMGRP_IPV6_ROUTE = 0x40, 0x400
_ARPHRD_ETHER, _ARPHRD_RAWIP = "1", "519"
_MODEM_NAMES = ("rmnet", "ccmni", "ww")
_DOWN = ("down", "dormant", "lowerlayerdown", "notpresent")
_DUMP_SECS = 20


@attrs.frozen
class Route:
    link: str
    metric: int = 0
    is_ipv6: bool = False
    is_default: bool = True
    is_up: bool = True


async def read_routes() -> list[Route] | None:
    """Return the main routing table, or None if it cannot be read.

    pyroute2 runs in a child process, because importing it takes over 10 MiB for good.
    """
    command = [sys.executable, "-P", str(Path(__file__).with_name("route_dump.py"))]
    with trio.move_on_after(_DUMP_SECS), suppress(OSError, subprocess.CalledProcessError):
        dump = await trio.run_process(command, capture_stdout=True, stderr=subprocess.DEVNULL)
        return [
            Route(os.fsdecode(link), int(metric), *(flag == b"True" for flag in flags))
            for link, metric, *flags in map(bytes.split, dump.stdout.splitlines())
        ]
    return None


class NetworkMonitor:
    """Caches the network type. It reads the routes only if the links that are up leave a doubt."""

    def __init__(self, sys_root: Path) -> None:
        self._links = sys_root / "class/net"
        self._link_states: dict[Path, str] | None = None
        self._type = NetworkType.UNKNOWN
        self._changes: socket.socket | None = None
        with suppress(OSError):  # Android denies apps the routes
            self._changes = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
            self._changes.bind((0, _RTMGRP_IPV4_ROUTE | _RTMGRP_IPV6_ROUTE))

    def close(self) -> None:
        if self._changes:
            self._changes.close()

    async def read(self, *, may_wait: bool = True) -> NetworkType:
        """Unless ``may_wait``, a type that takes the routes to tell is left for the next call."""
        # Link notifications would not do: Wi-Fi drivers send one after every scan.
        states = {link: read_kernel_file(link / "operstate") for link in self._links.glob("*")}
        if self._routes_changed() or states != self._link_states:
            up = [
                link for link, state in states.items() if link.name != "lo" and state not in _DOWN
            ]
            kinds = set(filter(None, map(_kind, up)))
            if len(kinds) == 1:
                self._type = kinds.pop()
            elif states and not up:
                self._type = network_type([], self._links)
            elif may_wait:
                self._type = network_type(await read_routes(), self._links)
            else:
                return self._type
            self._link_states = states
        return self._type

    @property
    def has_read(self) -> bool:
        return self._link_states is not None

    def _routes_changed(self) -> bool:
        """Discard the queued route notifications, and return whether there were any."""
        changed = False
        while self._changes:
            try:
                self._changes.recv(1, socket.MSG_DONTWAIT)
            except BlockingIOError:
                break
            except OSError as error:
                if error.errno != errno.ENOBUFS:  # which means that the queue overflowed
                    break
            changed = True
        return changed


def network_type(routes: Sequence[Route] | None, links: Path) -> NetworkType:
    """Classify the link of the best default route. ``links`` is ``/sys/class/net``."""
    if routes is None:
        return NetworkType.UNKNOWN
    defaults = [
        route for route in routes if route.is_default and route.is_up and route.link != "lo"
    ]
    # Metrics compare only within one family. A VPN has no type, so the next route decides.
    for route in sorted(defaults, key=lambda route: (route.is_ipv6, route.metric, route.link)):
        if kind := _kind(links / route.link):
            return kind
    # Policy routing, as on Android, keeps the default routes in other tables.
    if defaults or any(_kind(links / route.link) for route in routes if not route.is_ipv6):
        return NetworkType.UNKNOWN
    modems = (link for link in links.glob("*") if link.name.startswith(_MODEM_NAMES))
    if any(read_kernel_file(link / "carrier") == "1" for link in modems):
        return NetworkType.UNKNOWN
    return NetworkType.OFFLINE


def _kind(link: Path) -> NetworkType | None:
    properties = read_kernel_file(link / "uevent").split()
    hardware = read_kernel_file(link / "type")
    if "DEVTYPE=wlan" in properties or any(link.glob("phy80211")):
        return NetworkType.WIFI
    if "DEVTYPE=wwan" in properties or hardware == _ARPHRD_RAWIP:
        return NetworkType.CELLULAR
    if link.name.startswith(_MODEM_NAMES):
        return NetworkType.CELLULAR
    # A bridge, a bond or a VLAN has the type of the links under it.
    if lower := sorted(link.glob("lower_*")):
        return next(filter(None, map(_kind, lower)), None)
    if hardware == _ARPHRD_ETHER and any(link.glob("device")):
        return NetworkType.ETHERNET
    return None
