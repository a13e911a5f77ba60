"""Whether the eBPF filter counts every short-lived process, and how fast its ring is drained."""

import ctypes
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import cffi
import trio

from dipecs_collector._native import lib
from dipecs_collector.linux.process_filter import MAPS, ProcessFilter
from dipecs_collector.linux.ring import Ring
from dipecs_spec.protocols.sources import Unavailable

PROCESSES = 10_000
ROUNDS = 21
_EXECS = 100
_RECORD_BYTES = 16
_STORM = """
import os, shutil, sys
true = shutil.which("true")
for _ in range(int(sys.argv[1])):
    os.waitpid(os.posix_spawn(true, ["true"], {}), 0)
"""


async def report_misses(ring: Ring, kernel: ProcessFilter) -> None:
    command = [sys.executable, "-IS", "-c", _STORM, str(PROCESSES // 2)]
    kernel.take_short_lived()
    start, position = time.monotonic(), ring.mapped.producer[0]
    async with trio.open_nursery() as storms:
        storms.start_soon(trio.run_process, command)
        storms.start_soon(trio.run_process, command)
    seconds, counted = time.monotonic() - start, kernel.take_short_lived()
    records = (ring.mapped.producer[0] - position) // _RECORD_BYTES
    print("| Processes | A second | Counted | Records sent | Target |")
    print("|---|---|---|---|---|")
    print(
        f"| {PROCESSES:,} | {PROCESSES / seconds:,.0f} | {counted:,} | {records} "
        f"| none missed: {'missed' if counted < PROCESSES else 'met'} |\n"
    )


def fill_ring(kernel: ProcessFilter) -> None:
    """Each exec of a followed process is a record."""
    command = ["sh", "-c", f"read line; exec {'env ' * _EXECS} true"]
    for _ in range(PROCESSES // _EXECS):
        with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
            kernel.followed.add(child.pid)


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
        async with ring.written_by("processes", MAPS) as descriptors:
            kernel = ProcessFilter(descriptors)
            kernel.limit_to_scope()
            kernel.in_scope.add(os.getpid())
            await report_misses(ring, kernel)
            fill_ring(kernel)
            await report_rates(ring)
    except Unavailable as why:
        print(f"Not measured: {why.reason}.")


if __name__ == "__main__":
    trio.run(main)
