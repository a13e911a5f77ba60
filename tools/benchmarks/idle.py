"""What an idle daemon costs beside 1,000 sleeping processes."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from dipecs_daemon.control.client import Client, daemon_answers
from dipecs_daemon.control.messages import GetStatus
from tests.support import desktop
from tools.benchmarks.sleepers import sleepers

#: Long enough for the first window to close and its recheck to find nothing.
SETTLE_SECS = 20
RSS_TARGET_MIB = 36


@contextlib.contextmanager
def _desktop() -> Iterator[dict[str, str]]:
    """A private bus and display, so that the desktop sources are on too."""
    with desktop.notification_bus() as bus, desktop.x11_desktop() as display:
        yield desktop.without_desktop() | bus.env | display.env


def _cpu_secs(pid: int) -> float:
    """schedstat counts nanoseconds, where stat counts whole ticks."""
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def _measure(
    scope: int, env: dict[str, str], disabled: list[str], secs: int, has_status_bar: bool
) -> list[float | str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.toml").write_text(f"sources.disabled = {disabled}")
        (folder / "events").touch()
        command = [
            *(sys.executable, "-m", "dipecs_daemon.dipecsd", "--no-daemon", f"--scope={scope}"),
            *(f"--state-dir={folder}/state", f"--config={folder}/config.toml"),
            f"--events={folder}/events",
        ]
        with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as daemon:
            try:
                while not daemon_answers(folder / "state/control.sock"):
                    if daemon.poll() is not None:
                        sys.exit("dipecsd did not start")
                    time.sleep(0.1)
                time.sleep(SETTLE_SECS)
                process = psutil.Process(daemon.pid)
                cpu, written = _cpu_secs(daemon.pid), process.io_counters().write_bytes
                for _ in range(secs):
                    if has_status_bar:
                        subprocess.run(["date"], stdout=subprocess.DEVNULL, check=True)
                    time.sleep(1)
                cpu = _cpu_secs(daemon.pid) - cpu
                written = process.io_counters().write_bytes - written
                rss = process.memory_info().rss / 2**20
                with Client(folder / "state/control.sock") as client:
                    sources = client.call(GetStatus()).sources
            finally:
                daemon.terminate()
    return [100 * cpu / secs, rss, written, ", ".join(n for n, s in sources.items() if s.active)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--secs", type=int, default=60)
    secs = parser.parse_args().secs
    print(
        "| Setup | CPU, % of a core | RSS, MiB | Bytes written | Sources on |",
        "|---|---|---|---|---|",
        sep="\n",
    )
    setups = [
        ("Every source", [], False, 0.1),
        ("Scanning, as without privilege", ["ebpf", "proc_events", "fanotify"], False, 0.2),
        ("Every source, and a command each second", [], True, 0.1),
    ]
    with sleepers(1000) as scope, _desktop() as env:
        for label, disabled, has_status_bar, cpu_target in setups:
            cpu, rss, written, sources = _measure(scope, env, disabled, secs, has_status_bar)
            cells = (
                f"{cpu:.3f} ({_verdict(float(cpu) <= cpu_target)}: {cpu_target})",
                f"{rss:.1f} ({_verdict(float(rss) <= RSS_TARGET_MIB)}: {RSS_TARGET_MIB})",
                f"{written} ({_verdict(not written)}: 0)",
            )
            print(f"| {label} | {' | '.join(cells)} | {sources} |", flush=True)


def _verdict(met: bool) -> str:
    return "met" if met else "missed"


if __name__ == "__main__":
    main()
