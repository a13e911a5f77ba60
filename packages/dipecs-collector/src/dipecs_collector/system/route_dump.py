"""Print the main routing table, with the fields of one ``network.Route`` on each line.

This file runs as a short-lived process. It imports nothing of DiPECS, so that it starts quickly.
"""

import socket

_RT_TABLE_MAIN, _RTN_UNICAST = 254, 1


def main() -> None:
    from pyroute2 import IPRoute

    with IPRoute() as netlink:
        links = {link["index"]: link for link in netlink.link("dump")}
        for route in netlink.route("dump", table=_RT_TABLE_MAIN, type=_RTN_UNICAST):
            hops = route.get("RTA_MULTIPATH")
            if link := links.get(hops[0]["oif"] if hops else route.get("RTA_OIF")):
                is_ipv6, is_default = route["family"] == socket.AF_INET6, route["dst_len"] == 0
                is_up = link.get("IFLA_OPERSTATE") not in ("DOWN", "DORMANT")
                metric = route.get("RTA_PRIORITY") or 0
                print(link.get("IFLA_IFNAME"), metric, is_ipv6, is_default, is_up)


if __name__ == "__main__":
    main()
