"""Asks a language model about windows that are decided already. Its answer is a new decision."""

import logging

import attrs
import trio

from dipecs_agent.llm import DailyRequests, LlmBackend, LlmClient, LlmSetupError, NotAsked, Question
from dipecs_core import deciding
from dipecs_daemon.clock import now_ms
from dipecs_daemon.pipeline.decider import empty_context
from dipecs_daemon.runtime import Runtime
from dipecs_spec import (
    DecisionRecord,
    DecisionRoute,
    Gate,
    IntentBatch,
    Owner,
    Routing,
    Situation,
    StructuredContext,
    Trigger,
    random_id,
)

#: An answer is late this long after its time-out, as when the machine slept in between.
_SLACK_SECS = 5

log = logging.getLogger(__name__)


async def run(runtime: Runtime) -> None:
    settings = runtime.config.llm
    assert settings is not None
    try:
        client = await trio.to_thread.run_sync(LlmClient, settings)
    except LlmSetupError as error:
        log.error("the language model is off: %s", error)
        return
    spending = runtime.database.table("switches", runtime.uid, DailyRequests)
    desk = _Desk(runtime, LlmBackend(client, spending, random_id), settings.timeout_secs)
    runtime.advisers.append(desk.hear)
    log.info("%s will be asked where the local model is unsure", settings.provider)
    try:
        await desk.run()
    finally:
        runtime.advisers.remove(desk.hear)


@attrs.frozen
class _Case:
    owner: Owner
    context: StructuredContext
    situation: Situation
    question: Question
    erasures: int


class _Desk:
    """One request at a time. Meanwhile only each owner's latest window waits."""

    def __init__(self, runtime: Runtime, consultant: LlmBackend, timeout_secs: float) -> None:
        self._runtime = runtime
        self._consultant = consultant
        self._patience_ms = (timeout_secs + _SLACK_SECS) * 1000
        self._waiting: dict[Owner, _Case] = {}
        self._arrived = trio.Event()
        self._last_refusal: dict[Owner, NotAsked | None] = {}

    def hear(self, context: StructuredContext, record: DecisionRecord) -> None:
        owner, situation = record.owner, record.situation
        seat = self._runtime.seat(owner)
        # A user whose own [llm] settings are stricter than the daemon's is not asked about.
        if situation is None or seat.decider.paused or seat.config.llm != self._runtime.config.llm:
            return
        question = self._consultant.question(context, situation)
        if isinstance(question, Question):
            self._waiting[owner] = _Case(owner, context, situation, question, seat.erasures)
            self._arrived.set()
        elif question is NotAsked.PRIVATE:
            self._runtime.bus.push_intent(self._consultant.not_asked(context, question), owner)

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived = trio.Event()
            while self._waiting:
                await self._consult(self._waiting.pop(next(iter(self._waiting))))

    async def _consult(self, case: _Case) -> None:
        consultant, owner = self._consultant, case.owner
        if self._runtime.seat(owner).decider.paused or self._is_stale(
            case, case.context.window_end_ms
        ):
            return
        asked_ms = now_ms()
        last, refusal = self._last_refusal.get(owner), consultant.admit(asked_ms)
        self._last_refusal[owner] = refusal
        if refusal:
            if refusal is not last:  # one record says it for all the windows that follow
                self._runtime.bus.push_intent(consultant.not_asked(case.context, refusal), owner)
            return
        try:
            batch = await consultant.ask(case.question, case.context, case.situation, now_ms)
        except trio.Cancelled:
            # What was sent must be on record, and the bus may be about to close.
            with deciding(
                self._runtime.records, owner, Trigger.ADVICE, empty_context()
            ) as decision:
                batch = self._dropped(case, "DiPECS stopped, or [llm] changed, before it answered")
                decision.judge(batch, Gate(settings=self._runtime.config.policy))
            raise
        if error := batch.routes[0].error:
            log.warning("the language model failed: %s", error)
        if self._was_erased(case) or (not error and self._is_stale(case, asked_ms)):
            batch = self._dropped(case, "its answer came too late, and was dropped")
        self._runtime.bus.push_intent(batch, owner)

    def _is_stale(self, case: _Case, since_ms: int) -> bool:
        situation = self._runtime.seat(case.owner).situation()
        return (
            self._was_erased(case)
            or now_ms() - since_ms > self._patience_ms
            or situation.away
            or situation.focused != case.situation.focused
        )

    def _was_erased(self, case: _Case) -> bool:
        return self._runtime.seat(case.owner).erasures != case.erasures

    def _dropped(self, case: _Case, reason: str) -> IntentBatch:
        routing = self._consultant.routing(case.question, reason)
        if self._was_erased(case):
            routing = Routing(DecisionRoute.CLOUD_LLM, "what it was asked has been forgotten")
        return self._consultant.empty_batch(case.context, routing)
