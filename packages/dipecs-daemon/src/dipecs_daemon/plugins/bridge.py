"""Joins a plugin's lines to the pipeline: events to the air gap, proposals to the policy."""

import contextlib
import itertools
import logging
from collections import deque

import attrs
import trio

from dipecs_agent import as_intent
from dipecs_core import LOW_RISK_RELEASE_BYTES, ActionBus
from dipecs_daemon.clock import now_ms
from dipecs_daemon.pipeline.owner import OwnerPipeline
from dipecs_daemon.pipeline.registry import Pipelines
from dipecs_daemon.plugins.child import Child
from dipecs_daemon.plugins.lines import Propose, Result
from dipecs_daemon.plugins.manifest import Manifest, Role
from dipecs_spec import (
    ActionType,
    AuthorizedAction,
    DecisionRoute,
    Effect,
    HeldBack,
    Idle,
    IntentBatch,
    Outcome,
    Owner,
    Proposal,
    RiskLevel,
    Routing,
    Situation,
    SkipReason,
    SuggestedAction,
    app_id,
    random_id,
)
from dipecs_spec.evidence import Reported

ACTION_SECS = 30
#: Each proposal makes a decision record, so they come more slowly than events.
PROPOSALS_PER_SEC = 5
_WAITING_PROPOSALS = 16
_LOADS = (ActionType.PRE_WARM_PROCESS, ActionType.PREFETCH_FILE)

log = logging.getLogger(__name__)


class Bridge:
    def __init__(self, name: str, pipelines: Pipelines) -> None:
        self.child: Child | None = None
        self._name = name
        self._pipelines = pipelines
        self._proposer, self._proposals = trio.open_memory_channel[tuple[Owner, Proposal]](
            _WAITING_PROPOSALS
        )
        self._owners: deque[tuple[str, Owner]] = deque(maxlen=64)
        self._numbers = itertools.count(1)
        self._awaited: dict[int, trio.MemorySendChannel[Result]] = {}

    async def send_windows(self, bus: ActionBus) -> None:
        """Show a backend plugin each window that the built-in backends have seen."""
        with bus.authorized.subscribe() as windows:
            async for window in windows:
                child, context, record = self.child, window.context, window.record
                if child and context.events and Role.BACKEND in child.version.manifest.capabilities:
                    self._owners.append((context.window_id, record.owner))
                    child.send(type="window", context=context, situation=record.situation)

    def propose(self, line: Propose, manifest: Manifest) -> bool:
        """Queue a proposal, or return False if the queue is full. Blocking would delay results."""
        target = app_id(line.target)
        if line.action in manifest.provides:
            name = f"{self._name}.{line.action}"
            action = SuggestedAction(ActionType.PLUGIN_ACTION, target, name=name)
        else:
            kind, size = ActionType(line.action), line.max_bytes
            if size is None and kind is ActionType.RELEASE_MEMORY:
                size = LOW_RISK_RELEASE_BYTES
            action = SuggestedAction(kind, target, max_bytes=size)
        proposal = Proposal(
            intent_type=Idle(),
            confidence=line.confidence,
            risk_level=manifest.provides.get(line.action, RiskLevel.LOW),
            suggested_actions=(action,),
            rationale_tags=(f"plugin:{self._name}",),
        )
        owner = dict(self._owners).get(line.window_id or "", self._pipelines.uid)
        try:
            self._proposer.send_nowait((owner, proposal))
        except trio.WouldBlock:
            return False
        return True

    async def decide_proposals(self) -> None:
        """Decide the queued proposals in turn. On the bus, a slow one would delay others."""
        async for owner, proposal in self._proposals:
            try:
                await self._decide(self._pipelines.of(owner), proposal)
            except Exception:
                log.exception("a proposal of plugin:%s could not be decided", self._name)
            await trio.sleep(1 / PROPOSALS_PER_SEC)

    async def _decide(self, pipeline: OwnerPipeline, proposal: Proposal) -> None:
        answer: Proposal | HeldBack = proposal
        if proposal.suggested_actions[0].action_type in _LOADS:
            # Without a forecast, the survey measures no app's files.
            situation = await pipeline.survey(attrs.evolve(pipeline.situation(), forecast=()))
            answer = _within_budget(proposal, situation)
        await pipeline.consider(self._batch(answer))

    def _batch(self, answer: Proposal | HeldBack) -> IntentBatch:
        batch = IntentBatch(
            window_id=random_id(),
            intents=(),
            generated_at_ms=now_ms(),
            model=f"plugin:{self._name}",
            routes=(Routing(DecisionRoute.PLUGIN, f"plugin:{self._name} proposed it"),),
        )
        if isinstance(answer, HeldBack):
            return attrs.evolve(batch, held_back=(answer,))
        return attrs.evolve(batch, intents=(as_intent(answer, random_id(), DecisionRoute.PLUGIN),))

    def take_result(self, line: Result) -> None:
        if sender := self._awaited.pop(line.id, None):
            sender.send_nowait(line)

    def abandon_actions(self) -> None:
        """Fail the actions that await a result, because the plugin's process has ended."""
        while self._awaited:
            self._awaited.popitem()[1].close()

    async def perform(self, authorized: AuthorizedAction) -> Effect:
        """The ``Executor`` of the plugin's own actions."""
        action, number = authorized.action, next(self._numbers)
        name = (action.name or "").partition(".")[2]
        self._awaited[number], answers = trio.open_memory_channel[Result](1)
        try:
            if self.child and self.child.send(
                type="act", id=number, action=name, target=action.target
            ):
                with trio.move_on_after(ACTION_SECS), contextlib.suppress(trio.EndOfChannel):
                    result = await answers.receive()
                    figures = tuple(result.evidence.items())
                    return Effect(result.outcome, None, Reported(figures) if figures else None)
            return Effect(Outcome.FAILED, "the plugin did not answer")
        finally:
            self._awaited.pop(number, None)


def _within_budget(proposal: Proposal, situation: Situation) -> Proposal | HeldBack:
    """A plugin's loads are charged to the hourly budget, so the budget bounds them too."""
    [action] = proposal.suggested_actions
    system, allowance = situation.system, situation.allowance
    if system and system.battery_is_low and not system.is_charging:
        return HeldBack(action.action_type, action.target or "", SkipReason.LOW_BATTERY)
    if allowance is None:
        return proposal
    if not allowance.bytes_left:
        return HeldBack(action.action_type, action.target or "", SkipReason.OVER_BUDGET)
    if action.max_bytes is None or action.max_bytes > allowance.bytes_left:
        action = attrs.evolve(action, max_bytes=allowance.bytes_left)
    return attrs.evolve(proposal, suggested_actions=(action,))
