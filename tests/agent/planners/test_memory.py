import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dipecs_agent.planners.memory import STEP_BYTES, MemoryPlanner
from dipecs_core.windows import build_context
from dipecs_spec.decisions.intents import ActionType, ActionUrgency, HeldBack, Proposal, SkipReason
from dipecs_spec.decisions.situation import Prediction, Situation
from dipecs_spec.host.memory import AppMemory, Resources
from dipecs_spec.sanitized import AppTransition, SanitizedEvent, SystemStatus
from dipecs_spec.settings.actions import MemorySettings
from dipecs_spec.vocabulary import LocationType, NetworkType, RingerMode, SourceTier, Transition

MIB = 1 << 20
RECHECK = build_context("w", 0, 0, ())
SWITCH = build_context(
    "w",
    0,
    0,
    [
        SanitizedEvent(
            event_id="e",
            timestamp_ms=0,
            event_type=AppTransition(package_name="editor", transition=Transition.FOREGROUND),
            source_tier=SourceTier.DAEMON,
        )
    ],
)
CHANCES = {"browser": 0.5, "mail": 0.1, "chat": 0.005}


def situation(available_mib, stall=0.0, **changes):
    """An 8 GB laptop. ``changes`` holds fields by app."""
    apps = [
        AppMemory(app=app, file_bytes=0, anon_bytes=900 * MIB, swap_bytes=0)
        for app in ("editor", *CHANCES, "game")
    ]
    return Situation(
        focused="editor",
        resources=Resources(8000 * MIB, available_mib * MIB, 8000 * MIB, 8000 * MIB, stall),
        forecast=tuple(Prediction(*each) for each in CHANCES.items()),
        running=tuple(
            attrs.evolve(each, **{"releasable_bytes": 900 * MIB} | changes.get(each.app, {}))
            for each in apps
        ),
    )


def plan(situation, context=RECHECK, **settings):
    return list(MemoryPlanner(MemorySettings(**settings))(context, situation))


def actions(answers, kind):
    proposals = (each for each in answers if isinstance(each, Proposal))
    return [a for each in proposals for a in each.suggested_actions if a.action_type is kind]


def paged_out(answers):
    releases = actions(answers, ActionType.RELEASE_MEMORY)
    return [a.target for a in releases if a.urgency is ActionUrgency.IMMEDIATE]


def test_a_switch_ranks_the_focused_app_and_the_likeliest_two():
    keeps = actions(plan(situation(6000), SWITCH), ActionType.KEEP_ALIVE)
    assert [(a.target, a.rank) for a in keeps] == [("editor", 0), ("browser", 1), ("mail", 2)]


def test_nothing_is_proposed_when_all_is_as_it_should_be():
    ranked = situation(6000, editor={"rank": 0}, browser={"rank": 1}, mail={"rank": 2})
    assert plan(ranked, SWITCH) == []


def test_an_idle_machine_lets_its_ranks_expire():
    assert plan(situation(6000)) == []


def test_with_the_focus_unknown_only_real_pressure_costs_an_app_anything():
    assert plan(attrs.evolve(situation(1500), focused=None), SWITCH) == []
    assert paged_out(plan(attrs.evolve(situation(300), focused=None))) == ["game"]


def test_ahead_of_pressure_the_least_likely_apps_are_only_cooled_and_only_once():
    releases = actions(plan(situation(1500)), ActionType.RELEASE_MEMORY)
    assert releases[0].target == "game"
    assert {a.urgency for a in releases} == {ActionUrgency.IDLE_TIME}
    assert plan(situation(1500, **{a.target: {"cooled": True} for a in releases})) == []


def test_pressure_takes_one_step_from_the_least_likely_app():
    [release] = actions(plan(situation(300)), ActionType.RELEASE_MEMORY)
    assert (release.target, release.max_bytes) == ("game", STEP_BYTES)
    assert release.urgency is ActionUrgency.IMMEDIATE


def test_a_stall_takes_memory_that_only_looks_available():
    mapped = {"editor": {"file_bytes": 2000 * MIB}}
    assert paged_out(plan(situation(2000, 0, **mapped))) == []
    assert paged_out(plan(situation(2000, 20, **mapped))) == ["game"]


@pytest.mark.parametrize(
    "why", [SkipReason.BUSY, SkipReason.PLAYING_SOUND, SkipReason.FAULTED_BACK]
)
def test_a_spared_app_is_passed_over_with_its_reason(why):
    answers = plan(situation(300, game={"spared": why}))
    assert HeldBack(ActionType.RELEASE_MEMORY, "game", why) in answers
    assert paged_out(answers) == ["chat"]


def test_the_protected_list_holds_whatever_the_survey_says():
    assert paged_out(plan(situation(300), protected=frozenset({"game"}))) == ["chat"]


def test_a_likely_app_in_swap_is_swapped_in_when_there_is_room():
    [fetch] = actions(
        plan(
            situation(6000, browser={"absent_bytes": 100 * MIB}, chat={"absent_bytes": 900 * MIB})
        ),
        ActionType.PRE_WARM_PROCESS,
    )
    assert (fetch.target, fetch.max_bytes) == ("browser", 100 * MIB)


def test_without_room_an_unlikely_app_is_reclaimed_first():
    full = {"editor": {"file_bytes": 1500 * MIB}, "browser": {"absent_bytes": 200 * MIB}}
    answers = plan(situation(1500, **full))
    assert (paged_out(answers), actions(answers, ActionType.PRE_WARM_PROCESS)) == (["game"], [])


LOW_BATTERY = SystemStatus(
    battery_pct=10,
    is_charging=False,
    network=NetworkType.UNKNOWN,
    ringer_mode=RingerMode.UNKNOWN,
    location_type=LocationType.UNKNOWN,
    headphone_connected=None,
)


@pytest.mark.parametrize(
    ("state", "browser", "why"),
    [
        ({"away": True}, {}, SkipReason.USER_AWAY),
        ({"system": LOW_BATTERY}, {}, SkipReason.LOW_BATTERY),
        ({}, {"just_released": True}, SkipReason.COOLING_DOWN),
    ],
)
def test_a_swap_in_waits_for_a_good_moment(state, browser, why):
    swapped = situation(6000, browser={"absent_bytes": 100 * MIB} | browser)
    assert plan(attrs.evolve(swapped, **state)) == [
        HeldBack(ActionType.PRE_WARM_PROCESS, "browser", why)
    ]


SIZE = st.integers(0, 3000).map(lambda mib: mib * MIB)
FIELDS = st.fixed_dictionaries(
    {
        "file_bytes": SIZE,
        "releasable_bytes": SIZE,
        "absent_bytes": SIZE,
        "spared": st.none() | st.sampled_from(SkipReason),
    }
)


@given(
    st.integers(0, 8000),
    st.floats(0, 50),
    st.fixed_dictionaries(dict.fromkeys(("editor", *CHANCES, "game"), FIELDS)),
)
def test_steps_are_small_and_never_take_from_an_app_that_is_needed(available, stall, apps):
    answers = plan(situation(available, stall, **apps), SWITCH)
    releases = actions(answers, ActionType.RELEASE_MEMORY)
    fetches = actions(answers, ActionType.PRE_WARM_PROCESS)
    assert all(0 < each.max_bytes <= STEP_BYTES for each in releases + fetches)
    for release in releases:
        assert release.target not in ("editor", "browser", *(each.target for each in fetches))
        assert apps[release.target]["spared"] is None
    assert all(each.confidence >= 0.3 for each in answers if isinstance(each, Proposal))
