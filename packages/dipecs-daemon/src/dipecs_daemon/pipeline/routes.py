"""Where proposals come from: the local backends, and the user's own commands."""

from dipecs_agent import MemoryPlanner, Route, WarmingPlanner
from dipecs_daemon.clock import now_ms
from dipecs_daemon.config.schema import Config
from dipecs_spec import (
    DecisionRoute,
    Idle,
    Intent,
    IntentBatch,
    Routing,
    SuggestedAction,
    random_id,
)


def local_routes(config: Config) -> tuple[Route, ...]:
    local = DecisionRoute.LOCAL_EVALUATOR
    return (
        Route(local, "warming", "it weighs what to warm", WarmingPlanner(config.warming)),
        Route(local, "memory", "it weighs what to keep", MemoryPlanner(config.memory)),
    )


def typed_intent(action: SuggestedAction) -> Intent:
    return Intent(
        intent_id=random_id(),
        intent_type=Idle(),
        confidence=1.0,
        suggested_actions=(action,),
        rationale_tags=(),
        route=DecisionRoute.USER,
    )


def user_batch(intent: Intent, reason: str) -> IntentBatch:
    """A batch of one intent that the user typed or approved."""
    return IntentBatch(
        window_id=random_id(),
        intents=(intent,),
        generated_at_ms=now_ms(),
        model="user",
        routes=(Routing(intent.route, reason),),
    )
