"""Whether the eBPF source misses short-lived processes, and how fast its ring is drained."""

import ctypes
import statistics
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import cffi
import trio

from dipecs_collector._native import lib
from dipecs_collector.linux.ring import Ring
from dipecs_collector.processes.ebpf import EbpfSource
from dipecs_spec.protocols.sources import Unavailable
from dipecs_spec.raw import RawEvent

PROCESSES = 10_000
ROUNDS = 21
_STORM = """
import os, shutil, sys
true = shutil.which("true")
for _ in range(int(sys.argv[1])):
    print(os.waitpid(os.posix_spawn(true, ["true"], {}), 0)[0])
"""


class Tally:
    """Stands in for the tracker and the feed, to count what the source reports of each pid."""

    def __init__(self) -> None:
        self.execs: Counter[int] = Counter()
        self.exits: Counter[int] = Counter()
        self.batches = self.losses = 0
        self.is_ready = trio.Event()

    def using_source(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def executed(self, pid: int) -> None:
        self.execs[pid] += 1

    def exited(self, pid: int) -> None:
        self.exits[pid] += 1

    def ready(self, note: str | None = None, remedy: str | None = None) -> None:
        self.is_ready.set()

    def count(self, records: int) -> None:
        self.batches += 1

    def lost(self, records: int) -> None:
        self.losses += records

    def rescan(self) -> None: ...
    def standby(self, reason: str) -> None: ...
    def emit(self, event: RawEvent, owner: object = None) -> None: ...


async def storm(count: int) -> list[int]:
    command = [sys.executable, "-IS", "-c", _STORM, str(count)]
    done = await trio.run_process(command, capture_stdout=True)
    return [int(pid) for pid in done.stdout.split()]


async def report_misses() -> None:
    tally = Tally()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(EbpfSource(tally).run, tally)
        await tally.is_ready.wait()
        start = time.monotonic()
        halves: list[int] = []

        async def half() -> None:
            halves.extend(await storm(PROCESSES // 2))

        async with trio.open_nursery() as storms:
            storms.start_soon(half)
            storms.start_soon(half)
        seconds = time.monotonic() - start
        await trio.sleep(0.5)
        nursery.cancel_scope.cancel()
    pids = Counter(halves)
    execs, exits = (pids - tally.execs).total(), (pids - tally.exits).total()
    print("| Processes | A second | Batches | Execs missed | Exits missed | Overflow | Target |")
    print("|---|---|---|---|---|---|---|")
    print(
        f"| {len(halves):,} | {len(halves) / seconds:,.0f} | {tally.batches} | {execs} | {exits} "
        f"| {tally.losses} | none missed: {'missed' if execs or exits else 'met'} |\n"
    )


def per_record_reader(fd: int, pids: list[int], callback: int) -> Callable[[], Awaitable[int]]:
    """libbpf's own reader, which calls back for each record."""
    libbpf = ctypes.CDLL("libbpf.so.1")
    libbpf.ring_buffer__new.restype = ctypes.c_void_p
    reader = ctypes.c_void_p(libbpf.ring_buffer__new(fd, ctypes.c_void_p(callback), None, None))

    async def read() -> int:
        libbpf.ring_buffer__consume(reader)
        return len(pids)

    return read


async def report_rates(ring: Ring) -> None:
    """Every reader turns the same real records into a list of ints: the ring is wound back."""
    await storm(PROCESSES // 2)
    pids: list[int] = []

    def on_record(context: object, pid: list[int], size: int) -> int:
        pids.append(pid[0])
        return 0

    async def in_batches() -> int:
        pids.extend((await ring.receive("processes")).pids())
        return len(pids)

    ffi = cffi.FFI()
    by_cffi: Any = ffi.callback("int(void *, int *, size_t)", on_record)
    arguments = ctypes.c_void_p, ctypes.POINTER(ctypes.c_int), ctypes.c_size_t
    by_ctypes = ctypes.CFUNCTYPE(ctypes.c_int, *arguments)(on_record)
    callbacks = {
        "cffi": int(ffi.cast("uintptr_t", by_cffi)),
        "ctypes": ctypes.cast(by_ctypes, ctypes.c_void_p).value or 0,
    }
    readers = {
        f"libbpf with a {name} callback": per_record_reader(ring.mapped.fd, pids, address)
        for name, address in callbacks.items()
    } | {"Ring.receive": in_batches}
    samples: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(ROUNDS):
        for name, read in readers.items():
            if ring.mapped.producer[0] > lib.DP_RING_BYTES * 0.9:
                sys.exit("Other processes filled the ring. Run this on a quieter machine.")
            ring.mapped.consumer[0] = 0
            pids.clear()
            await trio.sleep(0.03)  # longer than the reader lets records gather
            start = time.process_time()
            count = await read()
            samples[name].append(count / (time.process_time() - start))

    rates = {name: statistics.median(values) for name, values in samples.items()}
    peer = max(rate for name, rate in rates.items() if name != "Ring.receive")
    print("| Reader | Million records a CPU second | Against the faster callback | Target |")
    print("|---|---|---|---|")
    for name, rate in rates.items():
        verdict = f"10 times: {'met' if rate >= 10 * peer else 'missed'}"
        verdict = verdict if name == "Ring.receive" else ""
        print(f"| {name} | {rate / 1e6:.1f} | {rate / peer:.1f} | {verdict} |")


async def main() -> None:
    ring = Ring()
    try:
        async with ring.written_by("processes"):
            await report_rates(ring)
    except Unavailable as why:
        print(f"Not measured: {why.reason}.")
        return
    print()
    await report_misses()


if __name__ == "__main__":
    trio.run(main)
