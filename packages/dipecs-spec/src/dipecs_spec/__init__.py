"""The types, protocols and JSON formats of DiPECS.

The names here are public. The modules behind them may change.
"""

from dipecs_spec import raw, sanitized, vocabulary
from dipecs_spec.actions import ActionResult, AuthorizedAction, Effect, Outcome
from dipecs_spec.catalog import Resolver
from dipecs_spec.codec import FormatError, from_json, to_json
from dipecs_spec.context import ContextSummary, StructuredContext
from dipecs_spec.intents import (
    ActionType,
    ActionUrgency,
    CheckNotification,
    DecisionRoute,
    EnterContext,
    HandleFile,
    Idle,
    Intent,
    IntentBatch,
    OpenApp,
    RiskLevel,
    SuggestedAction,
    SwitchToApp,
)
from dipecs_spec.profiles import LaunchProfile
from dipecs_spec.raw import RawEvent
from dipecs_spec.records import DecisionRecord
from dipecs_spec.sanitized import SanitizedEvent
from dipecs_spec.situation import Prediction, Situation
from dipecs_spec.sources import Feed, Source, Unavailable
from dipecs_spec.trace import GoldenTrace, ReplayResult
from dipecs_spec.verdicts import DenialReason, Gate, Mode, PolicySettings, Verdict

__all__ = [
    "ActionResult",
    "ActionType",
    "ActionUrgency",
    "AuthorizedAction",
    "CheckNotification",
    "ContextSummary",
    "DecisionRecord",
    "DecisionRoute",
    "DenialReason",
    "Effect",
    "EnterContext",
    "Feed",
    "FormatError",
    "Gate",
    "GoldenTrace",
    "HandleFile",
    "Idle",
    "Intent",
    "IntentBatch",
    "LaunchProfile",
    "Mode",
    "OpenApp",
    "Outcome",
    "PolicySettings",
    "Prediction",
    "RawEvent",
    "ReplayResult",
    "Resolver",
    "RiskLevel",
    "SanitizedEvent",
    "Situation",
    "Source",
    "StructuredContext",
    "SuggestedAction",
    "SwitchToApp",
    "Unavailable",
    "Verdict",
    "from_json",
    "raw",
    "sanitized",
    "to_json",
    "vocabulary",
]
