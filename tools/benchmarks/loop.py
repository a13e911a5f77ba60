"""The whole loop, unattended: a real usage log, played with real launches in little memory.

Small machines play the same launches side by side: with no prefetcher, with Debian's preload and
with dipecsd. Needs root. See docs/benchmarks.md.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from pathlib import Path

import attrs

from dipecs_agent.evaluation import merge_repeats
from dipecs_agent.model.usage_counts import PAUSE_MS
from dipecs_agent.usage_table.reader import read_usage
from dipecs_spec.settings.actions import WarmingSettings
from tools.benchmarks.bar_chart import Bar, bar_chart
from tools.benchmarks.real_apps import private_apps
from tools.benchmarks.slow_disk import BYTES_PER_SEC, READS_PER_SEC
from tools.benchmarks.small_machine import OPEN_APPS, SmallMachine, pids, small_machine

NONE, PRELOAD, DIPECS, DRY_RUN = "no prefetcher", "preload", "dipecsd", "dry run"
#: How long an app stays open once it has started, and how long the user then takes for the next.
TRAINING_SECS = 2.5, 0.5
MEASURED_SECS = 6, 5
#: How long the user takes to come back after the cache was emptied.
BREAK_SECS = 30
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
    """``hours`` is how long the user was at work for these launches."""

    training: Sequence[str]
    measured: Sequence[str]
    hours: float


@attrs.frozen
class Result:
    waits: Sequence[float]
    launch_bytes: int
    prefetched_bytes: int


def script_from(log: Path, training: int, measured: int, back: int) -> Script:
    """The five real apps play the busiest user's five commonest, in the last stretch with all."""
    uses = max(read_usage(log).users.values(), key=len)
    commonest = [app for app, _ in Counter(app for app, _ in uses).most_common(len(OPEN_APPS))]
    cast = dict(zip(commonest, OPEN_APPS, strict=False))
    switches = merge_repeats((cast[app], at) for app, at in uses if app in cast)
    for end in range(len(switches) - back, training + measured - 1, -1):
        apps, times = zip(*switches[end - training - measured : end], strict=True)
        parts = apps[:training], apps[training:]
        if all(part.count(app) >= max(1, len(part) // 10) for part in parts for app in OPEN_APPS):
            at_work_ms = sum(min(later - earlier, PAUSE_MS) for earlier, later in pairwise(times))
            return Script(*parts, at_work_ms / 3_600_000)
    sys.exit(f"{log} has no stretch of this length in which its five commonest apps all come up")


@contextmanager
def preload(machine: SmallMachine, program: str) -> Iterator[None]:
    """It runs in the shell's PID namespace, and is shown the small machine's memory."""
    folder = machine.copies.folder
    conf, meminfo = folder / "preload.conf", folder / "meminfo"
    conf.write_text(_PRELOAD_CONF)
    meminfo.write_text(machine.meminfo())
    machine.type(shlex.join(["mount", "--bind", str(meminfo), "/proc/meminfo"]))
    command = ["ionice", "-c3", program, "--foreground", "-c", str(conf), "-s", "", "-l", ""]
    log = shlex.quote(str(folder / "preload.log"))
    machine.type(f"{shlex.join([*machine.prefetcher.join, *command])} 2>{log} &")
    ended = threading.Event()

    def refresh() -> None:
        while not ended.wait(0.5):
            with meminfo.open("r+") as file:
                file.write(machine.meminfo())

    with ThreadPoolExecutor() as pool:
        pool.submit(refresh)
        try:
            yield
        finally:
            ended.set()


@contextmanager
def dipecsd(machine: SmallMachine, hours: float, *flags: str) -> Iterator[None]:
    """Stock settings, but the hourly budget is that of all the hours that are played in one."""
    folder = machine.copies.folder
    state, config = folder / "state", folder / "dipecs.toml"
    shutil.rmtree(state, ignore_errors=True)
    budget_mb = round(WarmingSettings().hourly_budget_mb * max(1, hours))
    config.write_text(f"[warming]\nhourly_budget_mb = {budget_mb}\n")
    command = [
        *machine.join(machine.prefetcher),
        *(word for word in machine.copies.enter if word != "--net"),
        *(sys.executable, "-m", "dipecs_daemon.dipecsd", "--no-daemon", "--verbose", *flags),
        *("--scope", str(machine.shell.pid), "--state-dir", str(state), "--config", str(config)),
    ]
    no_desktop = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    with (
        (folder / "dipecsd.log").open("w") as log,
        subprocess.Popen(command, stderr=log, env=no_desktop, start_new_session=True) as daemon,
    ):
        try:
            while daemon.poll() is None and not (state / "control.sock").exists():
                time.sleep(0.2)
            yield
        finally:
            daemon.terminate()


def play(arm: str, script: Script, options: argparse.Namespace, stop: threading.Event) -> Result:
    name = arm.split()[0]
    confine = ["unshare", "--pid", "--fork", "--mount-proc"] if arm == PRELOAD else []
    with (
        private_apps(Path(f"{options.folder}-{name}")) as copies,
        small_machine(name, copies, options.memory_mb, confine) as machine,
    ):
        prefetcher: AbstractContextManager[None] = nullcontext()
        if arm == PRELOAD:
            prefetcher = preload(machine, options.preload)
        elif arm == DIPECS:
            prefetcher = dipecsd(machine, script.hours)
        elif arm == DRY_RUN:
            prefetcher = dipecsd(machine, script.hours, "--dry-run")

        def use(app: str, secs: float, gap_secs: float) -> float:
            """How long the app waited for the disk, from its start to its end."""
            before = machine.apps.wait_secs()
            machine.launch(app)
            time.sleep(secs)
            machine.close_app()
            if stop.wait(gap_secs):
                raise CancelledError
            if arm != NONE and not pids(machine.prefetcher):
                raise RuntimeError(f"{arm} has stopped; its log is in {copies.folder}")
            return machine.apps.wait_secs() - before

        with prefetcher:
            for app in script.training:
                use(app, *TRAINING_SECS)
            machine.whole.throttle(BYTES_PER_SEC, READS_PER_SEC)
            read, prefetched = machine.whole.read_bytes(), machine.prefetched_bytes()
            waits = []
            for number, app in enumerate(script.measured):
                if options.cold_every and number % options.cold_every == 0:
                    machine.empty_cache()
                    time.sleep(BREAK_SECS)
                waits.append(use(app, *MEASURED_SECS))
                print(f"{arm}: {len(waits)}. {app} waited {waits[-1]:.1f} s", file=sys.stderr)
            prefetched = machine.prefetched_bytes() - prefetched
            return Result(waits, machine.whole.read_bytes() - read - prefetched, prefetched)


def report(results: dict[str, Result]) -> None:
    print(
        "| Prefetcher | I/O wait, s | Launches that waited under 1 s | Read by the apps, MB ",
        end="",
    )
    print("| Prefetched, MB | Wasted, MB |\n|---|---|---|---|---|---|")
    for arm, result in results.items():
        spared = results[NONE].launch_bytes - result.launch_bytes
        wasted = max(0, result.prefetched_bytes - max(0, spared))
        quick = f"{sum(secs < 1 for secs in result.waits)} of {len(result.waits)}"
        sizes = (result.launch_bytes, result.prefetched_bytes, wasted)
        megabytes = " | ".join(f"{size / 1e6:,.0f}" for size in sizes)
        print(f"| {arm} | {sum(result.waits):.1f} | {quick} | {megabytes} |")
    ratio = sum(results[DIPECS].waits) / sum(results[PRELOAD].waits)
    verdict = "met" if ratio <= 0.5 else "missed"
    print(f"\nTarget, at most half of preload's wait: {verdict} ({ratio:.0%}).")


def chart(script: Script, results: dict[str, Result]) -> str:
    def total(result: Result, apps: Collection[str]) -> Bar:
        launches = zip(script.measured, result.waits, strict=True)
        secs = sum(waited for app, waited in launches if app in apps)
        return Bar(secs, secs, secs)

    groups = {"all": list(OPEN_APPS)} | {app: [app] for app in OPEN_APPS if app in script.measured}
    return bar_chart(
        f"Seconds spent waiting for the disk in {len(script.measured)} launches",
        list(results),
        {name: [total(each, apps) for each in results.values()] for name, apps in groups.items()},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="a table of user, time and app")
    parser.add_argument("--preload", default=shutil.which("preload"), help="preload's executable")
    parser.add_argument("--training", type=int, default=20, help="launches before the measuring")
    parser.add_argument("--launches", type=int, default=28)
    parser.add_argument("--back", type=int, default=0, help="end this far before the log's end")
    parser.add_argument("--memory-mb", type=int, default=600)
    parser.add_argument(
        "--cold-every", type=int, metavar="N", help="empty the cache before every Nth launch"
    )
    parser.add_argument("--dry-run", action="store_true", help="add a dipecsd that does not act")
    parser.add_argument("--folder", default="/var/tmp/dipecs-loop", help="prefix of the copies")
    parser.add_argument("--chart", type=Path, help="draw an SVG here")
    options = parser.parse_args()
    if not options.preload:
        parser.error(
            "unpack Debian's preload with dpkg -x, and pass --preload DIR/usr/sbin/preload"
        )
    options.preload = str(Path(options.preload).resolve())
    script = script_from(options.log, options.training, options.launches, options.back)
    print(f"playing {script.hours:.1f} hours of work: {' '.join(script.measured)}", file=sys.stderr)
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        arms = [NONE, PRELOAD, DIPECS, *([DRY_RUN] if options.dry_run else [])]
        plays = {arm: pool.submit(play, arm, script, options, stop) for arm in arms}
        try:
            for ended in wait(plays.values(), return_when=FIRST_EXCEPTION).done:
                ended.result()
        finally:
            stop.set()
    results = {arm: each.result() for arm, each in plays.items()}
    report(results)
    if options.chart:
        options.chart.write_text(chart(script, results))


if __name__ == "__main__":
    main()
