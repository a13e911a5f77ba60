"""Storms of forks, opens and events: at ten times the usual rate, and until some are lost."""

import contextlib
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import attrs

from dipecs_collector.linux.clock import now_ms
from tests.support.daemon import foreground, notification, scoped_daemon, sleeper
from tools.faults.finding import Finding
from tools.faults.gauges import holdings, peak_rss_mib, secs_until

SECS, QUICK_SECS = 20, 2
#: Ten times those of the parallel build in tools/benchmarks/cost.py.
EXECS_PER_SEC, OPENS_PER_SEC = 400, 25_000
#: Ten times a window's capacity in a window's length.
EVENTS_PER_SEC = 1000
#: More than the kernel's queues hold: 32,768 records in the ring, 16,384 in fanotify's.
RING_FORKS, CONNECTOR_FORKS, OPENS, EVENTS = 34_000, 8000, 40_000, 20_000
GROWTH_MIB, STATUS_SECS = 16, 1

_PACED = """
import os, signal, sys, time
from pathlib import Path
signal.signal(signal.SIGCHLD, signal.SIG_DFL)
count, rate, done = int(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3])
began = time.monotonic()
for n in range(count):
    {}
    if (early := began + n / rate - time.monotonic()) > 0.005:
        time.sleep(early)
done.write_text(str(time.monotonic() - began))
time.sleep(600)
"""
_EXECS = _PACED.format("os.waitpid(os.posix_spawn(sys.argv[4], ['true'], {}), 0)")
_OPENS = _PACED.format(f"os.close(os.open(f'{{sys.argv[4]}}/{{n % {OPENS}}}.pdf', 0))")
_FORKS = 'n=0; while [ $n -lt "$1" ]; do (:); n=$((n + 1)); done; echo 0 >"$2"'


@attrs.define
class _Storm:
    """Asks for the status all through one storm."""

    daemon: Any
    source: str
    rss_mib: float
    before: Any
    worst_secs: float = 0

    @classmethod
    def on(cls, daemon: Any, source: str) -> "_Storm":
        before = daemon.status().sources[source]
        Path(f"/proc/{daemon.process.pid}/clear_refs").write_text("5")  # resets the peak
        return cls(daemon, source, holdings(daemon.process.pid).rss_mib, before)

    def counts(self) -> tuple[int, int]:
        """Seen and dropped since the storm began."""
        began = time.monotonic()
        now = self.daemon.status().sources[self.source]
        self.worst_secs = max(self.worst_secs, time.monotonic() - began)
        return now.events - self.before.events, now.dropped - self.before.dropped

    def until(self, condition: Callable[[int, int], object], secs: float = 60) -> bool:
        return secs_until(lambda: condition(*self.counts()), secs) is not None

    @contextlib.contextmanager
    def unheard(self) -> Iterator[None]:
        self.daemon.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.daemon.process.send_signal(signal.SIGCONT)

    def findings(self, what: str, counted: str, target: str, met: bool) -> Iterator[Finding]:
        yield Finding(what, counted, target, met)
        growth = peak_rss_mib(self.daemon.process.pid) - self.rss_mib
        yield Finding(
            "… peak RSS, and the slowest `status`",
            f"{growth:+.1f} MiB, {self.worst_secs * 1000:.0f} ms",
            f"+{GROWTH_MIB} MiB, {STATUS_SECS} s",
            growth <= GROWTH_MIB and self.worst_secs <= STATUS_SECS,
        )


@contextlib.contextmanager
def _started(folder: Path, *disabled: str) -> Iterator[Any]:
    with TemporaryDirectory(dir=folder) as name, scoped_daemon(Path(name)) as daemon:
        yield daemon.start(config=f"sources.disabled = {list(disabled)}")


def _start(daemon: Any, code: str, count: int, rate: float, argument: object) -> Callable[[], str]:
    """Returns what tells the storm's length in seconds, once it is over."""
    done = daemon.log.with_name("done")
    done.write_text("")
    daemon.scope.start(sys.executable, "-ISc", code, count, rate, done, argument)
    return lambda: str(done.read_text())


def _forks(folder: Path, secs: int) -> Iterator[Finding]:
    with _started(folder) as daemon:
        storm, count = _Storm.on(daemon, "ebpf"), EXECS_PER_SEC * secs
        took = _start(daemon, _EXECS, count, EXECS_PER_SEC, shutil.which("true"))
        met = storm.until(lambda seen, _: took() and seen >= 2 * count, 60 + 10 * secs)
        (seen, dropped), rate = storm.counts(), count / float(took() or "inf")
        yield from storm.findings(
            f"{count:,} short commands, {EXECS_PER_SEC} a second",
            f"{rate:.0f} a second; {seen:,} execs and exits seen, {dropped} dropped",
            "at that rate, none lost",
            met and not dropped and rate >= 0.9 * EXECS_PER_SEC,
        )
        yield from _unheard_forks(daemon, "ebpf", RING_FORKS)
    with _started(folder, "ebpf") as daemon:
        yield from _unheard_forks(daemon, "proc_events", CONNECTOR_FORKS)


