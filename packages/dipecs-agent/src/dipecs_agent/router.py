"""Asks the backends, and joins their answers into one batch."""

import logging
from collections.abc import Iterable, Iterator, Sequence

import attrs

from dipecs_agent.planners.rules import rule_backend
from dipecs_spec.decisions.intents import (
    ActionType,
    DecisionRoute,
    HeldBack,
    Intent,
    IntentBatch,
    Proposal,
    Routing,
)
from dipecs_spec.decisions.situation import Backend, Situation, StructuredContext
from dipecs_spec.ids import IdSource, random_id

log = logging.getLogger(__name__)


@attrs.frozen
class Route:
    """A backend, the name that it has in a batch's ``model``, and why it is asked."""

    route: DecisionRoute
    name: str
    reason: str
    backend: Backend


RULE_ROUTE = Route(DecisionRoute.RULE_BASED, "rules", "the rules see every window", rule_backend)


class DecisionRouter:
    """Asks each backend, and labels each intent with its route for the policy to check.

    A backend that fails is noted in the batch and costs the others nothing.
    """

    def __init__(
        self, routes: Sequence[Route] = (RULE_ROUTE,), *, ids: IdSource = random_id
    ) -> None:
        self._routes = [(route, Routing(route.route, route.reason)) for route in routes]
        self._model = "+".join(route.name for route in routes)
        self._ids = ids

    def decide(self, context: StructuredContext, situation: Situation) -> IntentBatch:
        intents: list[Intent] = []
        held_back: list[HeldBack] = []
        routings = []
        for route, routing in self._routes:
            try:
                answers = list(_supported(route.backend(context, situation), situation))
            except Exception as error:
                log.exception("the %s backend failed", route.name)
                routings.append(attrs.evolve(routing, error=type(error).__name__))
                continue
            routings.append(routing)
            for answer in answers:
                if isinstance(answer, HeldBack):
                    held_back.append(answer)
                elif fresh := answer if route is RULE_ROUTE else _without_repeats(answer, intents):
                    intents.append(as_intent(fresh, self._ids(), route.route))
        return IntentBatch(
            window_id=context.window_id,
            intents=_without_needless_no_op(intents),
            generated_at_ms=context.window_end_ms,
            model=self._model,
            routes=tuple(routings),
            held_back=tuple(held_back),
        )


def _supported(
    answers: Iterable[Proposal | HeldBack], situation: Situation
) -> Iterator[Proposal | HeldBack]:
    """Leave out KeepAlive on a host that has no way to keep an app."""
    for answer in answers:
        if isinstance(answer, HeldBack) or not situation.cannot_keep:
            yield answer
        elif actions := tuple(
            each
            for each in answer.suggested_actions
            if each.action_type is not ActionType.KEEP_ALIVE
        ):
            yield attrs.evolve(answer, suggested_actions=actions)


def _without_repeats(proposal: Proposal, earlier: Sequence[Intent]) -> Proposal | None:
    """Drop the actions that a rule has already proposed. None if that leaves none."""
    ruled = (intent for intent in earlier if intent.route is DecisionRoute.RULE_BASED)
    proposed = {action for intent in ruled for action in intent.suggested_actions if action.target}
    actions = tuple(action for action in proposal.suggested_actions if action not in proposed)
    return attrs.evolve(proposal, suggested_actions=actions) if actions else None


def as_intent(proposal: Proposal, intent_id: str, route: DecisionRoute) -> Intent:
    return Intent(
        intent_id=intent_id,
        intent_type=proposal.intent_type,
        confidence=proposal.confidence,
        risk_level=proposal.risk_level,
        suggested_actions=proposal.suggested_actions,
        rationale_tags=proposal.rationale_tags,
        route=route,
    )


def _without_needless_no_op(intents: list[Intent]) -> tuple[Intent, ...]:
    """Drop the intents that propose only NoOp, but keep the first if there are no others."""
    useful = (
        intent
        for intent in intents
        if any(action.action_type is not ActionType.NO_OP for action in intent.suggested_actions)
    )
    return tuple(useful) or tuple(intents[:1])
