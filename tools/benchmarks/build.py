"""What a live daemon, with every source on, costs a parallel C build and a flood of opens."""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import psutil

FLOOD_FILES = 100_000
TARGET_PCT = 2
DIPECSD = [sys.executable, "-m", "dipecs_daemon.dipecsd"]
DIPECS = [sys.executable, "-m", "dipecs_daemon.cli"]
HEADERS = "stdio stdlib string math pthread signal unistd sys/socket sys/stat netinet/in time"
FUNCTION = """
double mix{n}(double *values, int count) {{
    double sum = 0;
    for (int i = 0; i < count; i++) sum += values[i] > {n} ? sqrt(values[i]) : values[i / 2] * i;
    return sum;
}}
"""
FLOOD = (
    "import os, time; time.sleep(3)\n"
    f"for n in range({FLOOD_FILES}): os.close(os.open(f'flood/{{n // 1000}}/{{n}}.txt', 0))\n"
    "time.sleep(1)"
)


@attrs.frozen
class Run:
    wall_secs: float
    build_cpu_secs: float
    daemon_cpu_secs: float


def write_project(folder: Path, units: int) -> None:
    """Small units with many headers: more opens for each second of compiling than is usual."""
    includes = "".join(f"#include <{name}.h>\n" for name in HEADERS.split())
    for unit in range(units):
        body = "".join(FUNCTION.format(n=n) for n in range(5))
        (folder / f"unit{unit}.c").write_text(includes + body)
    objects = " ".join(f"unit{unit}.o" for unit in range(units))
    (folder / "Makefile").write_text(f"CFLAGS = -O2\nall: {objects}\n")


def write_flood(folder: Path) -> None:
    for n in range(FLOOD_FILES):
        path = folder / f"flood/{n // 1000}/{n}.txt"
        if n % 1000:
            path.hardlink_to(path.with_stem(str(n - 1)))
        else:
            path.parent.mkdir(parents=True)
            path.write_text("text")


def sources(state: str) -> Any:
    command = [*DIPECS, "status", "--json", "--state-dir", state]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["sources"]


@contextlib.contextmanager
def daemon() -> Iterator[tuple[psutil.Process, str]]:
    """It watches this process's descendants, and changes nothing."""
    with tempfile.TemporaryDirectory() as state:
        flags = ["--no-daemon", "--dry-run", "--scope", str(os.getpid()), "--state-dir", state]
        with subprocess.Popen([*DIPECSD, *flags], stderr=subprocess.DEVNULL) as child:
            try:
                while not Path(state, "control.sock").exists():
                    if child.poll() is not None:
                        sys.exit("dipecsd did not start; run it by hand to see why")
                    time.sleep(0.1)
                time.sleep(2)
                yield psutil.Process(child.pid), state
            finally:
                child.terminate()


def cpu_secs(process: psutil.Process | None) -> float:
    """The process's CPU clock, which is finer than the ticks of /proc."""
    return time.clock_gettime((~process.pid << 3) | 2) if process else 0


def build(folder: Path, watcher: psutil.Process | None) -> Run:
    def children_secs() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start, children, watching = time.monotonic(), children_secs(), cpu_secs(watcher)
    subprocess.run(["make", "-sB", f"-j{os.cpu_count()}"], cwd=folder, check=True)
    wall = time.monotonic() - start
    time.sleep(1 if watcher else 0)  # for what the daemon has yet to read
    return Run(wall, children_secs() - children, cpu_secs(watcher) - watching)


def row(name: str, percents: list[float], *, has_target: bool = True) -> None:
    low, median, high = statistics.quantiles(percents, n=4, method="inclusive")
    verdict = f"under {TARGET_PCT}%: {'met' if median < TARGET_PCT else 'missed'}"
    print(f"| {name} | {median:.1f}% | {low:.1f} to {high:.1f}% | {verdict * has_target} |")


def measure_build(units: int, rounds: int) -> None:
    pairs = []
    with tempfile.TemporaryDirectory() as name:
        write_project(folder := Path(name), units)
        build(folder, None)
        for _ in range(rounds):
            # A build on either side of the watched one cancels a drift in the machine's speed.
            before = build(folder, None)
            with daemon() as (process, state):
                watched = build(folder, process)
                active = [name for name, source in sources(state).items() if source["active"]]
            pairs.append((before, watched, build(folder, None)))

    alone = statistics.median(before.wall_secs for before, _, _ in pairs)
    print(f"{units} units in {alone:.1f} s, {rounds} rounds; sources on: {', '.join(active)}\n")
    print("| Figure | Median | Quartiles | Target |\n|---|---|---|---|")
    row(
        "Wall time added",
        [200 * on.wall_secs / (a.wall_secs + b.wall_secs) - 100 for a, on, b in pairs],
    )
    row(
        "Noise: one unwatched build against another",
        [100 * b.wall_secs / a.wall_secs - 100 for a, _, b in pairs],
        has_target=False,
    )
    row(
        "The daemon's CPU time, as a share of the build's",
        [100 * on.daemon_cpu_secs / on.build_cpu_secs for _, on, _ in pairs],
    )


def measure_flood() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_flood(folder := Path(name))
        with daemon() as (process, state):
            start = cpu_secs(process)
            subprocess.run([sys.executable, "-c", FLOOD], cwd=folder, check=True)
            flood_secs, counts = cpu_secs(process) - start, sources(state)["fanotify"]
            rss_mib = process.memory_info().rss / 2**20
    print(
        f"\n{FLOOD_FILES:,} opens of different documents: {counts['events']:,} events, "
        f"{counts['dropped']} overflows, {flood_secs:.2f} s of the daemon's CPU, "
        f"{rss_mib:.0f} MiB RSS after."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=100, help="C files in the build")
    parser.add_argument("--rounds", type=int, default=7, help="at least 2")
    options = parser.parse_args()
    measure_build(options.units, options.rounds)
    measure_flood()
    print(f"Load average: {os.getloadavg()[1]:.1f}.")


if __name__ == "__main__":
    main()
