"""Takes one owner's decisions from a proposal to a record: survey, route, judge, act."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import attrs
import trio

from dipecs_agent import RULE_ROUTE, DecisionRouter
from dipecs_core import Decision, build_context, deciding, known_targets, simulate
from dipecs_core.stores import RecordStore
from dipecs_daemon.clock import now_ms
from dipecs_daemon.config.schema import Config
from dipecs_daemon.hosts.base import Host
from dipecs_daemon.pipeline.approvals import Approvals
from dipecs_daemon.pipeline.routes import local_routes
from dipecs_spec import (
    ActionResult,
    ActionType,
    Allowance,
    AuthorizedAction,
    DecisionRecord,
    DecisionRoute,
    DenialReason,
    Gate,
    Idle,
    Intent,
    IntentBatch,
    Owner,
    Routing,
    Situation,
    StructuredContext,
    SuggestedAction,
    Table,
    Trigger,
    random_id,
)

#: A decision goes on without measurements rather than wait longer for a slow disk.
SURVEY_SECS = 3.0

#: Hears of each routed decision once it is judged. It answers later, if at all, on the bus.
Adviser: TypeAlias = Callable[[StructuredContext, DecisionRecord], None]

log = logging.getLogger(__name__)


def empty_context() -> StructuredContext:
    """For a decision that no window led to."""
    now = now_ms()
    return build_context(random_id(), now, now, ())


class Decider:
    def __init__(
        self,
        owner: Owner,
        host: Host,
        records: RecordStore,
        switches: Table[bool],
        config: Config,
        *,
        dry_run: bool,
        advisers: Iterable[Adviser] = (),
    ) -> None:
        self.approvals = Approvals()
        self.is_held = bool(switches.get("paused"))
        #: The decider of whoever runs the daemon, whose pause holds for everyone.
        self.superior: Decider | None = None
        self._owner = owner
        self._host = host
        self._records = records
        self._switches = switches
        self._dry_run = dry_run
        self._advisers = advisers
        self._under_way: dict[trio.CancelScope, trio.Event] = {}
        self.configure(config)

    @property
    def paused(self) -> bool:
        return self.is_held or (self.superior is not None and self.superior.is_held)

    def configure(self, config: Config) -> None:
        self._settings = config.policy
        self.router = DecisionRouter((RULE_ROUTE, *local_routes(config)))

    async def survey(self, told: Situation) -> Situation:
        with trio.move_on_after(SURVEY_SECS):
            return await self._host.survey(told)
        return attrs.evolve(told, allowance=Allowance(bytes_left=0, unmeasured=True))

    async def decide(
        self,
        trigger: Trigger,
        context: StructuredContext,
        told: Callable[[], Situation],
        judged: Callable[[], None],
    ) -> DecisionRecord:
        """Ask the router. ``judged`` is called before the actions, which can take long."""
        with self._deciding(trigger, context) as decision:
            situation = await self.survey(told())
            decision.saw(situation)
            batch = self.router.decide(context, situation)
            known = known_targets(batch, context, situation, self._host.knows)
            authorized = self._judge(decision, batch, known)
            judged()
            for adviser in self._advisers:
                adviser(context, decision.record)
            await self._act(decision, authorized)
        return decision.record

    async def consider(
        self, trigger: Trigger, batch: IntentBatch, told: Callable[[], Situation]
    ) -> DecisionRecord:
        """Judge and carry out a batch that was made elsewhere."""
        with self._deciding(trigger, empty_context()) as decision:
            decision.saw(await self.survey(told()))
            actions = [action for intent in batch.intents for action in intent.suggested_actions]
            known = frozenset(a.target for a in actions if a.target and self._can_reach(a))
            granted = actions[0] if trigger is Trigger.APPROVAL else None
            await self._act(decision, self._judge(decision, batch, known, granted))
        return decision.record

    async def command(self, action: SuggestedAction) -> DecisionRecord:
        intent = Intent(
            intent_id=random_id(),
            intent_type=Idle(),
            confidence=1.0,
            suggested_actions=(action,),
            rationale_tags=(),
            route=DecisionRoute.USER,
        )
        return await self.consider(Trigger.COMMAND, _alone(intent, "it was typed"), Situation)

    async def approve(
        self, approval_id: str, told: Callable[[], Situation]
    ) -> DecisionRecord | None:
        intent = self.approvals.take(approval_id, now_ms())
        if intent is None:
            return None
        return await self.consider(Trigger.APPROVAL, _alone(intent, "it was approved"), told)

    def set_paused(self, paused: bool) -> None:
        """Takes effect even if it cannot be saved."""
        self.is_held = paused
        self._switches["paused"] = paused

    async def stop(self, grace_secs: float = 0) -> None:
        """Let the decisions under way end, and cancel those that take longer."""
        with trio.move_on_after(grace_secs):
            for ended in list(self._under_way.values()):
                await ended.wait()
        while self._under_way:
            for scope in self._under_way:
                scope.cancel()
            await next(iter(self._under_way.values())).wait()

    @contextlib.contextmanager
    def _deciding(self, trigger: Trigger, context: StructuredContext) -> Iterator[Decision]:
        scope, ended = trio.CancelScope(), trio.Event()
        self._under_way[scope] = ended
        try:
            with scope, deciding(self._records, self._owner, trigger, context) as decision:
                yield decision
        finally:
            del self._under_way[scope]
            ended.set()

    def _can_reach(self, action: SuggestedAction) -> bool:
        on_processes = action.action_type in (ActionType.KEEP_ALIVE, ActionType.RELEASE_MEMORY)
        return (self._host.runs if on_processes else self._host.knows)(action.target or "")

    def _judge(
        self,
        decision: Decision,
        batch: IntentBatch,
        known: frozenset[str],
        granted: SuggestedAction | None = None,
    ) -> tuple[AuthorizedAction, ...]:
        gate = Gate(settings=self._settings, known=known, paused=self.paused, granted=granted)
        authorized = decision.judge(batch, gate)
        intents = {intent.intent_id: intent for intent in batch.intents}
        for verdict in decision.record.verdicts:
            action = verdict.action
            log.debug("%s %s: %s", action.action_type, action.target, verdict.reason or "approved")
            if verdict.reason is DenialReason.AWAITING_APPROVAL:
                self.approvals.add(action, intents[verdict.intent_id], now_ms())
        return authorized

    async def _act(self, decision: Decision, batch: tuple[AuthorizedAction, ...]) -> None:
        def ended(authorized: AuthorizedAction, result: ActionResult) -> None:
            decision.did(result)
            log.debug(
                "%s %s: %s %s",
                *(result.action_type, result.target, result.outcome),
                result.evidence or result.detail or "",
            )
            try:
                self._host.account(decision.record.record_id, authorized, result)
            except OSError as error:
                log.warning("an action's cost could not be saved: %s", error)

        if self._dry_run:
            for authorized in batch:
                ended(authorized, simulate(authorized))
        else:
            await self._host.executor.execute_batch(batch, ended)


def _alone(intent: Intent, reason: str) -> IntentBatch:
    return IntentBatch(
        window_id=random_id(),
        intents=(intent,),
        generated_at_ms=now_ms(),
        model="user",
        routes=(Routing(intent.route, reason),),
    )
