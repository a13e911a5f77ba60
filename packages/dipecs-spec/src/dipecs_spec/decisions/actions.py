"""An action that the policy has allowed, and what came of it."""

from enum import StrEnum
from typing import Protocol

import attrs

from dipecs_spec.decisions.intents import ActionType, DecisionRoute, SuggestedAction
from dipecs_spec.evidence import Evidence
from dipecs_spec.fields import OPTIONAL, Unsigned


@attrs.frozen(init=False)
class AuthorizedAction:
    """An action that the policy allowed. Only ``PolicyEngine`` can make one."""

    action: SuggestedAction
    intent_id: str
    route: DecisionRoute

    def __init__(self) -> None:
        raise TypeError("only PolicyEngine.evaluate makes an AuthorizedAction")

    @property
    def is_predicted(self) -> bool:
        """Whether a prediction proposed it, and not a rule, a launch or a user's command."""
        return self.route not in (
            DecisionRoute.RULE_BASED,
            DecisionRoute.LAUNCH,
            DecisionRoute.USER,
        )


class Outcome(StrEnum):
    DONE = "Done"
    NOTHING_TO_DO = "NothingToDo"
    UNSUPPORTED = "Unsupported"
    FAILED = "Failed"
    CANCELLED = "Cancelled"
    SIMULATED = "Simulated"


@attrs.frozen
class Effect:
    """What an executor returns. ``detail`` is a sentence for the user, with no path in it."""

    outcome: Outcome
    detail: str | None = None
    evidence: Evidence | None = None


@attrs.frozen(kw_only=True)
class ActionResult:
    """How an action ended. ``success`` and ``error`` derive from ``outcome`` and ``detail``."""

    action_type: ActionType
    target: str | None = None
    success: bool = attrs.field(init=False)
    error: str | None = attrs.field(init=False)
    latency_us: Unsigned
    outcome: Outcome
    detail: str | None = attrs.field(default=None, metadata=OPTIONAL)
    evidence: Evidence | None = attrs.field(default=None, metadata=OPTIONAL)

    def __attrs_post_init__(self) -> None:
        if self.outcome is Outcome.DONE and self.evidence is None:
            raise ValueError("an action without evidence is not done")
        success = self.outcome in (Outcome.DONE, Outcome.NOTHING_TO_DO, Outcome.SIMULATED)
        object.__setattr__(self, "success", success)
        object.__setattr__(self, "error", None if success else self.detail or self.outcome.value)


class Executor(Protocol):
    """Carries out one kind of action, with its blocking calls in a thread. Can be cancelled."""

    async def __call__(self, authorized: AuthorizedAction) -> Effect: ...
