"""Read the ring buffer that the BPF programs share, in batches."""

import math
import struct
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any, Literal, NamedTuple

import attrs
import trio

from dipecs_collector._native import ffi, lib
from dipecs_collector.linux import bpf

#: The pause after Binder calls, which come in floods. A launch waits this long at most.
_GATHER_SECS = 0.025
_CALL = struct.Struct("=QiiIIII")

Writer = Literal["processes", "binder"]


class Call(NamedTuple):
    """``struct dp_call`` of native/records.h."""

    size: int
    pid: int
    target_pid: int
    uid: int
    code: int
    is_oneway: int
    is_to_context_manager: int


@attrs.define
class Batch:
    """The records of one program, and how many were lost since its last batch."""

    data: bytearray = attrs.Factory(bytearray)
    lost: int = 0

    def pids(self) -> Sequence[int]:
        """Return the process records: a pid with its ``dp_report``, or a negated pid."""
        return memoryview(self.data).cast("i")

    def calls(self) -> list[Call]:
        return list(map(Call._make, _CALL.iter_unpack(self.data)))


@contextmanager
def mapped_ring() -> Iterator[Any]:
    ring = ffi.new("struct dp_ring *")
    if error := -lib.dp_ring_open(ring):
        raise bpf.explain(error)
    try:
        yield ring
    finally:
        lib.dp_ring_close(ring)


class Ring:
    """The shared ring buffer, mapped while any program is attached. One task reads each program."""

    def __init__(self) -> None:
        self._waiting: dict[Writer, Batch] = {}
        self._mapping = ExitStack()
        self._turn = trio.Lock()
        self._next_drain = -math.inf

    @asynccontextmanager
    async def written_by(
        self, writer: Writer, maps: Sequence[str] = ()
    ) -> AsyncIterator[list[int]]:
        """Attach a program, and yield the descriptors of its links and then of ``maps``."""
        if not self._waiting:
            self.mapped = self._mapping.enter_context(mapped_ring())
            self._batch = ffi.new("struct dp_batch *")
            self._totals_lost = 0, 0
        self._waiting[writer] = Batch()
        try:
            with ExitStack() as stack:
                program = bpf.attached(writer, self.mapped, maps)
                yield await trio.to_thread.run_sync(stack.enter_context, program)
        finally:
            del self._waiting[writer]
            if not self._waiting:
                self._mapping.close()

    async def receive(self, writer: Writer) -> Batch:
        """Wait for one program's records or losses. Draining also queues the other's records."""
        batch = self._waiting[writer]
        while not (batch.data or batch.lost):
            async with self._turn:
                if not (batch.data or batch.lost):
                    if trio.current_time() < self._next_drain:
                        await trio.sleep_until(self._next_drain)
                    await trio.lowlevel.wait_readable(self.mapped.fd)
                    self._drain()
        self._waiting[writer] = Batch()
        return batch

    def _drain(self) -> None:
        batch = self._batch
        has_more = True
        while has_more:
            has_more = lib.dp_ring_drain(self.mapped, batch)
            self._deliver("processes", batch.processes, batch.process_count)
            self._deliver("binder", batch.calls, batch.call_count)
            self._lose("processes", batch.malformed)
            if batch.call_count:
                self._next_drain = trio.current_time() + _GATHER_SECS
        totals = self.mapped.losses.processes, self.mapped.losses.calls
        self._lose("processes", totals[0] - self._totals_lost[0])
        self._lose("binder", totals[1] - self._totals_lost[1])
        self._totals_lost = totals

    def _deliver(self, writer: Writer, records: Any, count: int) -> None:
        batch = self._waiting.get(writer)
        # One reader drains for both, so without a limit a stalled one's records would pile up.
        if batch is not None and len(batch.data) < lib.DP_RING_BYTES // 4:
            batch.data += ffi.buffer(records[0:count])
        else:
            self._lose(writer, count)

    def _lose(self, writer: Writer, count: int) -> None:
        if writer in self._waiting:
            self._waiting[writer].lost += count
