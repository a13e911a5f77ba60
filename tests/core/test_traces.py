import attrs

from dipecs_agent.router import DecisionRouter
from dipecs_core.traces import TraceEngine
from dipecs_spec.decisions.intents import ActionType
from dipecs_spec.decisions.situation import Situation
from dipecs_spec.decisions.trace import ExecutedAction, GoldenTrace
from tests.support import events

ENGINE = TraceEngine(DecisionRouter())


def recorded():
    raw = events.posted("chat", "a file")
    context = events.window(raw)
    warmed = ExecutedAction(
        action_type=ActionType.PRE_WARM_PROCESS, target="chat", executed_at_ms=5, success=True
    )
    return GoldenTrace(
        trace_id="t",
        window_start_ms=1000,
        window_end_ms=2000,
        raw_events=(raw,),
        expected_sanitized=context.events,
        expected_intents=DecisionRouter().decide(context, Situation()),
        expected_actions=(warmed,),
    )


def test_an_unchanged_trace_matches_whatever_its_ids():
    result = ENGINE.verify(recorded())
    assert (result.sanitization_match, result.policy_match, result.execution_match) == (True,) * 3
    assert result.divergences == ()


def test_a_difference_names_its_place_and_both_values():
    result = ENGINE.verify(attrs.evolve(recorded(), raw_events=(events.posted("chat", "a fish"),)))
    assert result.sanitization_divergences == (
        'event[0].event_type.Notification.semantic_hints[0]: recorded "FileMention", now null',
    )
    assert "intent[0].confidence: recorded 0.7, now 0.5" in result.policy_divergences
    assert 'action[0].target: recorded "chat", now null' in result.execution_divergences


def test_another_models_decisions_are_not_compared():
    trace = recorded()
    foreign = attrs.evolve(trace.expected_intents, model="other", intents=())
    result = ENGINE.verify(attrs.evolve(trace, expected_intents=foreign))
    assert (result.sanitization_match, result.policy_match) == (True, None)
