"""Launches of real apps: cold, after ``vmtouch``, after ``dipecs warm``, and fully warm."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import attrs

from tools.benchmarks.bar_chart import Bar, bar_chart
from tools.benchmarks.real_apps import (
    APPS,
    DEFAULT_FOLDER,
    Measured,
    PrivateApps,
    measure,
    private_apps,
)
from tools.benchmarks.slow_disk import Group, io_group

DISKS = PLAIN, THROTTLED = "plain", "throttled"
WAYS = COLD, VMTOUCH, DIPECS, WARM = "cold", "vmtouch", "DiPECS", "fully warm"
CHART = Path(__file__).parents[2] / "docs/benchmarks/launch.svg"
_DIPECS = sys.executable, "-m", "dipecs_daemon.cli"


@attrs.frozen
class Trial:
    warming: Measured
    launch: Measured


Results = dict[tuple[str, str, str], list[Trial]]


def one_round(apps: PrivateApps, app: str, state: str, group: Group) -> Iterator[tuple[str, Trial]]:
    warm = [*_DIPECS, "warm", "--state-dir", state, app]
    for way in WAYS:
        files = apps.files(app)
        if way == DIPECS:
            subprocess.run([*_DIPECS, "predict", "--state-dir", state], capture_output=True)
        if way != WARM:
            apps.evict(files)
        warming = Measured(0, 0, 0)
        if way in (VMTOUCH, DIPECS):
            vmtouch = ["vmtouch", "-tq", "-m", "4G", *map(str, files)]
            warming = measure(warm if way == DIPECS else vmtouch, group)
        launch = measure(apps.command(app), group)
        group.empty()
        yield way, Trial(warming, launch)


def run(names: Sequence[str], disks: Sequence[str], rounds: int, folder: Path) -> Results:
    results: Results = defaultdict(list)
    with private_apps(folder) as apps, tempfile.TemporaryDirectory() as state:
        for app in names:
            print(f"{app}: learning", file=sys.stderr)
            apps.evict(apps.files(app))
            with io_group("learn", folder, slow=False) as group:
                learn = [*_DIPECS, "learn", "--state-dir", state, app, "--", *apps.command(app)]
                measure(learn, group)
            for disk in disks:
                with io_group("launch", folder, slow=disk == THROTTLED) as group:
                    for _ in range(rounds):
                        for way, trial in one_round(apps, app, state, group):
                            print(f"{app}, {disk}, {way}: {trial}", file=sys.stderr)
                            results[app, disk, way].append(trial)
    return results


def median(trials: Sequence[Trial], figure: Callable[[Trial], float]) -> float:
    return statistics.median(map(figure, trials))


def launch_bar(trials: Sequence[Trial]) -> Bar:
    secs = [trial.launch.secs for trial in trials]
    return Bar(statistics.median(secs), min(secs), max(secs))


def table(results: Results, disk: str) -> Iterator[str]:
    yield f"\n{disk.capitalize()} disk:\n"
    yield "| App | Way | Launch, s (range) | I/O wait, s | Read, MB | Loaded, MB | Loading, s |"
    yield "|---|---|---|---|---|---|---|"
    for (app, its_disk, way), trials in results.items():
        if its_disk == disk:
            bar, loaded = launch_bar(trials), median(trials, lambda t: t.warming.read_bytes)
            loading = median(trials, lambda t: t.warming.secs)
            yield (
                f"| {app} | {way} | {bar.value:.2f} ({bar.low:.2f} to {bar.high:.2f})"
                f" | {median(trials, lambda t: t.launch.wait_secs):.2f}"
                f" | {median(trials, lambda t: t.launch.read_bytes) / 1e6:.1f}"
                + (f" | {loaded / 1e6:.1f} | {loading:.1f} |" if loading else " | | |")
            )


def targets(results: Results, names: Sequence[str], disk: str) -> Iterator[str]:
    def mark(text: str, is_met: bool) -> str:
        return f"{text}: {'met' if is_met else 'missed'}"

    yield f"\nTargets, on the {disk} disk:\n"
    yield "| App | Still read, at most 2% | Loaded, at most 1.15 times | Wait gone, at least 95% |"
    yield "|---|---|---|---|"
    for app in names:
        cold, warmed = results[app, disk, COLD], results[app, disk, DIPECS]
        cold_bytes = median(cold, lambda t: t.launch.read_bytes)
        left = median(warmed, lambda t: t.launch.read_bytes) / cold_bytes
        loaded = median(warmed, lambda t: t.warming.read_bytes) / cold_bytes
        waits = [median(trials, lambda t: t.launch.wait_secs) for trials in (warmed, cold)]
        gone = 1 - waits[0] / waits[1]
        yield (
            f"| {app} | {mark(f'{left:.2%}', left <= 0.02)}"
            f" | {mark(f'{loaded:.2f}', loaded <= 1.15)}"
            f" | {mark(f'{gone:.1%}', gone >= 0.95) if disk == THROTTLED else 'no target'} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apps", nargs="+", choices=APPS, default=list(APPS))
    parser.add_argument("--disks", nargs="+", choices=DISKS, default=list(DISKS))
    parser.add_argument("--rounds", type=int, choices=range(1, 22), default=3, metavar="N")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="for 3 GB of copies")
    parser.add_argument("--chart", type=Path, help=f"default, in a run of all apps: {CHART.name}")
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("needs root, for a mount namespace and a cgroup of its own")
    results = run(options.apps, options.disks, options.rounds, options.folder)
    for disk in options.disks:
        print(*table(results, disk), *targets(results, options.apps, disk), sep="\n")
    chart = options.chart or (options.apps == list(APPS) and CHART)
    if chart and THROTTLED in options.disks:
        bars = {
            app: [launch_bar(results[app, THROTTLED, way]) for way in WAYS] for app in options.apps
        }
        title = "Launch time in seconds, with reads throttled like a hard disk"
        chart.write_text(bar_chart(title, WAYS, bars))


if __name__ == "__main__":
    main()
