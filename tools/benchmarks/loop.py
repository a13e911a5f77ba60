"""The whole loop, unattended: a real usage log, played with real launches. Needs root.

Each arm, memory size and play has a machine with a modelled hard disk of its own, and the
prefetcher shares the machine's memory. All play the same launches, one in each period. Their
periods are staggered evenly, so that while one machine computes the others mostly wait for their
disks or sit idle. A launch's wait is its time beyond a warm launch, less the time that it queued
for a processor, which the table shows too. In 2 GiB every app fits, so there the disk goes cold
before every fifth launch, and the user is away for one period.
"""

import argparse
import itertools
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

import attrs

from dipecs_agent.evaluation import merge_repeats
from dipecs_agent.usage_table.reader import read_usage
from tools.benchmarks.bar_chart import bar_chart
from tools.benchmarks.cgroups import Group, figure
from tools.benchmarks.figures import bar, print_table, spread, verdict
from tools.benchmarks.machine import HOME, HOST_USR, Machine, machine
from tools.benchmarks.machine_daemon import ROOT, WHO, installed
from tools.benchmarks.modelled_disk import HARD_DISK, PLAIN, DiskWork
from tools.benchmarks.real_apps import APPS

ARMS = NONE, BALLAST, PRELOAD, DIPECS = "none", "ballast", "preload", "DiPECS"
SMALL_MB, LARGE_MB = 600, 2048
#: By memory: the arm that DiPECS is held against, its share of that arm's wait, and the chart.
TARGETS = {SMALL_MB: (NONE, 0.6, "loop.svg"), LARGE_MB: (PRELOAD, 0.2, "loop-cold.svg")}
CHARTS = Path(__file__).parents[2] / "docs/benchmarks"
COLD_EVERY = 5
#: How long an app stays open after its work.
STAY_SECS = 5
#: Its stock cycle of 20 s would miss most of these short runs, and its stock budget counts only
#: free memory, of which a full page cache leaves none. This budget is about that of dipecsd.
_PRELOAD_CONF = """
[model]
cycle = 2
memtotal = -7
memfree = 75
memcached = 75
[system]
mapprefix = /usr/;/lib;/var/cache/;!/
exeprefix = !/usr/sbin/;!/usr/local/sbin/;/usr/;!/
"""


@attrs.frozen
class Script:
    training: Sequence[str]
    measured: Sequence[str]


@attrs.frozen
class Baseline:
    warm_secs: Mapping[str, float]
    daemon_kib: int


@attrs.frozen
class Result:
    """``disk`` is all the disk's work while measuring, between launches too."""

    waits: Sequence[float]
    queued_secs: float
    disk: DiskWork


#: By memory and arm, one for each play.
Results = Mapping[tuple[int, str], Sequence[Result]]


