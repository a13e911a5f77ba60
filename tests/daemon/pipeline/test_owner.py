"""One owner's pipeline on virtual time."""

from unittest.mock import Mock

import attrs
import pytest
import trio

from dipecs_core import ActionBus, Envelope, Handles
from dipecs_daemon.config.schema import Config
from dipecs_daemon.pipeline.owner import Outputs, OwnerPipeline
from dipecs_daemon.pipeline.pause import Pause
from dipecs_daemon.pipeline.situation import AWAY_SECS
from dipecs_daemon.pipeline.timers import LaunchBursts
from dipecs_spec import Allowance, Arrival, LaunchCost, Prediction, SkipReason
from dipecs_spec.raw import ScreenState
from dipecs_spec.vocabulary import ScreenMode
from tests.support import events


async def stall(situation, fresh):
    await trio.sleep_forever()


async def test_a_stalled_disk_holds_up_no_decision_and_gets_no_warm_up(autojump_clock, nursery):
    host = Mock(survey=stall, handles=Handles())
    model = Mock(forecast=lambda _: (Prediction("gimp", 0.9),), regular=tuple)
    outputs = Outputs(records=Mock(), bus=ActionBus(), dry_run=True)
    pipeline = OwnerPipeline(0, host, model, Pause({}), Config(), Config, outputs)
    with outputs.bus.executed.subscribe() as windows:
        nursery.start_soon(pipeline.run)
        pipeline.accept(Envelope(events.posted("chat", "hello")))
        record = (await windows.receive()).record
    assert [held.target for held in record.decision.held_back] == ["gimp"]
    assert [result.target for result in record.results] == [None]


@pytest.fixture
async def watched(nursery):
    """A pipeline with one regular app, and the time and situation of each of its surveys."""
    surveys = []

    async def survey(situation, fresh):
        surveys.append((trio.current_time(), situation))
        return situation

    model = Mock(forecast=lambda _: (), regular=lambda: (Prediction("gimp", 0.9),))
    outputs = Outputs(records=Mock(), bus=ActionBus(), dry_run=True)
    host = Mock(survey=survey, handles=Handles())
    pipeline = OwnerPipeline(0, host, model, Pause({}), Config(), Config, outputs)
    nursery.start_soon(pipeline.run)
    return pipeline, surveys


async def test_rechecks_begin_at_an_arrival_and_end_when_the_user_is_away(autojump_clock, watched):
    pipeline, surveys = watched
    await trio.sleep(1000)
    assert not surveys
    pipeline.arrive(Arrival.LOGIN)
    await trio.sleep(10 * AWAY_SECS)
    times = [at - 1000 for at, _ in surveys]
    assert times[:4] == [0, 2, 6, 14]
    assert AWAY_SECS < times[-1] < AWAY_SECS + 100
    assert (surveys[0][1].arrival, surveys[0][1].away) == (Arrival.LOGIN, False)
    assert (surveys[-1][1].arrival, surveys[-1][1].away) == (None, True)


async def test_a_resume_behind_the_lock_screen_counts_for_a_while(autojump_clock, watched):
    pipeline, surveys = watched
    pipeline.arrive(Arrival.START)
    pipeline.accept(Envelope(ScreenState(timestamp_ms=1, state=ScreenMode.KEYGUARD_SHOWN)))
    await trio.sleep(1000)
    assert all(situation.away and at < 20 for at, situation in surveys)
    surveys.clear()
    pipeline.accept(Envelope(ScreenState(timestamp_ms=2, state=ScreenMode.INTERACTIVE)))
    await trio.sleep(1000)
    assert (surveys[0][0], surveys[0][1].away) == (1000, False)
    assert surveys[-1][0] < 1200


async def test_a_burst_of_starts_gets_one_load_and_a_probe_does_not_use_it_up(autojump_clock):
    bursts = LaunchBursts()

    async def start(has_loaded):
        await trio.sleep(0.6)
        if is_tried := bursts.begin("app"):
            bursts.end("app", has_loaded=has_loaded)
        return is_tried

    assert [await start(loads) for loads in (False, True, True, True)] == [True, True, False, False]
    await trio.sleep(1)
    assert sum([await start(False) for _ in range(100)]) == 3


async def test_a_decision_that_finds_the_disk_busy_is_soon_tried_again(autojump_clock, nursery):
    cold = LaunchCost(app="gimp", profile_bytes=1 << 26, missing_bytes=1 << 26, wait_ms=9000)
    # From 100 s on the app is cold, and the decision's own survey is the one that finds it busy.
    states = iter([cold, attrs.evolve(cold, obstacle=SkipReason.IO_PRESSURE)])

    async def survey(situation, fresh):
        is_early = trio.current_time() < 100
        cost = attrs.evolve(cold, missing_bytes=0) if is_early else next(states, cold)
        return attrs.evolve(situation, launches=(cost,), allowance=Allowance(bytes_left=1 << 30))

    model = Mock(forecast=lambda _: (Prediction("gimp", 0.9),), regular=tuple)
    outputs = Outputs(records=Mock(), bus=ActionBus(), dry_run=True)
    host = Mock(survey=survey, handles=Handles())
    pipeline = OwnerPipeline(0, host, model, Pause({}), Config(), Config, outputs)
    with outputs.bus.executed.subscribe() as windows:
        nursery.start_soon(pipeline.run)
        pipeline.arrive(Arrival.LOGIN)
        busy, held_at = await windows.receive(), trio.current_time()
        warmed = await windows.receive()
    assert [held.reason for held in busy.record.decision.held_back] == [SkipReason.IO_PRESSURE]
    assert "gimp" in [result.target for result in warmed.record.results]
    assert trio.current_time() - held_at == 2
