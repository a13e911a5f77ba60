import pytest
from hypothesis import given
from hypothesis import strategies as st

from dipecs_core.presence import Presence
from dipecs_core.windows import DEBOUNCE_MS, MAX_EVENTS, MIN_SPACING_MS, WindowAggregator
from dipecs_spec.raw import AppExited, ResourceState
from dipecs_spec.vocabulary import ProcState, ScreenMode, SourceTier, Transition
from tests.support import events
from tests.support.events import clean, window

QUIET = clean(events.screen())


def test_a_new_window_is_empty_and_needs_no_timer():
    windows = WindowAggregator()
    assert (windows.is_empty(), len(windows), windows.closes_at_ms) == (True, 0, None)
    assert not windows.is_expired(10**15)
    assert windows.close(10**15) is None


def test_each_push_adds_one():
    windows = WindowAggregator()
    for count in (1, 2):
        windows.push(QUIET, 0)
        assert len(windows) == count


@pytest.mark.parametrize(("now", "expired"), [(10_999, False), (11_000, True), (20_000, True)])
def test_a_window_expires_ten_seconds_after_its_first_event(now, expired):
    windows = WindowAggregator()
    windows.push(QUIET, 1000)
    windows.push(QUIET, 9000)
    assert windows.is_expired(now) is expired


def test_closing_gives_the_events_and_times_and_starts_afresh():
    windows = WindowAggregator()
    windows.push(QUIET, 1000)
    first = windows.close(11_000)
    assert (first.window_start_ms, first.window_end_ms, first.duration_secs) == (1000, 11_000, 10)
    assert first.events == (QUIET,)
    assert windows.is_empty()
    later = clean(events.battery(50))
    windows.push(later, 50_000)
    second = windows.close(52_500)
    assert (second.window_start_ms, second.duration_secs, second.events) == (50_000, 2, (later,))
    assert second.window_id != first.window_id


URGENT = [
    events.switched(),
    events.launched(),
    AppExited(timestamp_ms=0, package_name="chat"),
    events.posted(),
    events.accessed(opens_with="viewer"),
    ResourceState(timestamp_ms=0, resources=events.resources(memory_stall_pct=30)),
]


@pytest.mark.parametrize("event", URGENT, ids=type)
def test_an_urgent_event_closes_early_unless_windows_are_fixed(event):
    early, fixed = WindowAggregator(), WindowAggregator(early_close=False)
    for windows in (early, fixed):
        windows.push(clean(event), 0)
        windows.push(clean(event), DEBOUNCE_MS - 1)
    assert (early.closes_at_ms, fixed.closes_at_ms) == (DEBOUNCE_MS, 10_000)


def test_early_closes_keep_their_distance():
    windows = WindowAggregator()
    windows.push(clean(events.posted()), 0)
    windows.close(DEBOUNCE_MS)
    windows.push(clean(events.posted()), DEBOUNCE_MS)
    assert windows.closes_at_ms == DEBOUNCE_MS + MIN_SPACING_MS


@given(st.integers(-(10**13), 10**13), st.integers(-(10**13), 10**13))
def test_no_step_of_the_clock_gives_a_negative_or_overlong_window(opened, closed):
    windows = WindowAggregator()
    windows.push(QUIET, opened)
    context = windows.close(closed)
    assert 0 <= context.window_end_ms - context.window_start_ms <= 10_000


def test_a_flood_is_counted_and_leaves_room_for_a_notification():
    windows, noise = WindowAggregator(), clean(events.accessed())
    for _ in range(5000):
        windows.push(noise, 0)
    for _ in range(5000):
        windows.push(clean(events.posted()), 0)
    context = windows.close(1)
    assert (len(context.events), context.dropped_events) == (MAX_EVENTS, 10_000 - MAX_EVENTS)
    assert context.summary.notified_apps == ("chat",)


def test_foreground_apps_are_unique_and_in_order():
    context = window(
        events.changed("a"),
        events.called(source_package="b"),
        events.switched("c"),
        events.changed("a"),
        events.switched("d", Transition.BACKGROUND),
    )
    assert context.summary.foreground_apps == ("a", "b", "c")


def test_a_background_process_that_changes_its_rss_is_not_in_the_foreground():
    assert window(events.changed("a", ProcState.SLEEPING)).summary.foreground_apps == ()
    presence = Presence()
    presence.update(clean(events.changed("a", ProcState.RUNNING)).event_type)
    assert presence.focused is None


def test_notified_apps_and_hints_are_unique():
    summary = window(
        events.posted("a", "a photo"), events.posted("b", "a file"), events.posted("a", "a file")
    ).summary
    assert summary.notified_apps == ("a", "b")
    assert summary.all_semantic_hints == ("ImageMention", "FileMention")


def test_file_activity_is_counted_by_category():
    context = window(*map(events.accessed, ("/a.pdf", "/b.png", "/c.txt")))
    assert context.summary.file_activity == (("Document", 2), ("Image", 1))


def test_the_last_system_status_stands():
    context = window(events.battery(80), events.battery(79))
    assert context.summary.latest_system_status.battery_pct == 79


def test_one_daemon_event_raises_the_tier():
    assert window(events.posted()).summary.source_tier is SourceTier.PUBLIC_API
    assert window(events.accessed(), events.posted()).summary.source_tier is SourceTier.DAEMON


def test_the_user_is_away_until_the_lock_is_gone():
    presence, seen = Presence(), []
    for state in ("KeyguardShown", "NonInteractive", "Interactive", "KeyguardHidden"):
        presence.update(clean(events.screen(ScreenMode(state))).event_type)
        seen.append(presence.situation().away)
    assert seen == [True, True, True, False]


def test_focus_becomes_unknown_when_its_app_leaves():
    presence, seen = Presence(), []
    for app, move in (("a", "Foreground"), ("b", "Background"), ("a", "Background")):
        presence.update(clean(events.switched(app, Transition(move))).event_type)
        seen.append(presence.focused)
    assert seen == ["a", "a", None]
