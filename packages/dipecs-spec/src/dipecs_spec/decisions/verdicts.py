"""The policy's input and its verdicts."""

from enum import StrEnum

import attrs

from dipecs_spec.decisions.intents import RiskLevel, SuggestedAction
from dipecs_spec.fields import OPTIONAL
from dipecs_spec.settings.policy import PolicySettings


@attrs.frozen(kw_only=True)
class Gate:
    """The settings and state that the policy reads besides a batch and its situation.

    ``known`` holds those of the batch's targets that are a known app or handle. ``granted`` is
    the one action that the user has just approved.
    """

    settings: PolicySettings
    known: frozenset[str] = attrs.field(default=frozenset(), metadata=OPTIONAL)
    paused: bool = attrs.field(default=False, metadata=OPTIONAL)
    granted: SuggestedAction | None = attrs.field(default=None, metadata=OPTIONAL)


class DenialReason(StrEnum):
    RISK_EXCEEDS_CAPABILITY = "RiskExceedsCapability"
    RISK_EXCEEDS_CONFIG = "RiskExceedsConfig"
    CONFIDENCE_TOO_LOW = "ConfidenceTooLow"
    BATCH_ACTION_CAP_EXCEEDED = "BatchActionCapExceeded"
    ACTION_TYPE_BLOCKED = "ActionTypeBlocked"
    ACTION_URGENCY_DEFERRED = "ActionUrgencyDeferred"
    ACTION_CAPABILITY_DENIED = "ActionCapabilityDenied"
    TARGET_NOT_IN_CONTEXT = "TargetNotInContext"
    TARGET_IGNORED = "TargetIgnored"
    MEMORY_PRESSURE = "MemoryPressure"
    IO_PRESSURE = "IoPressure"
    ON_BATTERY = "OnBattery"
    PAUSED = "Paused"
    OBSERVE_ONLY = "ObserveOnly"
    AWAITING_APPROVAL = "AwaitingApproval"


@attrs.frozen(kw_only=True)
class Verdict:
    """The policy's answer for one action: approved unless there is a ``reason``.

    ``risk`` is the intent's, raised by the action's parameters.
    """

    intent_id: str
    action: SuggestedAction
    risk: RiskLevel
    approved: bool = attrs.field(init=False)
    reason: DenialReason | None = None

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "approved", self.reason is None)
