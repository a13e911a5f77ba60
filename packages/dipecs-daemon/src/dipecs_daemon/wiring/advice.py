"""Asks a language model about windows that are decided already. Its answer is a new decision."""

import logging

import attrs
import trio

from dipecs_agent.llm import DailyRequests, LlmBackend, LlmClient, LlmSetupError, NotAsked, Question
from dipecs_core import ActionBus, Decision, recording_decision
from dipecs_core.stores import Database, RecordStore
from dipecs_daemon.clock import now_ms
from dipecs_daemon.config.live import LiveConfig
from dipecs_daemon.pipeline.decider import empty_context
from dipecs_daemon.pipeline.registry import Pipelines
from dipecs_spec import (
    DecisionRecord,
    DecisionRoute,
    Gate,
    IntentBatch,
    LlmSettings,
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


async def run_language_model(
    config: LiveConfig,
    pipelines: Pipelines,
    bus: ActionBus,
    database: Database,
    records: RecordStore,
) -> None:
    settings = config.current.llm
    assert settings is not None
    try:
        client = await trio.to_thread.run_sync(LlmClient, settings)
    except LlmSetupError as error:
        log.error("the language model is off: %s", error)
        return
    backend = LlmBackend(
        client, database.table("switches", pipelines.uid, DailyRequests), random_id
    )
    requests = _RequestQueue(settings, backend, pipelines, bus, records, database)
    with bus.authorized.subscribe() as windows:
        log.info("%s will be asked where the local model is unsure", settings.provider)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(requests.ask_in_turn)
            async for window in windows:
                requests.queue(window.context, window.record)


@attrs.frozen
class _Case:
    owner: Owner
    context: StructuredContext
    situation: Situation
    question: Question
    erasures: int


@attrs.define
class _RequestQueue:
    """Makes one request at a time. Meanwhile only each owner's latest window waits."""

    _settings: LlmSettings
    _backend: LlmBackend
    _pipelines: Pipelines
    _bus: ActionBus
    _records: RecordStore
    _database: Database
    _waiting: dict[Owner, _Case] = attrs.field(init=False, factory=dict)
    _arrived: trio.Event = attrs.field(init=False, factory=trio.Event)
    _last_refusal: dict[Owner, NotAsked | None] = attrs.field(init=False, factory=dict)

    def queue(self, context: StructuredContext, record: DecisionRecord) -> None:
        owner, situation = record.owner, record.situation
        pipeline = self._pipelines.of(owner)
        # A user whose own [llm] settings are stricter than the daemon's is not asked about.
        if situation is None or pipeline.pause.is_on or pipeline.config.llm != self._settings:
            return
        question = self._backend.question(context, situation)
        if isinstance(question, Question):
            self._waiting[owner] = _Case(owner, context, situation, question, pipeline.erasures)
            self._arrived.set()
        elif question is NotAsked.PRIVATE:
            self._bus.push_intent(self._backend.not_asked(context, question), owner)

    async def ask_in_turn(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived = trio.Event()
            while self._waiting:
                await self._consult(self._waiting.pop(next(iter(self._waiting))))

    async def _consult(self, case: _Case) -> None:
        backend, owner = self._backend, case.owner
        pipeline = self._pipelines.of(owner)
        if pipeline.pause.is_on or self._is_stale(case, case.context.window_end_ms):
            return
        asked_ms = now_ms()
        last, refusal = self._last_refusal.get(owner), self._admit(owner, asked_ms)
        self._last_refusal[owner] = refusal
        if refusal:
            if refusal is not last:  # one record says it for all the windows that follow
                self._bus.push_intent(backend.not_asked(case.context, refusal), owner)
            return
        try:
            batch = await backend.ask(case.question, case.context, case.situation, now_ms)
        except trio.Cancelled:
            # What was sent must be on record, and the bus may be about to close.
            batch = self._dropped(case, "DiPECS stopped, or [llm] changed, before it answered")
            with recording_decision(self._records, owner, Trigger.ADVICE, empty_context()) as entry:
                entry.decided(Decision(batch, Gate(settings=pipeline.config.policy), (), ()))
            raise
        if error := batch.routes[0].error:
            log.warning("the language model failed: %s", error)
        if self._was_erased(case) or (not error and self._is_stale(case, asked_ms)):
            batch = self._dropped(case, "its answer came too late, and was dropped")
        self._bus.push_intent(batch, owner)

    def _admit(self, owner: Owner, asked_ms: int) -> NotAsked | None:
        """The users who have a history share the budget. A phone is the daemon's own user's."""
        owners = [owner, *(each.owner for each in self._pipelines if each.model.apps)]
        users = [each if isinstance(each, int) else self._pipelines.uid for each in owners]
        counts = self._database.table("switches", users[0], DailyRequests)
        return self._backend.admit(asked_ms, counts, len(set(users)))

    def _is_stale(self, case: _Case, since_ms: int) -> bool:
        situation = self._pipelines.of(case.owner).situation()
        return (
            self._was_erased(case)
            or now_ms() - since_ms > (self._settings.timeout_secs + _SLACK_SECS) * 1000
            or situation.away
            or situation.focused != case.situation.focused
        )

    def _was_erased(self, case: _Case) -> bool:
        return self._pipelines.of(case.owner).erasures != case.erasures

    def _dropped(self, case: _Case, reason: str) -> IntentBatch:
        routing = self._backend.routing(case.question, reason)
        if self._was_erased(case):
            routing = Routing(DecisionRoute.CLOUD_LLM, "what it was asked has been forgotten")
        return self._backend.empty_batch(case.context, routing)
