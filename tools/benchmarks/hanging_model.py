"""What a language model that never answers costs the local decisions.

Two daemons run side by side, one of them with an ``[llm]`` whose server takes requests and stays
silent. They are sent notifications in turn, each timed until its window's line is written.
"""

import contextlib
import json
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

ROUNDS = 60
#: Medians further apart than this count as slower.
MARGIN = 1.1
_WAIT_SECS = 120


@contextlib.contextmanager
def _daemon(folder: Path, config: str) -> Iterator[psutil.Process]:
    folder.mkdir()
    (folder / "events").touch()
    desktop = '[sources]\ndisabled = ["notifications", "screen", "focus"]\n'
    (folder / "config").write_text(f"window_secs = 0.1\n{desktop}{config}")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as scope:
        command = [sys.executable, "-m", "dipecs_daemon.dipecsd", "--no-daemon", "--dry-run"]
        command += ["--scope", str(scope.pid), "--state-dir", str(folder / "state")]
        for flag in ("config", "events", "trace-output"):
            command += [f"--{flag}", str(folder / flag)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                yield psutil.Process(process.pid)
            finally:
                process.terminate()


def _decision_ms(folder: Path, number: int) -> float:
    app, trace = f"sender-{number}.", folder / "trace-output"
    event = {"timestamp_ms": time.time_ns() // 10**6, "package_name": app, "raw_title": ""}
    event |= {"raw_text": "hello", "is_ongoing": False, "has_picture": False}
    size = trace.stat().st_size if trace.exists() else 0
    started = time.perf_counter()
    with (folder / "events").open("a") as events:
        print(json.dumps({"rawEvent": {"NotificationPosted": event}}), file=events)
    while time.perf_counter() - started < _WAIT_SECS:
        time.sleep(0.002)
        with contextlib.suppress(FileNotFoundError), trace.open("rb") as lines:
            lines.seek(size)
            if app.encode() in lines.read():
                return (time.perf_counter() - started) * 1000
    sys.exit("the daemon decided nothing")


def main() -> None:
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        llm = '[llm]\nprovider = "openai_compatible"\nmodel = "silent"\ntimeout_secs = 600\n'
        llm += f'base_url = "http://127.0.0.1:{silent.getsockname()[1]}"\n'
        daemons = {
            name: stack.enter_context(_daemon(root / name, config))
            for name, config in (("none", ""), ("hanging", llm))
        }
        deadline = time.monotonic() + _WAIT_SECS
        while not select.select([silent], [], [], 0)[0]:
            if time.monotonic() > deadline:
                sys.exit("the model was never asked")
            for name in daemons:
                _decision_ms(root / name, 0)
        rounds = [
            [_decision_ms(root / name, number) for name in daemons]
            for number in range(1, ROUNDS + 1)
        ]
        rss = [process.memory_info().rss / 2**20 for process in daemons.values()]
    times = list(zip(*rounds, strict=True))
    alone, hanging = map(statistics.median, times)
    slow = [statistics.quantiles(each, n=10)[-1] for each in times]
    verdict = "met" if hanging <= alone * MARGIN else "missed"
    print("| Measure | No `[llm]` | Model hanging | Target |\n|---|---|---|---|")
    print(
        f"| Event to decision, median | {alone:.0f} ms | {hanging:.0f} ms | no slower: {verdict} |"
    )
    print(f"| Event to decision, 90th percentile | {slow[0]:.0f} ms | {slow[1]:.0f} ms | |")
    print(f"| Resident memory | {rss[0]:.1f} MiB | {rss[1]:.1f} MiB | |")


if __name__ == "__main__":
    main()
