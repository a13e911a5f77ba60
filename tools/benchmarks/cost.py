"""What the daemon costs in CPU time and memory, and how soon it reads. Needs root.

The daemon first learns the apps on the plain disk. Its CPU time is its cgroup's, kernel time
included. What its hooks cost inside other processes is their CPU time with it, less that without.
"""

import argparse
import math
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs

from tools.benchmarks.cgroups import figure
from tools.benchmarks.figures import print_table, spread, verdict
from tools.benchmarks.machine import Machine, machine
from tools.benchmarks.machine_daemon import (
    GAP_SECS,
    NO_PREDICTION,
    STAY_SECS,
    WHO,
    Dipecs,
    installed,
)
from tools.benchmarks.modelled_disk import PLAIN
from tools.benchmarks.real_apps import APPS

#: Long enough for a window to close, and for the work that follows it to end.
SETTLE_SECS = 12
#: More than the daemon reads to look up a path.
_FIRST_READ_BYTES = 64 << 10
_BURST = 500
HEADERS = "stdio stdlib string math pthread signal unistd sys/socket sys/stat netinet/in time"
FUNCTION = """
double mix{n}(double *values, int count) {{
    double sum = 0;
    for (int i = 0; i < count; i++) sum += values[i] > {n} ? sqrt(values[i]) : values[i / 2] * i;
    return sum;
}}
"""

Row = list[str]


def row(name: str, values: Sequence[float], target: float | None = None, digits: int = 1) -> Row:
    if target is None:
        return [name, spread(values, digits), "", ""]
    return [name, spread(values, digits), f"{target}", verdict(statistics.median(values) <= target)]


def rss_mib(pid: int) -> float:
    return figure(Path(f"/proc/{pid}/status"), r"VmRSS:\s*") / 1024


def daemon_ms(box: Machine, work: Callable[[], object]) -> float:
    """The daemon's CPU time for some work, with what it does later on."""
    before = box.services.cpu_secs()
    work()
    time.sleep(SETTLE_SECS)
    return (box.services.cpu_secs() - before) * 1000


def memory(dipecs: Dipecs, options: argparse.Namespace) -> Iterator[Row]:
    with dipecs.running() as pid:
        time.sleep(SETTLE_SECS)
        yield row("Resident memory, idle, MiB", [rss_mib(pid)], 36)
        for app in options.apps:
            dipecs.use(app, 1)
            dipecs.cli("warm", APPS[app].id)
        time.sleep(SETTLE_SECS)
        yield row("Resident memory, in use, MiB", [rss_mib(pid)], 45)


def stray(dipecs: Dipecs, options: argparse.Namespace) -> Iterator[Row]:
    """A second apart, so that each would wake the daemon on its own.

    Prediction is off, as its rechecks would fall unevenly into the two periods that are compared.
    """
    box, count = dipecs.box, 5 * options.repeats

    def type_commands() -> None:
        for _ in range(count):
            box.run("exec date")
            time.sleep(1)

    with dipecs.running(NO_PREDICTION):
        box.run("date")
        time.sleep(SETTLE_SECS)
        idle = daemon_ms(box, lambda: time.sleep(count))
        busy = daemon_ms(box, type_commands)
    yield row("Idle, daemon's CPU, ms a second", [idle / (count + SETTLE_SECS)], digits=2)
    yield row("A stray command, daemon's CPU beyond idle, ms", [(busy - idle) / count], 0.2, 2)
    burst = f"i=0; while [ $((i += 1)) -le {_BURST} ]; do date; done >/dev/null"
    added = [
        (on.cpu_secs - (before.cpu_secs + after.cpu_secs) / 2) * 1000 / _BURST
        for before, on, after in compare(dipecs, burst, options.repeats)
    ]
    yield row("A stray command, its own CPU added, ms", added, digits=2)


def warm(dipecs: Dipecs, options: argparse.Namespace) -> Iterator[Row]:
    """Prediction is on, but every app is warm already."""
    box = dipecs.box
    with dipecs.running():
        for app in options.apps:
            box.launch(app)
        time.sleep(SETTLE_SECS)
        spent = [
            daemon_ms(box, partial(box.launch, app, stay_secs=STAY_SECS))
            for _ in range(options.repeats)
            for app in options.apps
        ]
    yield row("A warm launch of a learned app, daemon's CPU, ms", spent, 30)


