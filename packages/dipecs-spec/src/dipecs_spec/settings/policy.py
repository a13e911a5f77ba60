"""The ``[policy]`` table of the config."""

from enum import StrEnum

import attrs

from dipecs_spec.decisions.intents import ActionType, RiskLevel
from dipecs_spec.fields import OPTIONAL, Probability, Unsigned


class Mode(StrEnum):
    OBSERVE = "observe"
    ASK = "ask"
    AUTO = "auto"
    UNATTENDED = "unattended"


@attrs.frozen(kw_only=True)
class PolicySettings:
    """The ``[policy]`` table of the config. No action at all is taken on ``ignored_apps``."""

    mode: Mode = Mode.AUTO
    max_risk: RiskLevel = RiskLevel.MEDIUM
    min_confidence: Probability = 0.3
    max_actions_per_intent: Unsigned = 5
    blocked_actions: frozenset[ActionType] = attrs.field(default=frozenset(), metadata=OPTIONAL)
    ignored_apps: frozenset[str] = attrs.field(default=frozenset(), metadata=OPTIONAL)
    warm_on_battery: bool = attrs.field(default=True, metadata=OPTIONAL)
