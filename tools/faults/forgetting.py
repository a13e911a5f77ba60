"""A daemon goes on answering while it erases an app from a full history."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dipecs_daemon.control import Client, Forget, GetStatus
from dipecs_daemon.paths import DaemonPaths
from tests.support.daemon import scoped_daemon
from tools.benchmarks.why import RECORDS, fill
from tools.faults.finding import Finding


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    if quick:  # only a long history can hold a daemon up
        return
    with scoped_daemon(folder) as daemon, ThreadPoolExecutor(1) as pool:
        places = DaemonPaths.of(daemon.state)
        fill(places)
        size_mib = places.database.stat().st_size / 2**20
        daemon.start(config=f"keep_records = {2 * RECORDS}")
        assert daemon.records(app="rare")
        with Client(daemon.socket) as asker, Client(daemon.socket) as watcher:
            forgetting, waits = pool.submit(asker.call, Forget(app="rare")), []
            while not forgetting.done():
                began = time.monotonic()
                watcher.call(GetStatus())
                waits.append(time.monotonic() - began)
                time.sleep(0.05)
            forgetting.result()
        yield Finding(
            f"Slowest `status` during `forget`, with {RECORDS:,} records ({size_mib:.0f} MiB)",
            f"{max(waits):.2f} s in {len(waits)} requests",
            "under 1 s, and the app is gone",
            max(waits) < 1 and not daemon.records(app="rare"),
        )
