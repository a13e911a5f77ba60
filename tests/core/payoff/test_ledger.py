import errno
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dipecs_core.payoff.ledger import (
    EXPIRY_MS,
    FILL_EXPIRY_MS,
    MAX_CREDITED_RANGES,
    MAX_DAYS,
    MAX_OPEN,
    TRIAL_WARM_UPS,
    Ledger,
    Payoff,
)
from dipecs_spec.codec import from_json, to_json
from dipecs_spec.decisions.warming import Fetched, FetchedFile, PayoffTotals, Settlement
from dipecs_spec.profiles import FileRanges, LaunchObservation
from dipecs_spec.settings.actions import WarmingSettings

MB = 1 << 20
HOUR = 3_600_000
NOW = 1_700_000_000_000


class Rows(dict):
    """A table that goes through JSON, counts its writes, and can be full."""

    writes = 0
    is_full = False

    def __setitem__(self, key, value):
        if self.is_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        self.writes += 1
        super().__setitem__(key, from_json(to_json(value), Ledger))


@pytest.fixture
def table():
    return Rows()


@pytest.fixture
def payoff(table):
    return Payoff(table, WarmingSettings(hourly_budget_mb=1000))


def inode(app):
    return sum(app.encode())


def warm(
    payoff, app="gimp", mb=100, *, at=NOW, predicted=True, record="r", start=0, cached=0, **more
):
    file = FetchedFile(inode(app), 1, ((start * MB, (mb + cached) * MB),), cached * MB)
    facts = {"predicted": predicted, "read_bytes": mb * MB, "took_ms": 4000, "now_ms": at}
    payoff.add_warm_up(app, record, Fetched((file,), disk_ms=2000), **facts, **more)


def launch(
    payoff, app, read_bytes, at, *, touched=200, file=None, copied=None, light=False, offset=0
):
    """It maps and touches so many MiB of the app's file. With none, it only opens the file."""

    def parts(mb):
        ranges = ((0, mb * MB),) * bool(mb)
        one = FileRanges(path="/f", size=1, mtime_ns=1, inode=file or inode(app), ranges=ranges)
        return () if light else (one,)

    seen = LaunchObservation(
        app=app,
        uid=0,
        started_ms=at,
        executable=None,
        files=parts(touched),
        cached=parts(100),
        copied=parts(offset),
        read_bytes=read_bytes,
    )
    return payoff.score_launch(seen, copied)


def fail_a_trial(payoff, at, predicted=True):
    for _ in range(TRIAL_WARM_UPS):
        warm(payoff, at=at, predicted=predicted)
        launch(payoff, "gimp", 100 * MB, at)


def test_a_launch_is_credited_with_what_it_did_not_have_to_read(payoff):
    warm(payoff)
    assert launch(payoff, "kate", 0, NOW + 1) == []
    assert launch(payoff, "gimp", 25 * MB, NOW + 1) == [
        Settlement(
            record_id="r",
            app="gimp",
            hit=True,
            used_bytes=75 * MB,
            wasted_bytes=25 * MB,
            saved_ms=1500,
        )
    ]
    assert launch(payoff, "gimp", 0, NOW + 2) == []
    assert payoff.totals().hit_rate == 1


def test_an_app_that_was_warm_anyway_is_no_saving(payoff):
    warm(payoff, mb=0)
    assert launch(payoff, "gimp", 0, NOW + 1) == []
    assert payoff.totals() == PayoffTotals()
    assert payoff.totals().hit_rate is None


def test_an_app_that_had_gone_cold_again_is_a_miss(payoff):
    warm(payoff)
    launch(payoff, "gimp", 110 * MB, NOW + 1)
    assert payoff.totals() == PayoffTotals(misses=1, wasted_bytes=100 * MB)


def test_bytes_that_were_loaded_twice_are_used_once(payoff):
    warm(payoff, record="first")
    warm(payoff, record="again", at=NOW + 60_000)
    hits = {each.record_id: each.hit for each in launch(payoff, "gimp", 0, NOW + 70_000)}
    assert hits == {"first": False, "again": True}
    assert (payoff.totals().used_bytes, payoff.totals().saved_ms) == (100 * MB, 2000)


