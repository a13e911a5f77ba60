"""Recordings of the pipeline, and the result of checking one."""

import attrs

from dipecs_spec.decisions.actions import ActionResult
from dipecs_spec.decisions.intents import ActionType, IntentBatch
from dipecs_spec.decisions.situation import Situation, StructuredContext
from dipecs_spec.decisions.verdicts import Gate, Verdict
from dipecs_spec.fields import OPTIONAL
from dipecs_spec.raw import RawEvent
from dipecs_spec.sanitized import SanitizedEvent
from dipecs_spec.vocabulary import SourceTier


@attrs.frozen
class WindowLine:
    """A window and its decision, as ``--trace-output`` and ``replay`` print them."""

    context: StructuredContext
    decision: IntentBatch
    verdicts: tuple[Verdict, ...]
    results: tuple[ActionResult, ...]


@attrs.frozen(kw_only=True)
class ExecutedAction:
    action_type: ActionType
    target: str | None = None
    executed_at_ms: int
    success: bool
    error_reason: str | None = None


@attrs.frozen(kw_only=True)
class GoldenTrace:
    """One window with all that is needed to decide it again.

    The original's traces have no ``situation`` or ``gate``.
    """

    trace_id: str
    window_start_ms: int
    window_end_ms: int
    raw_events: tuple[RawEvent, ...]
    source_tiers: tuple[SourceTier, ...] = attrs.field(default=(), metadata=OPTIONAL)
    expected_sanitized: tuple[SanitizedEvent, ...]
    expected_intents: IntentBatch
    expected_actions: tuple[ExecutedAction, ...]
    situation: Situation | None = attrs.field(default=None, metadata=OPTIONAL)
    gate: Gate | None = attrs.field(default=None, metadata=OPTIONAL)


@attrs.frozen(kw_only=True)
class ReplayResult:
    """How a replay differs from a golden trace. A match is None if nothing was compared."""

    trace_id: str
    sanitization_match: bool
    sanitization_divergences: tuple[str, ...]
    policy_match: bool | None = None
    policy_divergences: tuple[str, ...] = ()
    execution_match: bool | None = None
    execution_divergences: tuple[str, ...] = ()

    @property
    def divergences(self) -> tuple[str, ...]:
        return self.sanitization_divergences + self.policy_divergences + self.execution_divergences
