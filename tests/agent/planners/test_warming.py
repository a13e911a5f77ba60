import attrs
import pytest

from dipecs_agent.planners.warming import WarmingPlanner
from dipecs_spec.decisions.intents import ActionType, HeldBack, Proposal, SkipReason
from dipecs_spec.decisions.situation import (
    Arrival,
    ContextSummary,
    Prediction,
    Situation,
    StructuredContext,
)
from dipecs_spec.decisions.warming import Allowance, LaunchCost
from dipecs_spec.host.memory import AppMemory, Resources
from dipecs_spec.sanitized import AppLaunched, SanitizedEvent, SystemStatus
from dipecs_spec.settings.actions import WarmingSettings
from dipecs_spec.vocabulary import LocationType, NetworkType, RingerMode, SourceTier

MB = 1 << 20
RECHECK = StructuredContext(
    window_id="w",
    window_start_ms=0,
    window_end_ms=0,
    duration_secs=0,
    events=(),
    summary=ContextSummary(
        foreground_apps=(),
        notified_apps=(),
        all_semantic_hints=(),
        file_activity=(),
        source_tier=SourceTier.DAEMON,
    ),
)
LAUNCH = SanitizedEvent(
    event_id="e",
    timestamp_ms=0,
    event_type=AppLaunched(package_name="kate"),
    source_tier=SourceTier.DAEMON,
)
SWITCH = attrs.evolve(RECHECK, events=(LAUNCH,))


def cold(app, mb=100, wait_ms=3000, **more):
    fields = {"profile_bytes": mb * MB, "missing_bytes": mb * MB, "wait_ms": wait_ms} | more
    return LaunchCost(app=app, **fields)


def memory(available_mb, total_mb=8000, **stalls):
    return Resources(total_mb * MB, available_mb * MB, 0, 0, **stalls)


def battery(percent, is_charging):
    return SystemStatus(
        battery_pct=percent,
        is_charging=is_charging,
        network=NetworkType.UNKNOWN,
        ringer_mode=RingerMode.UNKNOWN,
        location_type=LocationType.UNKNOWN,
        headphone_connected=None,
    )


def plan(chances, *launches, context=RECHECK, **changes):
    """The proposals and the reasons for holding back, each by app."""
    situation = Situation(
        forecast=tuple(Prediction(app, p, ("used often",)) for app, p in chances.items()),
        launches=launches,
        resources=memory(6000),
        allowance=Allowance(bytes_left=2000 * MB),
    )
    items = list(WarmingPlanner(WarmingSettings())(context, attrs.evolve(situation, **changes)))
    return (
        {item.intent_type.app: item for item in items if isinstance(item, Proposal)},
        {item.target: item.reason for item in items if isinstance(item, HeldBack)},
    )


def test_a_likely_cold_app_is_warmed_with_a_limit_and_its_reasons():
    proposals, held = plan({"gimp": 0.5}, cold("gimp"))
    [action] = proposals["gimp"].suggested_actions
    assert (action.action_type, action.target) == (ActionType.PRE_WARM_PROCESS, "gimp")
    assert 100 * MB <= action.max_bytes <= 2000 * MB
    assert "used often" in proposals["gimp"].rationale_tags
    assert not held


def test_the_greater_expected_gain_wins_the_last_of_the_budget():
    proposals, held = plan(
        {"likely": 0.5, "slow": 0.25},
        cold("likely", wait_ms=1000),
        cold("slow", wait_ms=9000),
        allowance=Allowance(bytes_left=150 * MB),
    )
    assert (list(proposals), held) == (["slow"], {"likely": SkipReason.OVER_BUDGET})


def test_the_limits_of_one_plan_stay_within_the_allowance():
    proposals, _ = plan(
        {"a": 0.4, "b": 0.4},
        cold("a", 300, missing_bytes=100 * MB),
        cold("b", 300, missing_bytes=100 * MB),
        allowance=Allowance(bytes_left=450 * MB),
    )
    assert len(proposals) == 2
    assert sum(each.suggested_actions[0].max_bytes for each in proposals.values()) <= 450 * MB


