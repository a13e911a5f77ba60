"""The CPU time of a steady ``ProcReader.scan()`` beside ``psutil.process_iter``."""

import resource
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack

import psutil

from dipecs_collector.proc_reader import ProcReader, ScanMethod
from tools.benchmarks.sleepers import sleepers

SLEEPERS = 1000
ROUNDS = 41
FIELDS = [
    "pid",
    "ppid",
    "name",
    "status",
    "create_time",
    "memory_info",
    "cpu_times",
    "num_threads",
    "uids",
]


def reader_with_limit(descriptors: int) -> ProcReader:
    """A reader takes its share of the descriptors from the limit that it finds when made."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(descriptors, hard), hard))
    try:
        return ProcReader(use_bpf=False)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def median_cpu_secs(ways: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The ways take turns, so that each meets the same noise and none finds its caches warm."""
    samples: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS + 1):
        for name, way in ways.items():
            start = time.process_time()
            way()
            samples[name].append(time.process_time() - start)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def main() -> None:
    with sleepers(SLEEPERS), ExitStack() as stack:
        best = stack.enter_context(ProcReader())
        ways: dict[str, Callable[[], object]] = {
            "psutil.process_iter": lambda: list(psutil.process_iter(FIELDS)),
            "/proc, ulimit -n 8192": stack.enter_context(reader_with_limit(8192)).scan,
            "/proc, ulimit -n 1024": stack.enter_context(reader_with_limit(1024)).scan,
        }
        if best.method is ScanMethod.TASK_ITERATOR:
            ways[best.method] = best.scan
        processes = len(psutil.pids())
        seconds = median_cpu_secs(ways)

    peer = seconds["psutil.process_iter"]
    print(f"{processes} processes, median of {ROUNDS} scans\n")
    print("| Way | CPU ms a scan | µs a process | Share of psutil | Target |")
    print("|---|---|---|---|---|")
    for name, cost in seconds.items():
        target = 100 if name == ScanMethod.TASK_ITERATOR else 20
        verdict = f"1/{target}: {'met' if peer / cost >= target else 'missed'}"
        print(
            f"| {name} | {cost * 1e3:.2f} | {cost * 1e6 / processes:.2f} "
            f"| 1/{peer / cost:.1f} | {'' if cost is peer else verdict} |"
        )
    if best.stepped_down:
        print(f"\nThe task iterator was not measured: {best.stepped_down.reason}.")


if __name__ == "__main__":
    main()
