"""The one ring buffer that the BPF programs write to, read in batches."""

import math
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any, Literal, NamedTuple

import attrs
import trio

from dipecs_collector import bpf
from dipecs_collector._native import ffi, lib

# The first record after a quiet spell is read at once. In a storm, records gather for this long.
_GATHER_SECS = 0.025
# One reader drains for all, so a slow one's records wait here: as many as the ring could hold.
_MAX_WAITING = lib.DP_RING_BYTES // 16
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
    """``records`` are pids, negated for an exit, or else tuples in the order of ``Call``."""

    records: list[Any] = attrs.Factory(list)
    lost: int = 0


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
    """Exists in the kernel while a program is attached. Each program has one reading task."""

    def __init__(self) -> None:
        self._waiting: dict[Writer, Batch] = {}
        self._mapping = ExitStack()
        self._turn = trio.Lock()
        self._next_drain = -math.inf

    @asynccontextmanager
    async def written_by(self, writer: Writer) -> AsyncIterator[None]:
        if not self._waiting:
            self.mapped = self._mapping.enter_context(mapped_ring())
            self._batch = ffi.new("struct dp_batch *")
            self._losses: dict[Writer, int] = {"processes": 0, "binder": 0}
        self._waiting[writer] = Batch()
        try:
            with ExitStack() as stack:
                program = bpf.attached(writer, self.mapped)
                await trio.to_thread.run_sync(stack.enter_context, program)
                yield
        finally:
            del self._waiting[writer]
            if not self._waiting:
                self._mapping.close()

    async def receive(self, writer: Writer) -> Batch:
        """Wait for records or losses. Whoever has the turn drains for the other reader too."""
        batch = self._waiting[writer]
        while not (batch.records or batch.lost):
            async with self._turn:
                if not (batch.records or batch.lost):
                    await trio.sleep_until(self._next_drain)
                    await trio.lowlevel.wait_readable(self.mapped.fd)
                    self._drain()
        self._waiting[writer] = Batch()
        return batch

    def _drain(self) -> None:
        batch, losses = self._batch, self.mapped.losses
        has_more = lib.dp_ring_drain(self.mapped, batch)
        self._next_drain = -math.inf if has_more else trio.current_time() + _GATHER_SECS
        pids = ffi.unpack(batch.processes, batch.process_count)
        calls = ffi.buffer(batch.calls, batch.call_count * _CALL.size)
        self._deliver("processes", pids, losses.processes, batch.malformed)
        self._deliver("binder", list(_CALL.iter_unpack(calls)), losses.calls)

    def _deliver(self, writer: Writer, records: Any, total_lost: int, malformed: int = 0) -> None:
        lost = total_lost - self._losses[writer] + malformed
        self._losses[writer] = total_lost
        if (batch := self._waiting.get(writer)) is None:
            return
        batch.lost += lost
        if len(batch.records) < _MAX_WAITING:
            batch.records += records
        else:
            batch.lost += len(records)
