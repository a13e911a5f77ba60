"""Launches of real apps from a modelled disk, with and without DiPECS. Needs root.

The daemon first learns each app from ordinary cold launches. Every measured launch does other work
than those did. The arms are:

  cold         no daemon, nothing cached
  unforeseen   the daemon runs with prediction off, and nothing is cached
  warmed       after `dipecs warm`
  vmtouch      no daemon; after vmtouch has loaded the files that the learned launches read
  warm         no daemon, launched just before
  warm-daemon  the same with the daemon
  limit        the longer of a warm launch and one sweep over the blocks that a cold launch reads
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from tools.benchmarks.bar_chart import bar_chart
from tools.benchmarks.cached_files import ranges_read, sweep
from tools.benchmarks.figures import bar, print_table, spread, verdict
from tools.benchmarks.machine import HOST_USR, Machine, machine
from tools.benchmarks.machine_daemon import (
    GAP_SECS,
    NO_PREDICTION,
    ROOT,
    USER,
    WHO,
    Dipecs,
    installed,
)
from tools.benchmarks.modelled_disk import EMMC, HARD_DISK, MODELS, PLAIN, DiskWork
from tools.benchmarks.real_apps import APPS

ARMS = "cold", "unforeseen", "warmed", "vmtouch", "warm", "warm-daemon", "limit"
COLD, UNFORESEEN, WARMED, VMTOUCH, WARM, WARM_DAEMON, LIMIT = ARMS
WITH_DAEMON = UNFORESEEN, WARMED, WARM_DAEMON
NOBODY = ""
CHART = Path(__file__).parents[2] / "docs/benchmarks/launch.svg"
#: What a daemon may read of a cold disk to find its apps and their desktop entries again.
_STILL_COLD_BYTES = 5_000_000
_SPEED_UP = {(HARD_DISK, ROOT): 3, (HARD_DISK, USER): 2.5, (EMMC, ROOT): 1.5, (EMMC, USER): 1.5}


@attrs.frozen
class Trial:
    """``before`` is the disk's work between going cold and the launch."""

    secs: float
    disk: DiskWork
    before: DiskWork = attrs.Factory(DiskWork)
    daemon_cpu_secs: float = 0


#: By app, arm and whose daemon ran.
Results = dict[tuple[str, str, str], list[Trial]]


def trial(box: Machine, name: str, arm: str, dipecs: Dipecs | None) -> Trial:
    app = APPS[name]
    if arm == LIMIT:
        secs, work = sweep(box, ranges_read(name, (app.other,)))
        box.launch(name)
        return Trial(max(secs, box.launch(name).secs), work)
    if arm in (WARM, WARM_DAEMON):
        box.launch(name)
    else:
        box.go_cold()
    began = box.disk.work()
    time.sleep(GAP_SECS)
    if dipecs and arm == WARMED:
        dipecs.cli("warm", app.id)
    elif arm == VMTOUCH:
        vmtouch = [f"{HOST_USR}/bin/vmtouch", "-tq", "-m", "4G", *ranges_read(name, app.learned)]
        subprocess.run(box.off_disk(vmtouch), check=True)
    before, cpu_secs = box.disk.work() - began, box.services.cpu_secs()
    if arm == UNFORESEEN and before.read_bytes > _STILL_COLD_BYTES:
        raise RuntimeError(f"the daemon read {before.read_bytes:,} bytes before the launch")
    launch = box.launch(name)
    time.sleep(GAP_SECS if dipecs else 0)
    return Trial(launch.secs, launch.disk, before, box.services.cpu_secs() - cpu_secs)


def measure(box: Machine, app: str, options: argparse.Namespace, results: Results) -> None:
    """Arms take turns, so that a drift in the machine's speed reaches them all."""
    alone = [arm for arm in options.arms if arm not in WITH_DAEMON]
    with_daemon = [arm for arm in options.arms if arm in WITH_DAEMON]

    def play(arms: Sequence[str], who: str = NOBODY, dipecs: Dipecs | None = None) -> None:
        for arm in arms:
            results[app, arm, who].append(last := trial(box, app, arm, dipecs))
            figures = f"{last.secs:.2f} s, disk busy {last.disk.busy_secs:.2f} s"
            print(f"{app}, {arm} {who}: {figures}", file=sys.stderr)

    flags = ["--verbose"] if options.keep else []
    with installed(box, ROOT) as root, installed(box, USER) as user:
        daemons = {who: {ROOT: root, USER: user}[who] for who in options.who if with_daemon}
        for repeat in range(options.repeats):
            play(alone)
            for who, dipecs in daemons.items():
                if repeat == 0:
                    with dipecs.running(NO_PREDICTION, flags):
                        dipecs.use(app, options.learn)
                # Each trial starts from what was learned, as the daemon learns this work too.
                for arm in with_daemon:
                    with dipecs.restored(), dipecs.running(NO_PREDICTION, flags):
                        time.sleep(GAP_SECS)
                        play([arm], who, dipecs)
                if options.keep:
                    kept = options.keep / f"{app}-{who}"
                    shutil.copytree(dipecs.folder, kept, dirs_exist_ok=True)


