"""The processing task: takes events and advice from the bus to their owners' seats."""

import contextlib
import logging
from collections.abc import Sequence

import trio

from dipecs_core import Advice, Envelope
from dipecs_daemon.pipeline.owner import OwnerPipeline
from dipecs_daemon.runtime import Runtime
from dipecs_spec import Trigger
from dipecs_spec.raw import FileSystemAccess, ResourceState, SystemState

#: Events handled in one go before the socket and the sources get a turn.
_BURST = 128
_ADVICE_AT_ONCE = 4

log = logging.getLogger(__name__)


async def process(
    runtime: Runtime, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    async with trio.open_nursery() as tasks:
        runtime.go_live(tasks)
        tasks.start_soon(_take_advice, runtime, tasks)
        task_status.started()
        while True:
            envelopes = await runtime.bus.receive_raw_events()
            runtime.troubles.check_clock()
            for number, envelope in enumerate(envelopes, 1):
                _deliver(runtime, envelope)
                if number % _BURST == 0:
                    await trio.lowlevel.cancel_shielded_checkpoint()


async def finish(runtime: Runtime, grace_secs: float) -> None:
    """Decide the open windows, undo every change, and save what was learned."""
    await trio.lowlevel.checkpoint()
    for envelope in runtime.bus.take_raw_events():
        _deliver(runtime, envelope)
    runtime.bus.close()
    async with trio.open_nursery() as nursery:
        for seat in list(runtime.seats.values()):
            await nursery.start(seat.close_window)
            nursery.start_soon(seat.decider.stop, grace_secs)
    for seat in list(runtime.seats.values()):
        seat.decider.is_held = True
        await seat.decider.stop()
        await seat.host.undo()
    try:
        for seat in runtime.seats.values():
            seat.habits.save()
        runtime.cost.save()
    except OSError as error:
        log.warning("what was learned could not be saved: %s", error)


async def _take_advice(runtime: Runtime, nursery: trio.Nursery) -> None:
    slots = trio.Semaphore(_ADVICE_AT_ONCE)

    async def consider(advice: Advice) -> None:
        seat = runtime.seat(runtime.uid if advice.owner is None else advice.owner)
        await seat.decider.consider(Trigger.ADVICE, advice.batch, seat.situation)
        slots.release()

    with contextlib.suppress(trio.ClosedResourceError):
        while True:
            await slots.acquire()
            nursery.start_soon(consider, await runtime.bus.receive_intent())


def _deliver(runtime: Runtime, envelope: Envelope) -> None:
    try:
        for seat in _seats_for(runtime, envelope):
            seat.accept(envelope)
    except Exception:
        log.exception("an event from %s could not be handled", envelope.source)
        runtime.bus.dropped[envelope.source] += 1


def _seats_for(runtime: Runtime, envelope: Envelope) -> Sequence[OwnerPipeline]:
    event, owner = envelope.event, envelope.owner
    if owner is not None:
        if isinstance(event, FileSystemAccess) and runtime.hides(owner, event.file_path):
            return []
        return [runtime.seat(owner)]
    if isinstance(event, SystemState | ResourceState):
        runtime.machine_state[type(event)] = envelope
        return [seat for seat in runtime.seats.values() if isinstance(seat.owner, int)]
    if isinstance(event, FileSystemAccess) and runtime.hides(runtime.uid, event.file_path):
        return []
    return [runtime.seat(runtime.uid)]