@pytest.mark.parametrize(
    ("how", "used"),
    [
        ({"file": 3}, 0),
        ({"touched": 30}, 30),
        ({"touched": 0, "copied": 100 * MB, "offset": 100}, 100),
        ({"touched": 0, "copied": 95 * MB, "offset": 95}, 95),
        ({"touched": 0, "copied": 0}, 0),
    ],
)
def test_a_launch_is_credited_only_with_what_it_needed(payoff, how, used):
    warm(payoff)
    [settled] = launch(payoff, "gimp", 0, NOW, **how)
    assert (settled.used_bytes, settled.wasted_bytes) == (used * MB, (100 - used) * MB)
    assert (settled.hit, settled.saved_ms) == (used > 0, 20 * used)


def test_bytes_that_may_have_been_cached_before_the_warm_up_are_not_credited(payoff):
    warm(payoff, mb=60, cached=40)
    assert launch(payoff, "gimp", 0, NOW, touched=50)[0].used_bytes == 10 * MB


def test_a_launch_after_many_top_ups_is_one_hit(payoff):
    for start in (0, 10, 20):
        warm(payoff, mb=10, start=start)
    launch(payoff, "gimp", 0, NOW)
    assert payoff.totals() == PayoffTotals(hits=1, used_bytes=30 * MB, saved_ms=6000)
    assert payoff.history()[0].totals == payoff.totals()


@pytest.mark.parametrize(
    "how", [{"light": True}, {"touched": 0}, {"touched": 0, "copied": 100 * MB}]
)
def test_a_launch_that_leaves_no_proof_earns_nothing_and_causes_no_pause(payoff, how):
    for _ in range(TRIAL_WARM_UPS):
        warm(payoff)
        launch(payoff, "gimp", 0, NOW, **how)
    assert payoff.totals() == PayoffTotals(unproved=12, unproved_bytes=1200 * MB)
    assert payoff.totals().hit_rate == 0
    assert not payoff.allowance(NOW).backed_off


def test_a_warm_up_stored_without_its_ranges_is_not_credited():
    old = {
        "record_id": "r",
        "app": "gimp",
        "predicted": True,
        "read_bytes": MB,
        "took_ms": 9,
        "ended_ms": NOW,
    }
    payoff = Payoff({"ledger": from_json(json.dumps({"open": [old]}), Ledger)}, WarmingSettings())
    assert [each.used_bytes for each in launch(payoff, "gimp", 0, NOW)] == [0]


def test_only_the_longest_ranges_are_stored(payoff, table):
    ranges = tuple((n * MB, n + 1) for n in range(MAX_CREDITED_RANGES + 5))
    fetched = Fetched((FetchedFile(1, 1, ranges),))
    payoff.add_warm_up("gimp", "r", fetched, predicted=True, read_bytes=MB, took_ms=1, now_ms=NOW)
    assert table["ledger"].open[0].files[0].ranges == ranges[5:]


def test_only_the_head_start_of_a_warm_up_is_time_saved(payoff):
    warm(payoff)
    assert launch(payoff, "gimp", 0, NOW - 5000) == []
    assert launch(payoff, "gimp", 0, NOW - 3000)[0].saved_ms == 500


def test_a_launch_that_was_not_measured_is_neither_hit_nor_miss(payoff):
    warm(payoff)
    assert launch(payoff, "gimp", None, NOW)[0].is_unproved
    assert payoff.expire_warm_ups(NOW + EXPIRY_MS) == []


