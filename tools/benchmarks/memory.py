"""Major faults at app switches: under the kernel alone, and with DiPECS.

Runs in the QEMU guest of ``tools.guest``, and needs the usage log in ``DIPECS_TEST_DATA``.
"""

import argparse
import contextlib
import json
import os
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dipecs_agent.evaluation import merge_repeats
from dipecs_agent.model.next_app import NextAppModel
from dipecs_agent.usage_table.reader import read_usage
from dipecs_core.stores.database import Database
from dipecs_daemon.paths import DaemonPaths
from dipecs_daemon.pipeline.model_store import StoredModel
from tools import guest
from tools.benchmarks.memory_app import build

#: Working sets in MiB, a hundredth of what such apps have. These are the log's ten most used.
SIZES = {
    "google-chrome": 12,
    "microsoft-teams": 9,
    "microsoft-outlook": 6,
    "microsoft-powerpoint": 6,
    "microsoft-excel": 5,
    "microsoft-word": 5,
    "adobe-acrobat": 5,
    "native": 3,
    "windows-explorer": 2,
    "notepad": 1,
}
LAYOUTS = {"A cgroup for each app": True, "One cgroup for all apps": False}
OVERCOMMIT = 1.5
DWELL_SECS = 12
WARM_UP = 6
#: These sources have nothing to tell here, and are slow to start under emulation.
CONFIG = 'sources.disabled = ["ebpf", "binder", "fanotify", "notifications", "screen", "focus"]'

Uses = Sequence[tuple[str, int]]
Row = dict[str, Any]


def logged_uses() -> Uses:
    path = Path(os.environ["DIPECS_TEST_DATA"], "usage/awt_desktop.tsv.gz")
    [uses] = read_usage(path).users.values()
    named = ((re.sub(r"\W", "-", app.lower()), time_ms) for app, time_ms in uses)
    return merge_repeats(use for use in named if use[0] in SIZES)


def steps(uses: Uses, runs: int, switches: int) -> list[Row]:
    """The logged order, then an order that defies all the model knows.

    A random order faults several times as often, so fewer switches say as much.
    """
    names = ["warm-up"] * WARM_UP
    names += [f"logged {run + 1}" for run in range(runs) for _ in range(switches)]
    names += [f"random {run + 1}" for run in range(runs) for _ in range(switches // 2)]
    chance = random.Random(1)
    result: list[Row] = []
    for name, (app, time_ms) in zip(names, uses[: len(names)], strict=True):
        if name.startswith("random"):
            app = chance.choice([each for each in SIZES if each != result[-1]["app"]])
        result.append({"run": name, "app": app, "time_ms": time_ms})
    return result


def write_model(state: Path, uses: Uses) -> None:
    model = NextAppModel()
    for use in uses:
        model.observe(*use)
    state.mkdir()
    with contextlib.closing(Database(DaemonPaths.of(state).database)) as database:
        table = database.table("models", 0, StoredModel)
        table["next-app"] = StoredModel(model.dumps(), uses[-1][1])


def session(folder: Path, own_cgroups: bool, options: argparse.Namespace) -> list[Row]:
    """The model is taught the first half of the log, and the switches come from the second."""
    folder.mkdir()
    uses = logged_uses()
    start = len(uses) // 2
    write_model(folder / "state", uses[:start])
    (folder / "config.toml").write_text(options.config.read_text() if options.config else CONFIG)
    plan = {
        "program": str(build(folder)),
        "state": str(folder / "state"),
        "config": str(folder / "config.toml"),
        "verbose": options.verbose,
        "apps": {app: (mib * 768, mib * 256) for app, mib in SIZES.items()},
        "limit_kib": int(sum(SIZES.values()) * 1024 / OVERCOMMIT),
        "own_cgroups": own_cgroups,
        "dwell_secs": DWELL_SECS,
        "steps": steps(uses[start:], options.runs, options.switches),
    }
    (folder / "plan.json").write_text(json.dumps(plan))
    command = [sys.executable, "-m", "tools.benchmarks.memory_session", str(folder / "plan.json")]
    with (folder / "output").open("wb") as output:
        status = guest.run(
            command, kernel=options.kernel, timeout_secs=3600, virtual_time=True, output=output
        )
    text = (folder / "output").read_text()
    if status or options.verbose:
        print(text, file=sys.stderr)
    if status:
        sys.exit(f"the session ended with status {status}")
    return [json.loads(line) for line in text.splitlines() if line.startswith('{"arm"')]


def totals(rows: Sequence[Row], arm: str, runs: Sequence[str]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for row in rows:
        if row["arm"] == arm and row["run"] in runs:
            sums.update({key: row[key] for key in ("faults", "swap_in", "swap_out", "disk")})
    return sums


def print_order(order: str, rows: Sequence[Row], most: float) -> None:
    runs = list(dict.fromkeys(row["run"] for row in rows if row["run"].startswith(order)))
    for label, chosen in [*((run, [run]) for run in runs), (f"**{order}, all**", runs)]:
        alone, helped = totals(rows, "kernel", chosen), totals(rows, "dipecs", chosen)
        if alone["faults"]:
            ratio = helped["faults"] / alone["faults"] - 1
            change, verdict = f"{ratio:+.0%}", "met" if ratio <= most else "MISSED"
        else:
            change, verdict = "", "NOT SHOWN, as the kernel alone had no faults"
        target = f"{most:+.0%}: {verdict}" if chosen is runs else ""
        moved = (f"{alone[k] >> 10} / {helped[k] >> 10}" for k in ("swap_in", "swap_out", "disk"))
        cells = (f"{alone['faults']:,} / {helped['faults']:,}", change, *moved, target)
        print(f"| {label} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks.memory", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--switches", type=int, default=50, help="in each logged run")
    parser.add_argument("--config", type=Path, help="for dipecsd")
    parser.add_argument("--kernel", metavar="PACKAGE")
    parser.add_argument("--verbose", action="store_true", help="show each switch and decision")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        sessions = {
            layout: pool.submit(session, Path(folder, f"own-{own}"), own, options)
            for layout, own in LAYOUTS.items()
        }
        results = {layout: each.result() for layout, each in sessions.items()}
    print("Each pair is the kernel alone / the kernel with DiPECS. Traffic is in MiB.")
    for layout, rows in results.items():
        print(f"\n{layout}:\n")
        print("| Run | Major faults | Change | Swap in | Swap out | Disk read | Target |")
        print("|---|---|---|---|---|---|---|")
        print_order("logged", rows, -0.30)
        print_order("random", rows, 0.05)


if __name__ == "__main__":
    main()
