"""Makes the record of a decision, whichever way the decision ends."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from dipecs_core.policy import PolicyEngine
from dipecs_core.stores.records import RecordStore
from dipecs_spec.decisions.actions import ActionResult, AuthorizedAction, Outcome
from dipecs_spec.decisions.context import StructuredContext
from dipecs_spec.decisions.intents import IntentBatch, SkipReason
from dipecs_spec.decisions.records import (
    DecisionOutcome,
    DecisionRecord,
    RecordedResult,
    Signal,
    Trigger,
    evidence_digest,
)
from dipecs_spec.decisions.situation import Situation
from dipecs_spec.decisions.verdicts import DenialReason, Gate
from dipecs_spec.fields import Owner
from dipecs_spec.sanitized import Notification

MAX_SIGNALS = 16

log = logging.getLogger(__name__)


class Decision:
    """A decision under way. Its steps note what they saw, and its verdicts come from ``judge``."""

    def __init__(self, record: DecisionRecord) -> None:
        self.record = record

    def saw(self, situation: Situation) -> None:
        self._note(situation=situation)

    def judge(self, batch: IntentBatch, gate: Gate) -> tuple[AuthorizedAction, ...]:
        """Put the batch to the policy, in the situation that was noted."""
        self._note(decision=batch)
        if batch.intents:
            ruling = PolicyEngine().evaluate(batch, self.record.situation or Situation(), gate)
            self._note(gate=gate, verdicts=ruling.verdicts)
            return ruling.authorized
        return ()

    def did(self, result: ActionResult) -> None:
        recorded = RecordedResult(
            action_type=result.action_type,
            target=result.target,
            latency_us=result.latency_us,
            outcome=result.outcome,
            detail=result.detail,
            evidence=result.evidence,
            evidence_sha256=evidence_digest(result.evidence),
        )
        self._note(results=(*self.record.results, recorded))

    def _note(self, **fields: object) -> None:
        self.record = attrs.evolve(self.record, **fields)  # type: ignore[arg-type]


@contextmanager
def deciding(
    store: RecordStore, owner: Owner, trigger: Trigger, context: StructuredContext
) -> Iterator[Decision]:
    """The only way to begin a decision. Leaving the block, by any way, stores its one record.

    An exception is recorded and logged by its class alone, and ends here. Cancellation goes on.
    """
    decision = Decision(
        DecisionRecord(
            record_id=context.window_id,
            time_ms=context.window_end_ms,
            owner=owner,
            trigger=trigger,
            outcome=DecisionOutcome.CANCELLED,
            signals=_signals(context),
        )
    )
    try:
        yield decision
    except Exception as error:
        log.exception("a decision failed")
        decision._note(outcome=DecisionOutcome.EXCEPTION, error=type(error).__name__)
    except BaseException:
        if _outcome(decision.record) is DecisionOutcome.ACTED:
            decision._note(outcome=DecisionOutcome.ACTED)
        raise
    else:
        decision._note(outcome=_outcome(decision.record))
    finally:
        try:
            store.add(decision.record)
        except OSError as error:
            log.warning("a decision could not be recorded: %s", error)


def _signals(context: StructuredContext) -> tuple[Signal, ...]:
    signals = dict.fromkeys(
        Signal(
            type(event.event_type).__name__,
            event.app_package,
            event.event_type.semantic_hints if isinstance(event.event_type, Notification) else (),
        )
        for event in context.events
    )
    return tuple(signals)[-MAX_SIGNALS:]


def _outcome(record: DecisionRecord) -> DecisionOutcome:
    """The most telling thing that happened."""
    results = {result.outcome for result in record.results}
    reasons = {verdict.reason for verdict in record.verdicts} - {None}
    routes = record.decision.routes if record.decision else ()
    held = {held.reason for held in record.decision.held_back} if record.decision else set()
    ranked = (
        (DecisionOutcome.ACTED, Outcome.DONE in results),
        (DecisionOutcome.CANCELLED, Outcome.CANCELLED in results),
        (DecisionOutcome.FAILED, Outcome.FAILED in results),
        (DecisionOutcome.WAITING, DenialReason.AWAITING_APPROVAL in reasons),
        (DecisionOutcome.PAUSED, DenialReason.PAUSED in reasons),
        (DecisionOutcome.BACKEND_FAILED, any(route.error for route in routes)),
        (DecisionOutcome.SIMULATED, Outcome.SIMULATED in results),
        (DecisionOutcome.DENIED, bool(reasons)),
        (DecisionOutcome.OVER_BUDGET, SkipReason.OVER_BUDGET in held),
        (DecisionOutcome.UNSUPPORTED, Outcome.UNSUPPORTED in results),
    )
    return next((outcome for outcome, holds in ranked if holds), DecisionOutcome.NOTHING_TO_DO)