def script_from(log: Path, apps: Sequence[str], training: int, measured: int) -> Script:
    """The real apps play the busiest user's commonest, in the last stretch that has them all."""
    uses = max(read_usage(log).users.values(), key=len)
    commonest = [app for app, _ in Counter(app for app, _ in uses).most_common(len(apps))]
    cast = dict(zip(commonest, apps, strict=False))
    played = [app for app, _ in merge_repeats((cast[app], at) for app, at in uses if app in cast)]
    for end in range(len(played), training + measured - 1, -1):
        parts = played[end - training - measured : end - measured], played[end - measured : end]
        if all(part.count(app) >= max(1, len(part) // 10) for part in parts for app in apps):
            return Script(*parts)
    sys.exit(f"{log} has no stretch of this length in which its commonest apps all come up")


def baseline(apps: Sequence[str], who: str) -> Baseline:
    """The daemon's size is its anonymous memory: the host has its files cached already."""
    with machine(PLAIN) as box, installed(box, who) as dipecs:
        with dipecs.running() as pid:
            for app in apps:
                box.launch(app, stay_secs=1)
            daemon_kib = figure(Path(f"/proc/{pid}/status"), r"RssAnon:\s*")
        warm_secs = {}
        for app in apps:
            launches = [box.launch(app) for _ in range(3)]
            warm_secs[app] = statistics.median(each.secs - each.queued_secs for each in launches)
    return Baseline(warm_secs, daemon_kib)


def meminfo(memory: Group) -> str:
    """As ``/proc/meminfo`` would read on a machine of this size."""
    limit = figure(memory.path / "memory.limit_in_bytes")
    free = max(0, limit - figure(memory.path / "memory.usage_in_bytes"))
    cached = figure(memory.path / "memory.stat", "total_cache ")
    sizes = {"MemTotal": limit, "MemFree": free, "Buffers": 0, "Cached": cached}
    return "".join(f"{name}: {size >> 10:12} kB\n" for name, size in sizes.items())


@contextmanager
def preload(box: Machine, program: Path) -> Iterator[None]:
    """It sees only the machine's processes, and is shown the machine's memory."""
    memory, ended = box.memory, threading.Event()
    assert memory
    shutil.copy(program, box.path("/run/preload"))
    box.path("/run/preload.conf").write_text(_PRELOAD_CONF)
    (shown := box.path("/run/meminfo")).write_text(meminfo(memory))
    bind = [f"{HOST_USR}/bin/mount", "--bind", "/run/meminfo", "/proc/meminfo"]
    subprocess.run(box.off_disk(bind), check=True)
    command = ["/run/preload", "--foreground", "-c", "/run/preload.conf", "-s", "", "-l", ""]

    def refresh() -> None:
        while not ended.wait(0.5):
            with shown.open("r+") as file:
                file.write(meminfo(memory))

    with (
        subprocess.Popen(
            ["ionice", "-c3", *box.service(command)],
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ),
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(refresh)
        try:
            yield
        finally:
            ended.set()
            box.services.empty()


@contextmanager
def arm_machine(
    arm: str, memory_mb: int, base: Baseline, options: argparse.Namespace
) -> Iterator[Machine]:
    with machine(HARD_DISK, memory_mb, own_pids=arm == PRELOAD) as box, ExitStack() as stack:
        if arm == BALLAST:
            box.run(f"head -c {base.daemon_kib}K /dev/zero > {HOME}/ballast")
        elif arm == PRELOAD:
            stack.enter_context(preload(box, options.preload))
        elif arm == DIPECS:
            stack.enter_context(stack.enter_context(installed(box, options.who)).running())
        yield box


@attrs.frozen
class Turns:
    """One machine's turns to launch, at ``first`` and then every ``period`` seconds."""

    first: float
    period: float
    stop: threading.Event

    def wait(self) -> None:
        ahead = self.first - time.monotonic()
        if self.stop.wait(max(ahead, ahead % self.period)):
            raise CancelledError


def play(
    box: Machine, memory_mb: int, arm: str, script: Script, base: Baseline, turns: Turns
) -> Result:
    for number, app in enumerate(script.training):
        turns.wait()
        works = APPS[app].learned
        box.launch(app, works[script.training[:number].count(app) % len(works)], STAY_SECS)
    waits, queued_secs, before = [], 0.0, box.disk.work()
    for number, app in enumerate(script.measured):
        if memory_mb == LARGE_MB and number % COLD_EVERY == 0:
            turns.wait()
            box.go_cold()
        turns.wait()
        launch = box.launch(app, stay_secs=STAY_SECS)
        if arm in (PRELOAD, DIPECS) and not box.services.pids():
            raise RuntimeError(f"{arm} has stopped")
        waits.append(launch.secs - launch.queued_secs - base.warm_secs[app])
        queued_secs += launch.queued_secs
        print(f"{memory_mb} MiB, {arm}: {number + 1}. {app} {waits[-1]:.1f} s", file=sys.stderr)
    return Result(waits, queued_secs, box.disk.work() - before)


def play_all(script: Script, base: Baseline, options: argparse.Namespace) -> Results:
    keys = list(itertools.product(options.memory_mb, options.arms))
    stop = threading.Event()
    with ExitStack() as stack:
        boxes = [
            (stack.enter_context(arm_machine(arm, memory_mb, base, options)), memory_mb, arm)
            for memory_mb, arm in keys * options.plays
        ]
        pool = stack.enter_context(ThreadPoolExecutor(len(boxes)))
        stack.callback(stop.set)
        began, step = time.monotonic() + 1, options.period / len(boxes)
        plays = [
            pool.submit(play, *each, script, base, Turns(began + n * step, options.period, stop))
            for n, each in enumerate(boxes)
        ]
        for ended in wait(plays, return_when=FIRST_EXCEPTION).done:
            ended.result()
    return {key: [each.result() for each in plays[n :: len(keys)]] for n, key in enumerate(keys)}


def report(results: Results) -> None:
    heads = "Launch wait, s", "Disk busy, s", "Read, MB", "Queued for a processor, s"
    print_table(
        ["Memory, MiB", "Prefetcher", *heads],
        (
            [
                str(memory_mb),
                arm,
                spread([sum(each.waits) for each in plays], 1),
                spread([each.disk.busy_secs for each in plays], 1),
                spread([each.disk.read_bytes / 1e6 for each in plays], 0),
                spread([each.queued_secs for each in plays], 1),
            ]
            for (memory_mb, arm), plays in results.items()
        ),
    )
    rows = []
    for memory_mb, (other, target, _) in TARGETS.items():
        if {(memory_mb, DIPECS), (memory_mb, other)} <= set(results):
            pairs = zip(results[memory_mb, DIPECS], results[memory_mb, other], strict=True)
            shares = [sum(ours.waits) / sum(theirs.waits) for ours, theirs in pairs]
            met = verdict(statistics.median(shares) <= target)
            rows.append([str(memory_mb), other, spread(shares), str(target), met])
    print_table(["Memory, MiB", "Against", "DiPECS's share of the wait", "At most", "Result"], rows)


def chart(script: Script, results: Mapping[str, Sequence[Result]]) -> str:
    def total(result: Result, apps: Collection[str]) -> float:
        launches = zip(script.measured, result.waits, strict=True)
        return max(0, sum(waited for app, waited in launches if app in apps))

    groups = {"all": list(APPS)} | {app: [app] for app in APPS if app in script.measured}
    bars = {
        name: [bar([total(each, apps) for each in plays]) for plays in results.values()]
        for name, apps in groups.items()
    }
    title = f"Seconds beyond a warm launch, in {len(script.measured)} launches"
    return bar_chart(title, list(results), bars)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("log", type=Path, help="a table of user, time and app")
    parser.add_argument("--preload", default=shutil.which("preload"), help="preload's executable")
    for flag, choices in (("--arms", ARMS), ("--apps", APPS)):
        parser.add_argument(flag, nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--memory-mb", nargs="+", type=int, choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--who", choices=WHO, default=ROOT, help="who runs dipecsd")
    parser.add_argument("--training", type=int, default=10, help="launches before the measuring")
    parser.add_argument("--launches", type=int, default=30)
    parser.add_argument("--plays", type=int, choices=range(1, 5), default=2, metavar="N")
    parser.add_argument("--period", type=float, default=30, help="seconds between launches")
    parser.add_argument("--charts", type=Path, metavar="DIR", help="default, in a full run: docs")
    options = parser.parse_args()
    if PRELOAD in options.arms and not options.preload:
        parser.error(
            "unpack Debian's preload with dpkg -x, and pass --preload DIR/usr/sbin/preload"
        )
    script = script_from(options.log, options.apps, options.training, options.launches)
    print(f"playing {' '.join(script.training)}; {' '.join(script.measured)}", file=sys.stderr)
    results = play_all(script, baseline(options.apps, options.who), options)
    report(results)
    shape = "arms", "apps", "who", "training", "launches", "plays", "period"
    is_full = all(getattr(options, name) == parser.get_default(name) for name in shape)
    if folder := options.charts or (is_full and CHARTS):
        for memory_mb in options.memory_mb:
            by_arm = {arm: results[memory_mb, arm] for arm in options.arms}
            (folder / TARGETS[memory_mb][2]).write_text(chart(script, by_arm))


if __name__ == "__main__":
    main()
