"""Makes the record of a decision, whichever way the decision ends."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from dipecs_core.pipeline import Decision
from dipecs_core.stores.records import RecordStore
from dipecs_spec.decisions.actions import ActionResult, Outcome
from dipecs_spec.decisions.intents import SkipReason
from dipecs_spec.decisions.records import (
    DecisionOutcome,
    DecisionRecord,
    RecordedResult,
    Signal,
    Trigger,
    evidence_digest,
)
from dipecs_spec.decisions.situation import Situation, StructuredContext
from dipecs_spec.decisions.verdicts import DenialReason
from dipecs_spec.fields import Owner
from dipecs_spec.sanitized import Notification

MAX_SIGNALS = 16

log = logging.getLogger(__name__)


class RecordBuilder:
    """Fills in the record of a decision, step by step."""

    def __init__(self, record: DecisionRecord) -> None:
        self.record = record

    def saw(self, situation: Situation) -> None:
        self._note(situation=situation)

    def decided(self, decision: Decision) -> None:
        self._note(decision=decision.batch)
        if decision.batch.intents:
            self._note(gate=decision.gate, verdicts=decision.verdicts)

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
def recording_decision(
    store: RecordStore, owner: Owner, trigger: Trigger, context: StructuredContext
) -> Iterator[RecordBuilder]:
    """Store exactly one record for the decision made in this block, however the block ends.

    An exception is recorded by its class alone, and is not raised again. Cancellation is.
    """
    builder = RecordBuilder(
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
        yield builder
    except Exception as error:
        log.exception("a decision failed")
        builder._note(outcome=DecisionOutcome.EXCEPTION, error=type(error).__name__)
    except BaseException:
        if _outcome(builder.record) is DecisionOutcome.ACTED:
            builder._note(outcome=DecisionOutcome.ACTED)
        raise
    else:
        builder._note(outcome=_outcome(builder.record))
    finally:
        try:
            store.add(builder.record)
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
    """The outcome that best sums up the record."""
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
