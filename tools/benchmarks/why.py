"""How long ``dipecs why`` takes at the full retention, with the daemon running and stopped."""

import argparse
import contextlib
import io
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import attrs
import psutil

from dipecs_core.stores.database import Database
from dipecs_core.stores.records import RecordStore
from dipecs_daemon.cli import main as dipecs
from dipecs_daemon.clock import now_ms
from dipecs_daemon.control.client import daemon_answers
from dipecs_daemon.paths import DaemonPaths
from dipecs_spec.decisions.records import Signal
from dipecs_spec.ids import random_id
from tools.benchmarks.made_up_decisions import APPS, decisions

RECORDS = 100_000
DIFFERENT = 1000
APART_MS = 60_000
ROUNDS = 9
TARGET_MS = 100
QUESTIONS = {
    "plain": [],
    "plain, as JSON": ["--json"],
    "a common app": [APPS[0]],
    "an app in the oldest record only": ["rare"],
    "an unknown app": ["nothing"],
    "a common outcome": ["--outcome", "acted"],
    "an outcome that never occurs": ["--outcome", "exception"],
    "a common app and that outcome": [APPS[0], "--outcome", "exception"],
    "one day, two months ago": ["--since", "61d", "--until", "60d"],
}
_COPIES = (
    "INSERT INTO decisions SELECT seq + :by, id, owner, time_ms + :ms, outcome,"
    " json_set(body, '$.record_id', id, '$.time_ms', time_ms + :ms), reasoning FROM"
    " (SELECT *, printf('%08x', :by) || substr(record_id, 9) AS id FROM decisions WHERE seq <= :n)",
    "INSERT INTO decision_subjects SELECT subject, time_ms + :ms, seq + :by, owner, outcome"
    " FROM decision_subjects WHERE seq <= :n",
)


def fill(places: DaemonPaths) -> None:
    """A thousand different decisions are stored, and then copied under new ids and times."""
    places.create()
    start_ms = now_ms() - RECORDS * APART_MS
    made = itertools.islice(decisions(os.geteuid(), start_ms), DIFFERENT)
    with contextlib.closing(Database(places.database)) as database:
        store = RecordStore(database, RECORDS + 1000)
        for number, record in enumerate(made):
            store.add(attrs.evolve(record, time_ms=start_ms + number * APART_MS))
        database.read("PRAGMA cache_size=-65536")
        with database.transaction() as connection:
            for shift in range(DIFFERENT, RECORDS, DIFFERENT):
                for copy in _COPIES:
                    connection.execute(copy, {"n": DIFFERENT, "by": shift, "ms": shift * APART_MS})
        rare = (Signal("AppLaunched", "rare"),)
        store.add(attrs.evolve(record, record_id=random_id(), time_ms=start_ms, signals=rare))


@contextlib.contextmanager
def running_daemon(places: DaemonPaths, config: Path) -> Iterator[psutil.Process]:
    """Scoped to a process with no children, so that it has nothing to act on."""
    with contextlib.ExitStack() as stack:
        scope = stack.enter_context(subprocess.Popen(["sleep", "3600"]))
        stack.callback(scope.terminate)
        command = [sys.executable, "-m", "dipecs_daemon.dipecsd", "--no-daemon"]
        command += ["--scope", str(scope.pid), "--state-dir", str(places.state_dir)]
        command += ["--config", str(config)]
        daemon = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(daemon.terminate)
        while not daemon_answers(places.socket):
            if daemon.poll() is not None:
                raise SystemExit("dipecsd did not start")
            time.sleep(0.1)
        yield psutil.Process(daemon.pid)


@attrs.frozen
class Timing:
    median_ms: float
    mean_cpu_ms: float


def measure(places: DaemonPaths, config: Path, daemon: psutil.Process | None) -> dict[str, Timing]:
    """The whole command, from its arguments to its text. The first round does the imports."""

    def clocks() -> tuple[float, float]:
        return time.perf_counter(), time.process_time() + (
            sum(daemon.cpu_times()[:2]) if daemon else 0
        )

    common = ["why", "--state-dir", str(places.state_dir), "--config", str(config)]
    walls: dict[str, list[float]] = {name: [] for name in QUESTIONS}
    cpus: dict[str, list[float]] = {name: [] for name in QUESTIONS}
    for _ in range(ROUNDS + 1):
        for name, arguments in QUESTIONS.items():
            before = clocks()
            with contextlib.redirect_stdout(io.StringIO()):
                dipecs([*common, *arguments], standalone_mode=False)
            for samples, start, end in zip((walls, cpus), before, clocks(), strict=True):
                samples[name].append((end - start) * 1000)
    return {
        name: Timing(statistics.median(walls[name][1:]), statistics.mean(cpus[name][1:]))
        for name in QUESTIONS
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the records")
    kept = parser.parse_args().keep
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        places, config = DaemonPaths.of(kept or Path(folder)), Path(folder, "config.toml")
        config.write_text(f"keep_records = {RECORDS + 1000}\n")  # or the oldest would be trimmed
        if not places.database.exists():
            fill(places)
        size = places.database.stat().st_size
        stopped = measure(places, config, None)
        with running_daemon(places, config) as daemon:
            live = measure(places, config, daemon)
    print(f"{RECORDS:,} records take {size / 2**20:.0f} MiB, {size / RECORDS:,.0f} bytes each.")
    print(f"Median of {ROUNDS} runs, at a load average of {os.getloadavg()[0]:.0f}.\n")
    print(f"| Question | Through the socket | Daemon stopped | Both within {TARGET_MS} ms |")
    print("|---|---|---|---|")
    for name in QUESTIONS:
        both = live[name], stopped[name]
        cells = " | ".join(f"{t.median_ms:.0f} ms (CPU {t.mean_cpu_ms:.0f})" for t in both)
        met = max(timing.median_ms for timing in both) <= TARGET_MS
        print(f"| {name} | {cells} | {'met' if met else 'missed'} |")


if __name__ == "__main__":
    main()
