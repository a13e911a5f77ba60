"""Authorized actions for executors' tests, without a policy."""

from dipecs_spec.decisions.grant import grant
from dipecs_spec.decisions.intents import DecisionRoute, Idle, Intent, SuggestedAction


def authorized(action_type, target, route=DecisionRoute.USER, **parameters):
    action = SuggestedAction(action_type, target, **parameters)
    intent = Intent(
        intent_id="test",
        intent_type=Idle(),
        confidence=1.0,
        suggested_actions=(action,),
        rationale_tags=(),
        route=route,
    )
    return grant(action, intent)
