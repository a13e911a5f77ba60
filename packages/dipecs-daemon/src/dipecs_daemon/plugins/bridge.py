"""Joins a plugin's lines to the pipeline: events to the air gap, proposals to the policy."""

import itertools
from collections import deque

import trio

from dipecs_agent.router import as_intent
from dipecs_core.bus import ActionBus
from dipecs_core.policy import LOW_RISK_RELEASE_BYTES
from dipecs_daemon.clock import now_ms
from dipecs_daemon.plugins.child import Child
from dipecs_daemon.plugins.lines import Propose, Result
from dipecs_daemon.plugins.manifest import Manifest, Role
from dipecs_spec.actions import AuthorizedAction, Effect, Outcome
from dipecs_spec.context import StructuredContext
from dipecs_spec.evidence import Reported
from dipecs_spec.fields import Owner, app_id
from dipecs_spec.ids import random_id
from dipecs_spec.intents import (
    ActionType,
    DecisionRoute,
    Idle,
    IntentBatch,
    Proposal,
    RiskLevel,
    Routing,
    SuggestedAction,
)
from dipecs_spec.records import DecisionRecord

ACTION_SECS = 30
#: Each proposal makes a decision record, so they come more slowly than events.
PROPOSALS_PER_SEC = 5


class Bridge:
    def __init__(self, name: str, bus: ActionBus) -> None:
        self.child: Child | None = None
        self._name = name
        self._bus = bus
        self._owners: deque[tuple[str, Owner]] = deque(maxlen=64)
        self._numbers = itertools.count(1)
        self._awaited: dict[int, trio.MemorySendChannel[Result]] = {}

    def show_window(self, context: StructuredContext, record: DecisionRecord) -> None:
        """An ``Adviser``. A backend sees what the built-in ones see."""
        if (
            self.child
            and context.events
            and Role.BACKEND in self.child.version.manifest.capabilities
        ):
            self._owners.append((context.window_id, record.owner))
            self.child.send(type="window", context=context, situation=record.situation)

    async def propose(self, line: Propose, manifest: Manifest) -> None:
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
        batch = IntentBatch(
            window_id=random_id(),
            intents=(as_intent(proposal, random_id(), DecisionRoute.PLUGIN),),
            generated_at_ms=now_ms(),
            model=f"plugin:{self._name}",
            routes=(Routing(DecisionRoute.PLUGIN, f"plugin:{self._name} proposed it"),),
        )
        self._bus.push_intent(batch, dict(self._owners).get(line.window_id or ""))
        await trio.sleep(1 / PROPOSALS_PER_SEC)

    def settle(self, line: Result) -> None:
        if sender := self._awaited.pop(line.id, None):
            sender.send_nowait(line)

    async def perform(self, authorized: AuthorizedAction) -> Effect:
        """The ``Executor`` of the plugin's own actions."""
        action, number = authorized.action, next(self._numbers)
        name = (action.name or "").partition(".")[2]
        self._awaited[number], answers = trio.open_memory_channel[Result](1)
        try:
            if self.child and self.child.send(
                type="act", id=number, action=name, target=action.target
            ):
                with trio.move_on_after(ACTION_SECS):
                    result = await answers.receive()
                    figures = tuple(result.evidence.items())
                    return Effect(result.outcome, None, Reported(figures) if figures else None)
            return Effect(Outcome.FAILED, "the plugin did not answer")
        finally:
            self._awaited.pop(number, None)
