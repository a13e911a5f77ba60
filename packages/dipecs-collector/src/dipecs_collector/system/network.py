"""The kind of link that the default route uses.

This reads /proc/net and sysfs. pyroute2 could ask netlink, but importing it would take 11 MiB
of the daemon's 48.
"""

from collections.abc import Iterator
from pathlib import Path

from dipecs_spec.vocabulary import NetworkType

_RTF_UP, _RTF_REJECT = 0x1, 0x200
_ARPHRD_ETHER, _ARPHRD_RAWIP = "1", "519"
_MODEM_NAMES = ("rmnet", "ccmni", "ww")


def read_network(proc_root: Path = Path("/proc"), sys_root: Path = Path("/sys")) -> NetworkType:
    ipv4, ipv6 = _text(proc_root / "net/route"), _text(proc_root / "net/ipv6_route")
    if not ipv4:
        return NetworkType.UNKNOWN
    links = sys_root / "class/net"
    routed = [links / name for _, name in sorted(_default_routes(ipv4, ipv6))]
    routed = [link for link in routed if _text(link / "operstate") not in ("down", "dormant")]
    # A VPN's tunnel has no kind of its own; the route behind it carries its packets.
    for link in routed:
        if kind := _kind(link):
            return kind
    # Policy routing, as on Android, keeps default routes in tables that /proc/net/route omits.
    connected = {row.split()[0] for row in ipv4.splitlines()[1:]}
    if routed or any(_kind(links / name) for name in connected):
        return NetworkType.UNKNOWN
    modems = (link for link in links.glob("*") if link.name.startswith(_MODEM_NAMES))
    if any(_text(link / "carrier") == "1" for link in modems):
        return NetworkType.UNKNOWN
    return NetworkType.OFFLINE


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""


def _default_routes(ipv4: str, ipv6: str) -> Iterator[tuple[tuple[int, int], str]]:
    """The rank and link of each. Metrics compare only within one family."""
    for row in map(str.split, ipv4.splitlines()[1:]):
        if len(row) >= 8 and row[1] == row[7] == "00000000" and _is_usable(row[3], row[0]):
            yield (4, int(row[6])), row[0]
    for row in map(str.split, ipv6.splitlines()):
        if len(row) == 10 and row[1] == "00" and _is_usable(row[8], row[9]):
            yield (6, int(row[5], 16)), row[9]


def _is_usable(flags: str, link: str) -> bool:
    return int(flags, 16) & (_RTF_UP | _RTF_REJECT) == _RTF_UP and link not in ("lo", "*")


def _kind(link: Path) -> NetworkType | None:
    properties = _text(link / "uevent").split()
    hardware = _text(link / "type")
    if "DEVTYPE=wlan" in properties or any(link.glob("phy80211")):
        return NetworkType.WIFI
    if "DEVTYPE=wwan" in properties or hardware == _ARPHRD_RAWIP:
        return NetworkType.CELLULAR
    if link.name.startswith(_MODEM_NAMES):
        return NetworkType.CELLULAR
    # A bridge, a bond or a VLAN is whatever it stands on.
    if lower := sorted(link.glob("lower_*")):
        return next(filter(None, map(_kind, lower)), None)
    if hardware == _ARPHRD_ETHER and any(link.glob("device")):
        return NetworkType.ETHERNET
    return None
