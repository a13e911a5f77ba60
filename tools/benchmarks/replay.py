"""How ``dipecs replay`` scales: a file of collector rows, and ten times as many."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TARGET_PER_SEC = 20_000
_TEXTS = ("See you at six", "Kim sent a file: notes.pdf", "Your code is 481516", "晚上一起吃饭吗")


def _made_up_rows() -> Iterator[dict[str, Any]]:
    """A phone's mix, an event every two seconds or so."""
    chance, now = random.Random(0), 0
    for _ in range(2000):
        now += chance.randrange(4000)
        app = {"timestamp_ms": now, "package_name": f"org.example.app{chance.randrange(20)}"}
        text = {"raw_title": "Kim", "raw_text": chance.choice(_TEXTS)}
        event = chance.choice(
            [
                {"AppTransition": app | {"transition": "Foreground"}},
                {"AppTransition": app | {"transition": "Background"}},
                {"NotificationPosted": app | text | {"is_ongoing": False, "has_picture": False}},
                {"ScreenState": {"timestamp_ms": now, "state": "Interactive"}},
            ]
        )
        yield {"timestampMs": now, "source": "benchmark", "rawEvent": event}


def _write(path: Path, rows: list[dict[str, Any]], copies: int) -> None:
    """Each copy follows the last in time."""
    span = max(row["timestampMs"] for row in rows) - min(row["timestampMs"] for row in rows) + 1
    with path.open("w") as file:
        for copy in range(copies):
            for row in rows:
                moved = row | {"timestampMs": row["timestampMs"] + copy * span}
                file.write(json.dumps(moved, separators=(",", ":")) + "\n")


def _replay(path: Path, flags: list[str]) -> tuple[dict[str, Any], float, float]:
    """The summary, the wall time with start-up, and the peak RSS in MiB."""
    command = [sys.executable, "-m", "dipecs_daemon.cli", "replay", str(path), "--json", *flags]
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        secs = time.perf_counter() - started
        output.seek(-300, os.SEEK_END)
        summary = json.loads(output.read().splitlines()[-1])["summary"]
    return summary, secs, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="collector rows; default: made-up ones")
    parser.add_argument("--copies", type=int, default=20)
    options = parser.parse_args()
    lines = options.file.read_text().splitlines() if options.file else None
    rows = list(map(json.loads, lines) if lines else _made_up_rows())
    print("| Windows | Events | Seconds | Events a second | Peak RSS, MiB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        paths = {
            copies: Path(folder, str(copies)) for copies in (options.copies, options.copies * 10)
        }
        for copies, path in paths.items():
            _write(path, rows, copies)
        for label, flags in (("early close", []), ("fixed", ["--fixed-windows"])):
            for path in paths.values():
                summary, secs, rss = _replay(path, flags)
                rate = summary["events"] / secs
                verdict = "met" if rate >= TARGET_PER_SEC else "missed"
                print(
                    f"| {summary['windows']:,}, {label} | {summary['events']:,} | {secs:.1f} "
                    f"| {rate:,.0f} ({verdict}) | {rss:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
