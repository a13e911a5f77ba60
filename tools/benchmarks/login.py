"""How warm the regular apps are a minute after a boot and the daemon's start. Needs root.

The daemon learns the apps from ordinary launches and stops. The modelled disk goes cold, and the
daemon starts again with its default settings. A minute later it is stopped, and each app is
launched on other work. Its warmth is the share of its bytes that it no longer reads, against the
same launches in the same order after a boot with no daemon.
"""

import argparse
import time
from collections.abc import Iterator

from tools.benchmarks.figures import print_table, verdict
from tools.benchmarks.machine import machine
from tools.benchmarks.machine_daemon import WHO, installed
from tools.benchmarks.modelled_disk import HARD_DISK, MODELS
from tools.benchmarks.real_apps import APPS

TARGET = 0.95


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    with machine(options.disk) as box:
        cold = {app: box.launch(app) for app in options.apps}
        for who in options.who:
            with installed(box, who) as dipecs:
                with dipecs.running():
                    for app in options.apps:
                        dipecs.use(app, options.learn)
                box.go_cold()
                before = box.disk.work()
                with dipecs.running():
                    time.sleep(options.secs)
                loaded = box.disk.work() - before
            launches = {app: box.launch(app) for app in options.apps}
            megabytes = f"{loaded.read_bytes / 1e6:.1f}"
            yield [who, "the daemon's own reads", "", f"{loaded.busy_secs:.2f}", megabytes, "", ""]
            for app, now in launches.items():
                then = cold[app]
                warmth = 1 - now.disk.read_bytes / then.disk.read_bytes
                yield [
                    who,
                    app,
                    f"{now.secs:.2f} ({then.secs:.2f})",
                    f"{now.disk.busy_secs:.2f} ({then.disk.busy_secs:.2f})",
                    f"{now.disk.read_bytes / 1e6:.1f} ({then.disk.read_bytes / 1e6:.1f})",
                    f"{warmth:.1%}",
                    verdict(warmth >= TARGET),
                ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, choices in (("--apps", APPS), ("--who", WHO)):
        parser.add_argument(flag, nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--disk", choices=MODELS, default=HARD_DISK)
    parser.add_argument("--learn", type=int, default=3, metavar="N", help="launches to learn from")
    parser.add_argument("--secs", type=float, default=60, help="from the start to the launches")
    options = parser.parse_args()
    heads = "Daemon", "App", "Launch, s (cold)", "Disk busy, s (cold)", "Read, MB (cold)", "Warm"
    print_table([*heads, f"At least {TARGET:.0%}"], rows(options))


if __name__ == "__main__":
    main()