@pytest.mark.parametrize("step", [EXPIRY_MS, -EXPIRY_MS])
def test_a_warm_up_that_nobody_uses_is_wasted_whichever_way_the_clock_goes(payoff, step):
    warm(payoff)
    assert payoff.expire_warm_ups(NOW + step // 2) == []
    assert [each.wasted_bytes for each in payoff.expire_warm_ups(NOW + step)] == [100 * MB]


def test_only_predicted_warming_of_the_last_hour_counts_against_the_budget(payoff):
    warm(payoff, mb=300)
    warm(payoff, mb=300, predicted=False)
    payoff.charge(100 * MB, NOW + HOUR // 2)
    assert payoff.allowance(NOW + HOUR // 2).bytes_left == 600 * MB
    assert payoff.allowance(NOW + HOUR).bytes_left == 900 * MB
    payoff.settings = WarmingSettings(hourly_budget_mb=50)
    assert payoff.allowance(NOW + HOUR).bytes_left == 0


def test_warming_that_does_not_pay_backs_off_for_longer_each_time_until_it_does(payoff):
    def backed_off(hours):
        return payoff.allowance(NOW + int(hours * HOUR)).backed_off

    fail_a_trial(payoff, NOW)
    assert (backed_off(0.9), backed_off(1)) == (True, False)
    fail_a_trial(payoff, NOW + HOUR)
    assert (backed_off(2.9), backed_off(3)) == (True, False)
    for _ in range(TRIAL_WARM_UPS):
        warm(payoff, at=NOW + 3 * HOUR)
        launch(payoff, "gimp", 0, NOW + 3 * HOUR)
    assert not backed_off(3)
    fail_a_trial(payoff, NOW + 4 * HOUR)
    assert (backed_off(4.9), backed_off(5)) == (True, False)


def test_wasted_commands_do_not_stop_predicted_warming(payoff):
    fail_a_trial(payoff, NOW, predicted=False)
    assert not payoff.allowance(NOW).backed_off


def test_a_restart_loses_nothing(payoff, table):
    fail_a_trial(payoff, NOW)
    warm(payoff, "kate")
    restarted = Payoff(table, payoff.settings)
    assert restarted.allowance(NOW) == payoff.allowance(NOW)
    assert launch(restarted, "kate", 0, NOW) == launch(payoff, "kate", 0, NOW) != []
    assert (restarted.totals(), restarted.history()) == (payoff.totals(), payoff.history())


def test_nothing_is_written_while_nothing_happens(payoff, table):
    warm(payoff)
    warm(payoff, mb=0)
    payoff.expire_warm_ups(NOW + 1)
    launch(payoff, "kate", 0, NOW + 1)
    payoff.allowance(NOW + 1)
    assert table.writes == 1


def test_the_budget_holds_on_a_full_disk(payoff, table):
    table.is_full = True
    warm(payoff)
    assert payoff.allowance(NOW).bytes_left == 900 * MB


def test_days_and_open_warm_ups_are_bounded(payoff, table):
    for day in range(MAX_DAYS + 5):
        warm(payoff, at=NOW + day * 24 * HOUR)
        launch(payoff, "gimp", 0, NOW + day * 24 * HOUR)
    assert [each.totals.hits for each in payoff.history()] == [1] * MAX_DAYS
    assert payoff.totals().hits == MAX_DAYS + 5
    for number in range(MAX_OPEN + 3):
        warm(payoff, f"app{number}")
    assert [each.app for each in payoff.expire_warm_ups(NOW)] == ["app0", "app1", "app2"]


def test_forgetting_removes_one_name_or_everything(payoff, table):
    warm(payoff, "secret")
    warm(payoff)
    payoff.forget("secret")
    assert "secret" not in repr(table)
    assert launch(payoff, "gimp", 0, NOW)
    payoff.forget(None)
    assert list(table.values()) == [Ledger()]


@given(st.lists(st.tuples(st.booleans(), st.sampled_from("ab"), st.integers(0, 200)), max_size=20))
def test_every_byte_read_ends_up_used_or_wasted(steps):
    payoff = Payoff({}, WarmingSettings())
    for is_warm_up, app, mb in steps:
        if is_warm_up:
            warm(payoff, app, mb)
        else:
            launch(payoff, app, mb * MB, NOW)
    payoff.expire_warm_ups(NOW + EXPIRY_MS)
    read = sum(mb * MB for is_warm_up, _, mb in steps if is_warm_up)
    assert payoff.totals().used_bytes + payoff.totals().wasted_bytes == read


def test_a_fill_that_goes_unused_is_a_miss_but_pauses_nothing(payoff):
    for number in range(TRIAL_WARM_UPS):
        warm(payoff, "a" * (number + 1), is_fill=True)
    assert payoff.expire_warm_ups(NOW + 2 * EXPIRY_MS) == []
    payoff.expire_warm_ups(NOW + FILL_EXPIRY_MS)
    assert (payoff.totals().misses, payoff.totals().wasted_bytes) == (12, 1200 * MB)
    assert not payoff.allowance(NOW + FILL_EXPIRY_MS).backed_off


def test_fills_that_are_evicted_again_and_again_pause_warming(payoff):
    for _ in range(TRIAL_WARM_UPS + 1):
        warm(payoff, is_fill=True)
    payoff.expire_warm_ups(NOW + FILL_EXPIRY_MS)
    assert payoff.allowance(NOW + FILL_EXPIRY_MS).backed_off


def test_the_budget_follows_memory_unless_it_is_set(payoff):
    unset = Payoff({}, WarmingSettings())
    assert [unset.allowance(NOW, mb * MB).bytes_left // MB for mb in (600, 8000)] == [1800, 24000]
    assert payoff.allowance(NOW, 8000 * MB).bytes_left == 1000 * MB
