import pytest

from dipecs_core.pipeline import known_targets
from dipecs_core.policy import PolicyEngine
from dipecs_spec.decisions.intents import (
    BUILT_IN_ACTIONS,
    ActionType,
    ActionUrgency,
    DecisionRoute,
    RiskLevel,
    SuggestedAction,
)
from dipecs_spec.decisions.situation import Situation
from dipecs_spec.decisions.verdicts import Gate
from dipecs_spec.settings.policy import Mode, PolicySettings
from tests.support import events
from tests.support.events import batch, intent

MIB = 2**20
WARM = SuggestedAction(ActionType.PRE_WARM_PROCESS, "app")
KEEP = SuggestedAction(ActionType.KEEP_ALIVE, "app")
SMALL = SuggestedAction(ActionType.RELEASE_MEMORY, "app", max_bytes=256 * MIB)
LARGE = SuggestedAction(ActionType.RELEASE_MEMORY, "app", max_bytes=2048 * MIB)
UNBOUNDED = SuggestedAction(ActionType.RELEASE_MEMORY, "app")
WAIT = "AwaitingApproval"


def reasons(*intents, situation=None, paused=False, granted=None, **settings):
    gate = Gate(settings=PolicySettings(**settings), known={"app"}, paused=paused, granted=granted)
    ruling = PolicyEngine().evaluate(batch(*intents), situation or Situation(), gate)
    approved = [verdict.action for verdict in ruling.verdicts if verdict.approved]
    assert [each.action for each in ruling.authorized] == approved
    return [verdict.reason for verdict in ruling.verdicts]


def test_an_approved_intent_keeps_all_its_actions():
    assert reasons(intent(WARM, KEEP, SMALL)) == [None] * 3


def test_medium_risk_does_not_run_by_default():
    assert reasons(intent(WARM, risk=RiskLevel.MEDIUM)) == [WAIT]


def test_medium_risk_runs_when_the_config_allows_it():
    assert reasons(intent(WARM, risk=RiskLevel.MEDIUM), mode=Mode.UNATTENDED) == [None]


def test_the_configs_ceiling_holds_in_every_mode():
    risky = intent(WARM, risk=RiskLevel.MEDIUM)
    assert reasons(risky, mode=Mode.UNATTENDED, max_risk=RiskLevel.LOW) == ["RiskExceedsConfig"]


def test_each_backend_has_its_highest_risk_and_its_actions():
    assert reasons(
        intent(WARM, risk=RiskLevel.HIGH),
        intent(LARGE, route=DecisionRoute.RULE_BASED),
        intent(WARM, route=DecisionRoute.FALLBACK_NO_OP),
        max_risk=RiskLevel.HIGH,
    ) == ["RiskExceedsCapability", "RiskExceedsCapability", "ActionCapabilityDenied"]


def test_the_rules_may_propose_all_five_actions():
    actions = [SuggestedAction(kind, "app", max_bytes=MIB) for kind in BUILT_IN_ACTIONS]
    assert reasons(intent(*actions, route=DecisionRoute.RULE_BASED)) == [None] * 5


@pytest.mark.parametrize(
    ("confidence", "reason"),
    [(0.3, None), (0.2999999, "ConfidenceTooLow"), (float("nan"), "ConfidenceTooLow")],
)
def test_the_confidence_floor_is_inclusive_and_nobody_rounds_up(confidence, reason):
    assert reasons(intent(WARM, confidence=confidence)) == [reason]


def test_a_deferred_action_is_dropped_alone():
    deferred = SuggestedAction(ActionType.KEEP_ALIVE, "app", ActionUrgency.DEFERRED)
    assert reasons(intent(deferred, WARM)) == ["ActionUrgencyDeferred", None]


def test_a_blocked_action_is_dropped_alone():
    blocked = {ActionType.RELEASE_MEMORY}
    assert reasons(intent(SMALL, WARM), blocked_actions=blocked) == ["ActionTypeBlocked", None]


def test_actions_past_the_cap_are_dropped():
    capped = reasons(intent(WARM, KEEP, SMALL), max_actions_per_intent=2)
    assert capped == [None, None, "BatchActionCapExceeded"]


def test_each_intent_of_a_batch_is_judged_by_itself():
    assert reasons(
        intent(WARM), intent(WARM, risk=RiskLevel.HIGH), intent(WARM, confidence=0.1)
    ) == [None, "RiskExceedsCapability", "ConfidenceTooLow"]


@pytest.mark.parametrize("target", ["invented", "", "/etc/shadow", "file:1"])
@pytest.mark.parametrize("route", [DecisionRoute.CLOUD_LLM, DecisionRoute.USER])
def test_an_unknown_target_is_denied(target, route):
    action = SuggestedAction(ActionType.PREFETCH_FILE, target)
    assert reasons(intent(action, route=route)) == ["TargetNotInContext"]


def test_a_target_is_known_from_the_window_or_the_catalog():
    names = ("chat", "file:1", "learned", "invented")
    proposed = batch(intent(*(SuggestedAction(ActionType.PREFETCH_FILE, name) for name in names)))
    context = events.window(events.posted("chat"), events.accessed())
    known = known_targets(proposed, context, Situation(), "learned".__eq__)
    assert known == {"chat", "file:1", "learned"}


def test_an_ignored_app_is_left_alone():
    assert reasons(intent(WARM, KEEP), ignored_apps={"app"}) == ["TargetIgnored"] * 2


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (Mode.OBSERVE, ["ObserveOnly"] * 5),
        (Mode.ASK, [None, WAIT, WAIT, WAIT, WAIT]),
        (Mode.AUTO, [None, None, None, WAIT, WAIT]),
        (Mode.UNATTENDED, [None] * 5),
    ],
)
def test_the_mode_and_the_size_decide_what_waits(mode, expected):
    assert reasons(intent(WARM, KEEP, SMALL, LARGE, UNBOUNDED), mode=mode) == expected


def test_a_typed_command_is_its_own_approval():
    assert reasons(intent(LARGE, route=DecisionRoute.USER), mode=Mode.ASK) == [None]


def test_an_approval_covers_one_exact_action():
    assert reasons(intent(SMALL, LARGE, KEEP), mode=Mode.ASK, granted=SMALL) == [None, WAIT, WAIT]


def test_a_pause_stops_everything():
    typed = intent(KEEP, route=DecisionRoute.USER)
    assert reasons(intent(WARM), typed, paused=True) == ["Paused"] * 2


@pytest.mark.parametrize(
    ("situation", "reason"),
    [
        (Situation(resources=events.resources(0.5)), "MemoryPressure"),
        (Situation(resources=events.resources(2, memory_stall_pct=20)), "MemoryPressure"),
        (Situation(resources=events.resources(7, memory_stall_pct=20)), None),
        (Situation(resources=events.resources(io_stall_pct=80)), "IoPressure"),
        (Situation(resources=events.resources(io_stall_pct=10), just_booted=True), "IoPressure"),
        (Situation(resources=events.resources(io_stall_pct=10)), None),
    ],
)
def test_only_a_typed_load_runs_under_pressure(situation, reason):
    typed = intent(WARM, route=DecisionRoute.USER)
    assert reasons(intent(WARM, KEEP), typed, situation=situation) == [reason, None, None]


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        (events.battery(90), "OnBattery"),
        (events.battery(90, True), None),
        (events.battery(None), None),
    ],
)
def test_warming_on_battery_can_be_switched_off(state, reason):
    situation = Situation(system=events.clean(state).event_type)
    assert reasons(intent(WARM), situation=situation, warm_on_battery=False) == [reason]
