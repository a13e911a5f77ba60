import contextlib
import logging
from unittest.mock import Mock

import attrs
import pytest
import trio

from dipecs_core.decisions import recording_decision
from dipecs_core.pipeline import judge
from dipecs_core.stores import Database, Query, RecordStore
from dipecs_spec.decisions.actions import ActionResult, Outcome
from dipecs_spec.decisions.intents import (
    ActionType,
    DecisionRoute,
    HeldBack,
    Routing,
    SkipReason,
    SuggestedAction,
)
from dipecs_spec.decisions.records import Signal, Trigger
from dipecs_spec.decisions.situation import Prediction, Situation
from dipecs_spec.decisions.verdicts import Gate
from dipecs_spec.evidence import Kept
from dipecs_spec.settings.policy import Mode, PolicySettings
from tests.support import events
from tests.support.events import batch, intent

KEEP = SuggestedAction(ActionType.KEEP_ALIVE, "app")
KEPT = Kept(processes=1, old_score=0, new_score=-100, lease_secs=600)
OPEN = Gate(settings=PolicySettings(), known=frozenset({"app"}))
PROPOSED = batch(intent(KEEP))


@pytest.fixture
def store():
    with contextlib.closing(Database(None)) as database:
        yield RecordStore(database)


def begin(store):
    return recording_decision(
        store, 1000, Trigger.WINDOW, events.window(events.posted("app", "a file"))
    )


def rule_on(builder, proposed, gate):
    decision = judge(proposed, Situation(), gate)
    builder.decided(decision)
    return decision.authorized


def the_record(store):
    [record] = store.find(Query())
    return record


def result(outcome):
    evidence = KEPT if outcome is Outcome.DONE else None
    return ActionResult(
        action_type=KEEP.action_type, target="app", latency_us=1, outcome=outcome, evidence=evidence
    )


@pytest.mark.parametrize(
    ("expected", "proposed", "gate", "outcome"),
    [
        ("acted", PROPOSED, OPEN, Outcome.DONE),
        ("failed", PROPOSED, OPEN, Outcome.FAILED),
        ("unsupported", PROPOSED, OPEN, Outcome.UNSUPPORTED),
        ("simulated", PROPOSED, OPEN, Outcome.SIMULATED),
        ("nothing_to_do", PROPOSED, OPEN, Outcome.NOTHING_TO_DO),
        ("denied", PROPOSED, attrs.evolve(OPEN, known=frozenset()), None),
        ("paused", PROPOSED, attrs.evolve(OPEN, paused=True), None),
        ("waiting", PROPOSED, attrs.evolve(OPEN, settings=PolicySettings(mode=Mode.ASK)), None),
        (
            "over_budget",
            batch(
                held_back=(HeldBack(ActionType.PRE_WARM_PROCESS, "app", SkipReason.OVER_BUDGET),)
            ),
            OPEN,
            None,
        ),
        (
            "backend_failed",
            batch(routes=(Routing(DecisionRoute.CLOUD_LLM, "asked", "Timeout"),)),
            OPEN,
            None,
        ),
    ],
)
def test_each_ordinary_way_out_writes_one_record(store, expected, proposed, gate, outcome):
    with begin(store) as decision:
        for _ in rule_on(decision, proposed, gate):
            decision.did(result(outcome))
    assert the_record(store).outcome == expected


def test_an_exception_is_recorded_by_its_class_alone(store):
    with begin(store):
        raise KeyError("/home/someone/diary.txt")
    record = the_record(store)
    assert (record.outcome, record.error) == ("exception", "KeyError")
    assert "diary" not in repr(record)


@pytest.mark.parametrize(
    ("so_far", "expected"), [(Outcome.NOTHING_TO_DO, "cancelled"), (Outcome.DONE, "acted")]
)
async def test_a_cancelled_decision_keeps_what_it_had_done(store, so_far, expected):
    with trio.CancelScope() as scope, begin(store) as decision:
        rule_on(decision, PROPOSED, OPEN)
        decision.did(result(so_far))
        scope.cancel()
        await trio.sleep_forever()
    record = the_record(store)
    assert (record.outcome, len(record.results)) == (expected, 1)


def test_a_record_holds_the_very_state_that_the_gate_saw():
    store = Mock()
    situation = Situation(forecast=(Prediction("app", 0.6),))
    with begin(store) as decision:
        decision.saw(situation)
        rule_on(decision, PROPOSED, OPEN)
    [record] = store.add.call_args.args
    assert record.situation is situation
    assert record.gate is OPEN
    assert record.decision is PROPOSED
    assert [(verdict.action, verdict.approved) for verdict in record.verdicts] == [(KEEP, True)]
    assert record.signals == (Signal("Notification", "app", ("FileMention",)),)


def test_a_path_with_no_gate_records_none(store):
    with begin(store) as decision:
        rule_on(decision, batch(), OPEN)
    record = the_record(store)
    assert (record.gate, record.verdicts) == (None, ())


def test_evidence_is_stored_with_its_digest(store):
    with begin(store) as decision:
        decision.did(result(Outcome.DONE))
    [stored] = the_record(store).results
    assert stored.is_intact
    assert not attrs.evolve(stored, evidence=attrs.evolve(KEPT, new_score=0)).is_intact


def test_a_full_disk_loses_the_record_but_not_the_daemon(caplog):
    class Full:
        def add(self, record):
            raise OSError("database or disk is full")

    with caplog.at_level(logging.WARNING), begin(Full()):
        pass
    assert "could not be recorded" in caplog.text