def _unheard_forks(daemon: Any, source: str, count: int) -> Iterator[Finding]:
    storm, done = _Storm.on(daemon, source), daemon.log.with_name("forked")
    with storm.unheard():
        daemon.scope.start("sh", "-c", _FORKS, "sh", count, done)
        secs_until(done.exists, 300)
        daemon.scope.start(sleeper(done.parent, "latecomer"), 600)
    # The connector tells of a fork and an exit, and the ring of an exit. Both hear the whole
    # machine, so other work adds to the sum.
    sent = count * (2 if source == "proc_events" else 1)
    met = storm.until(lambda seen, dropped: dropped and seen + dropped >= sent)
    found = secs_until(lambda: "AppLaunched latecomer\n" in daemon.log.read_text()) is not None
    seen, dropped = storm.counts()
    yield from storm.findings(
        f"{count:,} forks and then a launch, with the daemon stopped ({source})",
        f"{sent:,} sent: {seen:,} seen, {dropped:,} dropped; the launch is "
        + ("found" if found else "missed"),
        "losses add up, and the launch is found",
        met and found,
    )


def _opens(folder: Path, secs: int) -> Iterator[Finding]:
    # Files below /var are the system's, and make no events.
    with TemporaryDirectory(prefix="dipecs-", dir=Path.home()) as documents:
        (first := Path(documents, "0.pdf")).write_text("text")
        for number in range(1, OPENS):
            os.link(first, f"{documents}/{number}.pdf")
        with _started(folder) as daemon:
            storm, count = _Storm.on(daemon, "fanotify"), OPENS_PER_SEC * secs
            took = _start(daemon, _OPENS, count, OPENS_PER_SEC, documents)
            met = storm.until(lambda seen, _: took() and seen, 60 + 10 * secs)
            (seen, dropped), rate = storm.counts(), count / float(took() or "inf")
            yield from storm.findings(
                f"{count:,} opens of documents, {OPENS_PER_SEC:,} a second",
                f"{rate:,.0f} a second; {seen} events made, {dropped} dropped",
                "at that rate, with some events",
                met and rate >= 0.9 * OPENS_PER_SEC,
            )

            storm = _Storm.on(daemon, "fanotify")
            with storm.unheard():
                secs_until(_start(daemon, _OPENS, OPENS, float("inf"), documents), 300)
            met = storm.until(lambda _, dropped: dropped)
            storm.until(lambda *_: False, 1)  # while it works through the queue
            yield from storm.findings(
                f"{OPENS:,} opens with the daemon stopped",
                f"{storm.counts()[1]} dropped (the kernel tells of an overflow, not of its size)",
                "the loss is counted",
                met,
            )


def _rows(first: int, count: int) -> list[object]:
    return [
        notification(f"app{n}", f"See report{n}.pdf") if n % 2 else foreground(f"app{n}")
        for n in range(first, first + count)
    ]


def _opening(number: int) -> object:
    """It closes no window, so these fill one."""
    fields = {"pid": 0, "uid": os.getuid(), "file_path": f"/nonexistent/{number}.pdf"}
    return {"FileSystemAccess": fields | {"timestamp_ms": now_ms(), "access_type": "OpenRead"}}


def _events(folder: Path, secs: int) -> Iterator[Finding]:
    # So that every event in a window is one of the file's.
    with _started(folder, "system", "pressure", "fanotify") as daemon:
        storm, count = _Storm.on(daemon, "events"), EVENTS_PER_SEC * secs
        began, step = time.monotonic(), EVENTS_PER_SEC // 10
        for first in range(0, count, step):
            daemon.send(*_rows(first, step))
            storm.counts()
            time.sleep(max(0, began + first / EVENTS_PER_SEC - time.monotonic()))
        yield from _tally(storm, f"{count:,} events, {EVENTS_PER_SEC:,} a second", count, 0)

        storm, earlier = _Storm.on(daemon, "events"), len(daemon.windows())
        with storm.unheard():
            daemon.send(*map(_opening, range(EVENTS - 1)), foreground("last"))
        yield from _tally(storm, f"{EVENTS:,} events at once", EVENTS, earlier, must_lose=True)


def _tally(
    storm: _Storm, what: str, sent: int, earlier_windows: int, *, must_lose: bool = False
) -> Iterator[Finding]:
    def fates() -> tuple[int, int, int]:
        windows = [line["context"] for line in storm.daemon.windows()[earlier_windows:]]
        decided = sum(len(window["events"]) for window in windows)
        return decided, sum(each.get("dropped_events", 0) for each in windows), storm.counts()[1]

    storm.until(lambda seen, _: seen >= sent, 120)
    secs_until(lambda: sum(fates()) >= sent)
    decided, beyond, dropped = fates()
    yield from storm.findings(
        what,
        f"{decided:,} decided on, {beyond:,} counted by a full window, {dropped:,} by the bus",
        "some are lost, and they add up" if must_lose else "they add up",
        decided + beyond + dropped == sent and (decided < sent or not must_lose),
    )


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    for storms in (_forks, _opens, _events):
        yield from storms(folder, QUICK_SECS if quick else SECS)