def test_nothing_is_loaded_at_the_cost_of_another_likely_app():
    launches = cold("warm", 500, 0, missing_bytes=0), cold("gimp", 400)
    small = memory(900, 1000)
    assert plan({"warm": 0.3, "gimp": 0.6}, *launches, resources=small)[1] == {
        "warm": SkipReason.ALREADY_WARM,
        "gimp": SkipReason.OVER_BUDGET,
    }
    assert "gimp" in plan({"gimp": 0.6, "warm": 0.02}, *launches, resources=small)[0]


def test_the_app_used_last_crowds_memory_too():
    small = memory(700, 1000)
    assert list(plan({"a": 0.3}, cold("a"), resources=small)[0]) == ["a"]
    for latest in (cold("ended", 600), cold("open", 600, is_running=True)):
        assert plan({"a": 0.3}, cold("a"), latest, resources=small)[0] == {}


def test_the_files_of_the_app_in_use_are_not_room():
    browser = AppMemory(app="browser", file_bytes=400 * MB, anon_bytes=0, swap_bytes=0)
    _, held = plan(
        {"gimp": 0.6}, cold("gimp", 400), resources=memory(900, 1000), running=(browser,)
    )
    assert held == {"gimp": SkipReason.OVER_BUDGET}


def test_each_app_that_is_passed_over_gets_its_reason():
    proposals, held = plan(
        {"open": 0.2, "new": 0.2, "warm": 0.2, "quick": 0.2, "rare": 0.02},
        cold("open", is_running=True),
        cold("warm", wait_ms=0, missing_bytes=0),
        cold("quick", wait_ms=20),
        cold("rare", wait_ms=60_000),
    )
    assert not proposals
    assert held == {
        "open": SkipReason.ALREADY_RUNNING,
        "new": SkipReason.NO_PROFILE,
        "warm": SkipReason.ALREADY_WARM,
        "quick": SkipReason.GAIN_TOO_SMALL,
        "rare": SkipReason.GAIN_TOO_SMALL,
    }


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"away": True}, SkipReason.USER_AWAY),
        ({"system": battery(10, False)}, SkipReason.LOW_BATTERY),
        ({"system": battery(10, None)}, SkipReason.LOW_BATTERY),
        ({"resources": memory(500)}, SkipReason.MEMORY_PRESSURE),
        ({"resources": memory(3000, memory_stall_pct=6)}, SkipReason.MEMORY_PRESSURE),
        ({"resources": memory(6000, memory_stall_pct=20)}, SkipReason.MEMORY_PRESSURE),
        ({"resources": memory(6000, io_stall_pct=80)}, SkipReason.IO_PRESSURE),
        ({"just_booted": True}, SkipReason.IO_PRESSURE),
        ({"allowance": Allowance(bytes_left=2000 * MB, backed_off=True)}, SkipReason.BACKED_OFF),
        ({"allowance": Allowance(bytes_left=0)}, SkipReason.OVER_BUDGET),
    ],
)
def test_nothing_is_loaded_at_a_bad_time(change, reason):
    gimp = cold("gimp", hot_files=("file:1",))
    assert plan({"gimp": 0.9}, gimp, context=SWITCH, **change) == ({}, {"gimp": reason})


@pytest.mark.parametrize("system", [battery(10, True), battery(None, False), battery(60, False)])
def test_a_charging_absent_or_full_battery_is_no_obstacle(system):
    assert "gimp" in plan({"gimp": 0.9}, cold("gimp"), system=system)[0]


def test_the_stall_that_a_cold_launch_leaves_is_no_obstacle_with_memory_to_spare():
    assert (
        "gimp" in plan({"gimp": 0.9}, cold("gimp"), resources=memory(6000, memory_stall_pct=6))[0]
    )


