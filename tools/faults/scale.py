"""What ten times as many processes cost."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from tests.support.daemon import Daemon, foreground, sleeper, wait_for
from tools.benchmarks.sleepers import sleepers
from tools.faults.finding import Finding
from tools.faults.gauges import cpu_secs, holdings

FEW, QUICK_FEW = 1000, 100
#: The last recheck before the measurement, and then two full scans at their slowest pace.
SETTLE_SECS, IDLE_SECS = 20, 60
DECISIONS = 10
MOST_TIMES = 10
#: Without these there is no eBPF, task iterator or fanotify.
_UNPRIVILEGED = ["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin"]
_APPS = "editor", "viewer"


def _costs(folder: Path, *, scanning: bool, quick: bool) -> dict[str, float]:
    with TemporaryDirectory(dir=folder) as name:
        daemon = Daemon(Path(name), SimpleNamespace(pid=os.getpid()))
        if scanning:
            daemon.config.write_text("sources.disabled = ['proc_events']")
            command = daemon.command
            daemon.command = lambda *flags: [*_UNPRIVILEGED, *command(*flags)]
        with contextlib.ExitStack() as stack:
            pid = daemon.start().process.pid
            stack.callback(daemon.stop)
            start = cpu_secs(pid)
            if daemon.status().sources["ebpf"].active == scanning:
                raise RuntimeError("eBPF must be on for one daemon, and off for the other")

            time.sleep(0 if quick else SETTLE_SECS)
            idle, idle_secs = cpu_secs(pid), 1.5 if quick else IDLE_SECS
            time.sleep(idle_secs)
            idle = cpu_secs(pid) - idle

            def switch(number: int) -> None:
                app, decided = _APPS[number % 2], len(daemon.windows())
                daemon.send(foreground(app))
                wait_for(lambda: len(daemon.windows()) > decided)

            switch(1)  # the first decision imports what it needs
            decisions, count = cpu_secs(pid), 1 if quick else DECISIONS
            for number in range(count):
                switch(number)
            return {
                "CPU to start, s": start,
                "CPU at idle, % of a core": 100 * idle / idle_secs,
                "CPU for a decision, ms": 1000 * (cpu_secs(pid) - decisions) / count,
                "RSS, MiB": holdings(pid).rss_mib,
            }


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    few = QUICK_FEW if quick else FEW
    costs = {}
    with contextlib.ExitStack() as stack:
        for app in _APPS:
            stack.callback(stack.enter_context(subprocess.Popen([sleeper(folder, app), "1h"])).kill)
        for count in (few, 10 * few):
            with sleepers(count):
                for scanning in (False, True):
                    costs[scanning, count] = _costs(folder, scanning=scanning, quick=quick)
    for scanning in (False, True):
        for what, low in costs[scanning, few].items():
            high = costs[scanning, 10 * few][what]
            if not (quick and "idle" in what):  # a moment of idling measures only noise
                yield Finding(
                    f"{'Scanning' if scanning else 'With eBPF'}: {what}",
                    f"{low:.3g} at {few:,} processes, {high:.3g} at {10 * few:,}: "
                    f"{high / low:.1f} times",
                    f"{MOST_TIMES} times at most",
                    high <= MOST_TIMES * low,
                )
