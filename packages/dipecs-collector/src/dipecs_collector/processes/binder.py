"""The ``binder`` source: the headers of Binder transactions. The payload is never read."""

from pathlib import Path

import trio

from dipecs_collector.linux.clock import now_ms
from dipecs_collector.linux.ring import Call, Ring
from dipecs_spec.host.processes import ProcessTable
from dipecs_spec.protocols.sources import Feed, Unavailable
from dipecs_spec.raw import BinderTransaction

EVENTS_PER_SEC = 100
_MODULES = Path("/sys/module")

# Every Binder object gives these codes the same meaning (IBinder.h). Any other code means what its
# interface says, and the interface's name is in the payload.
_RESERVED_METHODS = {
    int.from_bytes(b"_PNG"): "pingBinder",
    int.from_bytes(b"_DMP"): "dump",
    int.from_bytes(b"_CMD"): "shellCommand",
    int.from_bytes(b"_NTF"): "getInterfaceDescriptor",
    int.from_bytes(b"_EXT"): "getExtension",
    int.from_bytes(b"_PID"): "getDebugPid",
}


def describe(call: Call, processes: ProcessTable, timestamp_ms: int) -> BinderTransaction:
    caller = processes.find(call.pid)
    if call.is_to_context_manager:
        service = "servicemanager"
    else:
        target = processes.find(call.target_pid) if call.target_pid else None
        service = target.app if target else "unknown"
    return BinderTransaction(
        timestamp_ms=timestamp_ms,
        source_pid=call.pid,
        source_uid=call.uid,
        source_package=caller.app if caller else None,
        target_pid=call.target_pid or None,
        target_service=service,
        target_method=_RESERVED_METHODS.get(call.code, "unknown"),
        code=call.code,
        is_oneway=bool(call.is_oneway),
        payload_size=call.size,
    )


class BinderProbe:
    """With ``is_scoped``, only calls from the processes in the table become events."""

    name = "binder"

    def __init__(self, ring: Ring, processes: ProcessTable, *, is_scoped: bool = False) -> None:
        self._ring = ring
        self._processes = processes
        self._is_scoped = is_scoped

    async def run(self, feed: Feed) -> None:
        # A built-in driver is listed there too, because it has parameters.
        if not any(_MODULES.glob("*binder*")):
            raise Unavailable(
                "the kernel has no Binder driver loaded",
                "only Android apps use it; for Waydroid, load binder_linux before dipecsd starts",
            )
        async with self._ring.written_by("binder"):
            feed.ready()
            allowance, then = float(EVENTS_PER_SEC), trio.current_time()
            while True:
                batch = await self._ring.receive("binder")
                now = trio.current_time()
                allowance = min(allowance + (now - then) * EVENTS_PER_SEC, EVENTS_PER_SEC)
                then = now
                calls = self._in_scope(every_call := batch.calls())
                sent = calls[: int(allowance)]
                allowance -= len(sent)
                for call in sent:
                    event = describe(call, self._processes, now_ms())
                    feed.emit(event, call.uid)
                feed.count(len(every_call) - len(calls))
                feed.lost(batch.lost + len(calls) - len(sent))

    def _in_scope(self, calls: list[Call]) -> list[Call]:
        if not self._is_scoped:
            return calls
        known = {pid for pid in {call.pid for call in calls} if self._processes.find(pid)}
        return [call for call in calls if call.pid in known]