def test_switches_among_running_apps_do_not_hide_the_next_launch():
    chances = {"browser": 0.9, "gimp": 0.05}
    assert "gimp" not in plan(chances, cold("browser"), cold("gimp"))[0]
    assert "gimp" in plan(chances, cold("browser", is_running=True), cold("gimp"))[0]


def test_hot_files_are_asked_for_at_a_switch_and_never_in_a_recheck():
    warm = cold("gimp", wait_ms=0, missing_bytes=0, hot_files=("file:1", "file:2", "file:3"))
    actions = plan({"gimp": 0.6}, warm, context=SWITCH)[0]["gimp"].suggested_actions
    assert [(each.action_type, each.target) for each in actions] == [
        (ActionType.PREFETCH_FILE, "file:1"),
        (ActionType.PREFETCH_FILE, "file:2"),
    ]
    assert not plan({"gimp": 0.6}, warm)[0]


def test_a_machine_too_busy_to_be_measured_is_left_alone():
    unmeasured = Allowance(bytes_left=0, unmeasured=True)
    assert plan({"gimp": 0.9}, allowance=unmeasured) == ({}, {"gimp": SkipReason.IO_PRESSURE})


def test_a_replay_goes_by_confidence_alone():
    proposals, held = plan({"gimp": 0.5, "rare": 0.05}, resources=None, allowance=None)
    assert proposals["gimp"].suggested_actions[0].max_bytes is None
    assert held == {"rare": SkipReason.GAIN_TOO_SMALL}


def regular(*apps):
    return tuple(Prediction(app, 0.9 - 0.05 * rank) for rank, app in enumerate(apps))


def test_spare_memory_is_filled_with_every_regular_app_however_small_its_gain():
    costs = [cold(app, wait_ms=1) for app in "abcdef"]
    proposals, held = plan({"f": 0.01}, *costs, regular=regular(*"abcdef"))
    assert (list(proposals), held) == (list("abcdef"), {})
    assert proposals["b"].confidence == pytest.approx(0.85)


def test_a_fill_takes_the_likeliest_apps_that_fit():
    costs = cold("a", 300), cold("b", 400), cold("c", 200)
    proposals, held = plan({}, *costs, regular=regular(*"abc"), resources=memory(900, 1000))
    assert (list(proposals), held) == (["a", "c"], {"b": SkipReason.OVER_BUDGET})


def test_a_fill_evicts_no_other_app_even_if_its_pages_cannot_be_seen():
    small = {"regular": regular("a", "b"), "resources": memory(900, 1000)}
    assert not plan({}, cold("a", 400), cold("b", 400, missing_bytes=0), **small)[0]
    hidden = [cold(app, 400, unseen_bytes=400 * MB) for app in "ab"]
    assert not plan({}, *hidden, **small)[0]
    assert list(plan({}, *hidden, arrival=Arrival.LOGIN, **small)[0]) == ["a"]


@pytest.mark.parametrize(
    ("change", "obstacle", "reason"),
    [
        ({"away": True}, None, SkipReason.USER_AWAY),
        ({"system": battery(10, False)}, None, SkipReason.LOW_BATTERY),
        ({"allowance": Allowance(bytes_left=MB)}, None, SkipReason.OVER_BUDGET),
        ({}, SkipReason.DISK_ASLEEP, SkipReason.DISK_ASLEEP),
    ],
)
def test_a_fill_waits_at_a_bad_time(change, obstacle, reason):
    gimp = cold("gimp", obstacle=obstacle)
    assert plan({"gimp": 0.9}, gimp, regular=regular("gimp"), **change) == ({}, {"gimp": reason})


def test_the_back_off_does_not_stop_the_fill_at_an_arrival():
    paused = {"regular": regular("a"), "allowance": Allowance(bytes_left=MB << 10, backed_off=True)}
    assert plan({}, cold("a"), **paused) == ({}, {"a": SkipReason.BACKED_OFF})
    assert list(plan({}, cold("a"), arrival=Arrival.UNLOCK, **paused)[0]) == ["a"]