def latency(dipecs: Dipecs, options: argparse.Namespace) -> Iterator[Row]:
    """From the command, so the time includes the fork and the exec's own cold reads."""
    box = dipecs.box

    def first_read_ms(pid: int, app: str) -> float:
        box.go_cold()
        time.sleep(GAP_SECS)
        counts, waited = Path(f"/proc/{pid}/io"), math.inf
        before = figure(counts, "read_bytes: ")
        with ThreadPoolExecutor() as pool:
            launch, began = pool.submit(box.open, app), time.monotonic()
            while waited == math.inf and not launch.done():
                time.sleep(0.001)
                if figure(counts, "read_bytes: ") - before >= _FIRST_READ_BYTES:
                    waited = (time.monotonic() - began) * 1000
            in_all = launch.result().disk.read_bytes
        box.close(app)
        # A daemon that takes no real part in the launch's reading has read something else.
        return waited if figure(counts, "read_bytes: ") - before > in_all / 10 else math.inf

    with dipecs.running(NO_PREDICTION) as pid:
        waits = [first_read_ms(pid, app) for _ in range(options.repeats) for app in options.apps]
    yield row("From a cold launch to the daemon's first read, ms (inf: none)", waits, 20)


@attrs.frozen
class Run:
    secs: float
    cpu_secs: float
    daemon_cpu_secs: float


def compare(dipecs: Dipecs, command: str, repeats: int) -> list[tuple[Run, Run, Run]]:
    """A run with the daemon between two without, which cancels a drift in the machine's speed."""
    box = dipecs.box

    def run(then_secs: float = 0) -> Run:
        own, daemon = box.apps.cpu_secs(), box.services.cpu_secs()
        secs = box.run(command)
        time.sleep(then_secs)
        return Run(secs, box.apps.cpu_secs() - own, box.services.cpu_secs() - daemon)

    run()
    alone, watched = [run()], []
    for _ in range(repeats):
        with dipecs.running(NO_PREDICTION):
            time.sleep(2 * GAP_SECS)
            watched.append(run(GAP_SECS))
        alone.append(run())
    return list(zip(alone, watched, alone[1:], strict=False))


def write_project(folder: Path, units: int) -> None:
    """Small units with many headers: more opens for each second of compiling than is usual."""
    includes = "".join(f"#include <{name}.h>\n" for name in HEADERS.split())
    for unit in range(units):
        body = "".join(FUNCTION.format(n=n) for n in range(5))
        (folder / f"unit{unit}.c").write_text(includes + body)
    objects = " ".join(f"unit{unit}.o" for unit in range(units))
    (folder / "Makefile").write_text(f"CFLAGS = -O2\nall: {objects}\n")


def build(dipecs: Dipecs, options: argparse.Namespace) -> Iterator[Row]:
    """With the host's ``/usr``, as the image has no compiler."""
    dipecs.box.unmount()
    with TemporaryDirectory() as folder:
        write_project(Path(folder), options.units)
        shutil.chown(folder, dipecs.box.uid)
        runs = compare(dipecs, f"make -sB -j{os.cpu_count()} -C {folder}", options.repeats)
    dipecs.box.mount()
    slower = [200 * on.secs / (a.secs + b.secs) - 100 for a, on, b in runs]
    yield row("A parallel C build, wall time added, %", slower, 1)
    noise = [100 * b.secs / a.secs - 100 for a, _, b in runs]
    yield row("Noise: one build without the daemon against the next, %", noise)
    own = [200 * on.cpu_secs / (a.cpu_secs + b.cpu_secs) - 100 for a, on, b in runs]
    yield row("The build's own CPU added, %", own)
    share = [100 * on.daemon_cpu_secs / on.cpu_secs for _, on, _ in runs]
    yield row("The daemon's CPU, % of the build's", share, 1, 2)


MEASURES = {measure.__name__: measure for measure in (memory, stray, warm, latency, build)}


def rows(options: argparse.Namespace) -> Iterator[Row]:
    for who in options.who:
        with machine(PLAIN) as box, installed(box, who) as dipecs:
            with dipecs.running():
                for app in options.apps:
                    dipecs.use(app, options.learn)
            for name in options.measures:
                with dipecs.restored():
                    yield from ([who, *cells] for cells in MEASURES[name](dipecs, options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, choices in (("--measures", MEASURES), ("--apps", APPS), ("--who", WHO)):
        parser.add_argument(flag, nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--repeats", type=int, choices=range(1, 22), default=5, metavar="N")
    parser.add_argument("--learn", type=int, default=3, metavar="N", help="launches to learn from")
    parser.add_argument("--units", type=int, default=100, help="C files in the build")
    heads = "Daemon", "Measure", "Median (range)", "At most", "Result"
    print_table(heads, rows(parser.parse_args()))
    print(f"\nLoad average: {os.getloadavg()[1]:.1f}.")


if __name__ == "__main__":
    main()