def rows(results: Results) -> Iterator[list[str]]:
    for (app, arm, who), trials in sorted(results.items(), key=lambda item: item[0][0]):
        yield [
            app,
            f"{arm}, {who}" if who else arm,
            spread([t.secs for t in trials]),
            spread([t.disk.busy_secs for t in trials]),
            f"{statistics.median(t.disk.seeks for t in trials):.0f}",
            f"{statistics.median(t.disk.read_bytes for t in trials) / 1e6:.1f}",
            f"{statistics.median(t.before.read_bytes for t in trials) / 1e6:.1f}",
            spread([t.daemon_cpu_secs * 1000 for t in trials], 0) if who else "",
        ]


def targets(results: Results, disk: str, options: argparse.Namespace) -> Iterator[list[str]]:
    def in_all(arm: str, who: str = NOBODY) -> float:
        return sum(statistics.median(t.secs for t in results[a, arm, who]) for a in options.apps)

    def slower(arm: str, who: str, than: str, percent: int) -> Iterator[list[str]]:
        if {arm, than} <= set(options.arms):
            added = 100 * in_all(arm, who) / in_all(than) - 100
            name, target = f"{arm}, {who}, against {than}", f"under +{percent}%"
            yield [name, f"{added:+.1f}%", target, verdict(added < percent)]

    if {COLD, LIMIT} <= set(options.arms):
        yield ["limit, against cold", f"{in_all(COLD) / in_all(LIMIT):.2f} times as fast", "", ""]
    for who in options.who:
        if disk == PLAIN:
            yield from slower(UNFORESEEN, who, COLD, 3)
        elif {COLD, UNFORESEEN} <= set(options.arms):
            times, target = in_all(COLD) / in_all(UNFORESEEN, who), _SPEED_UP[disk, who]
            name = f"{UNFORESEEN}, {who}, against cold"
            yield [name, f"{times:.2f} times as fast", f"{target}", verdict(times >= target)]
        if disk == HARD_DISK:
            yield from slower(WARMED, who, WARM, 10)
        yield from slower(WARM_DAEMON, who, WARM, 3)


def chart(results: Results, apps: Sequence[str]) -> str:
    series = {
        "cold": (COLD, NOBODY),
        "unforeseen, user": (UNFORESEEN, USER),
        "unforeseen, root": (UNFORESEEN, ROOT),
        "warmed": (WARMED, ROOT),
        "fully warm": (WARM, NOBODY),
    }
    shown = {name: key for name, key in series.items() if (apps[0], *key) in results}
    bars = {
        app: [bar([t.secs for t in results[app, *key]]) for key in shown.values()] for app in apps
    }
    return bar_chart("Launch time in seconds, from a modelled hard disk", list(shown), bars)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for flag, choices in (("--apps", APPS), ("--disks", MODELS), ("--who", WHO), ("--arms", ARMS)):
        parser.add_argument(flag, nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--repeats", type=int, choices=range(1, 22), default=3, metavar="N")
    parser.add_argument("--learn", type=int, default=3, metavar="N", help="launches to learn from")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the daemons' state and logs")
    parser.add_argument("--chart", type=Path, help=f"default, in a full run: {CHART.name}")
    options = parser.parse_args()
    is_full = (options.apps, options.who, options.arms) == (list(APPS), list(WHO), list(ARMS))
    heads = "App", "Arm", "Launch, s", "Disk busy, s", "Seeks", "Read, MB", "Read before, MB"
    for disk in options.disks:
        results: Results = defaultdict(list)
        with machine(disk) as box:
            for app in options.apps:
                measure(box, app, options, results)
        print(f"\nDisk: {disk}. Medians of {options.repeats}, with the range.")
        print_table([*heads, "Daemon's CPU, ms"], rows(results))
        print_table(["In all", "Measured", "Target", "Result"], targets(results, disk, options))
        if disk == HARD_DISK and (path := options.chart or (is_full and CHART)):
            path.write_text(chart(results, options.apps))


if __name__ == "__main__":
    main()
