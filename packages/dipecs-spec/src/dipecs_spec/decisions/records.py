"""The stored account of one decision. It holds ids and numbers, never content."""

import hashlib
from enum import StrEnum

import attrs

from dipecs_spec.codec import unstructure
from dipecs_spec.decisions.actions import ActionResult
from dipecs_spec.decisions.intents import IntentBatch
from dipecs_spec.decisions.situation import Situation
from dipecs_spec.decisions.verdicts import Gate, Verdict
from dipecs_spec.decisions.warming import Settlement
from dipecs_spec.evidence import Evidence
from dipecs_spec.fields import OPTIONAL, Owner
from dipecs_spec.json_text import canonical_json
from dipecs_spec.vocabulary import SemanticHint


class Trigger(StrEnum):
    WINDOW = "window"
    RECHECK = "recheck"
    ADVICE = "advice"
    COMMAND = "command"
    APPROVAL = "approval"
    LAUNCH = "launch"


class DecisionOutcome(StrEnum):
    ACTED = "acted"
    SIMULATED = "simulated"
    FAILED = "failed"
    UNSUPPORTED = "unsupported"
    DENIED = "denied"
    NOTHING_TO_DO = "nothing_to_do"
    OVER_BUDGET = "over_budget"
    PAUSED = "paused"
    WAITING = "waiting"
    BACKEND_FAILED = "backend_failed"
    EXCEPTION = "exception"
    CANCELLED = "cancelled"


@attrs.frozen
class Signal:
    """A kind of event that the window held, by the name of its sanitized type."""

    kind: str
    app: str | None = attrs.field(default=None, metadata=OPTIONAL)
    hints: tuple[SemanticHint, ...] = attrs.field(default=(), metadata=OPTIONAL)


def evidence_digest(evidence: Evidence | None) -> str | None:
    """SHA-256 of the evidence as compact JSON with sorted keys."""
    if evidence is None:
        return None
    text = canonical_json(unstructure(evidence, Evidence))
    return hashlib.sha256(text.encode()).hexdigest()


@attrs.frozen(kw_only=True)
class RecordedResult(ActionResult):
    evidence_sha256: str | None = attrs.field(default=None, metadata=OPTIONAL)

    @property
    def is_intact(self) -> bool:
        return evidence_digest(self.evidence) == self.evidence_sha256


@attrs.frozen(kw_only=True)
class DecisionRecord:
    """One decision from trigger to results. Steps that it never reached are None or empty.

    ``situation`` and ``gate`` are the very values that backends and policy were given. ``error``
    is the class of an exception. ``settlements`` are added later: what became of each warm-up.
    """

    record_id: str
    time_ms: int
    owner: Owner
    trigger: Trigger
    outcome: DecisionOutcome
    signals: tuple[Signal, ...] = ()
    situation: Situation | None = None
    decision: IntentBatch | None = None
    gate: Gate | None = None
    verdicts: tuple[Verdict, ...] = ()
    results: tuple[RecordedResult, ...] = ()
    error: str | None = attrs.field(default=None, metadata=OPTIONAL)
    settlements: tuple[Settlement, ...] = attrs.field(default=(), metadata=OPTIONAL)

    @property
    def subjects(self) -> set[str]:
        """The apps and handles that this decision is about."""
        named = {signal.app for signal in self.signals}
        if self.decision is not None:
            named.update(held.target for held in self.decision.held_back)
            for intent in self.decision.intents:
                named.update(action.target for action in intent.suggested_actions)
        return {name for name in named if name is not None}
