"""Turns a model's picks into proposals. The model names no size, rank or urgency."""

from collections.abc import Iterable, Iterator

from dipecs_agent.llm.question import Pick, Verb
from dipecs_agent.planners.rules import proposal
from dipecs_agent.planners.warming import warming_obstacle
from dipecs_spec import (
    ActionType,
    HeldBack,
    Idle,
    OpenApp,
    Proposal,
    Situation,
    SkipReason,
    SuggestedAction,
    SwitchToApp,
)
from dipecs_spec.host.memory import RANKS, memory_is_short

RELEASE_BYTES = 64 << 20
#: For an app whose launch has not been measured.
WARM_BYTES = 256 << 20


def propose(picks: Iterable[Pick], situation: Situation) -> Iterator[Proposal | HeldBack]:
    """Propose the picks. Warm-ups have the same budget and limits as locally predicted ones."""
    sizes = {cost.app: cost.profile_bytes for cost in situation.launches}
    bytes_left = situation.allowance.bytes_left if situation.allowance else None
    ranks = iter(range(1, RANKS))
    for pick in picks:
        app = pick.app
        intent_type: OpenApp | SwitchToApp | Idle
        if pick.verb is Verb.WARM:
            size = sizes.get(app) or WARM_BYTES
            if bytes_left is not None:
                size = min(size, bytes_left)
                bytes_left -= size
            intent_type = OpenApp(app)
            action = SuggestedAction(ActionType.PRE_WARM_PROCESS, app, max_bytes=size)
            skip_reason = warming_obstacle(situation) or (None if size else SkipReason.OVER_BUDGET)
        elif pick.verb is Verb.KEEP:
            intent_type = SwitchToApp(app)
            action = SuggestedAction(ActionType.KEEP_ALIVE, app, rank=next(ranks, RANKS - 1))
            skip_reason = None
        else:
            intent_type = Idle()
            action = SuggestedAction(ActionType.RELEASE_MEMORY, app, max_bytes=RELEASE_BYTES)
            skip_reason = (
                None if memory_is_short(situation.resources) else SkipReason.GAIN_TOO_SMALL
            )
        if skip_reason:
            yield HeldBack(action.action_type, app, skip_reason)
        else:
            yield proposal(intent_type, pick.confidence, "picked_by_llm", action)
