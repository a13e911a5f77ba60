import errno

import pytest
import trio

from dipecs_action.dispatch import ActionExecutor
from dipecs_spec.decisions.actions import Effect, Outcome
from dipecs_spec.decisions.intents import ActionType, DecisionRoute, SuggestedAction
from dipecs_spec.evidence import Kept
from tests.support.authorize import authorized

WARM, PREFETCH, KEEP, RELEASE, NO_OP, _ = ActionType
EVIDENCE = Kept(processes=1, old_score=0, new_score=1, lease_secs=1)


async def done(_):
    return Effect(Outcome.DONE, evidence=EVIDENCE)


async def slow(_):
    await trio.sleep(60)
    return await done(_)


def executor(perform=done):
    return ActionExecutor(dict.fromkeys((WARM, PREFETCH, KEEP, RELEASE), perform))


@pytest.mark.parametrize("kind", [WARM, PREFETCH, KEEP, RELEASE])
async def test_a_result_names_its_action_and_target_and_carries_the_evidence(kind):
    result = await executor().execute(authorized(kind, "app"))
    assert (result.action_type, result.target, result.evidence) == (kind, "app", EVIDENCE)
    assert (result.success, result.error) == (True, None)


@pytest.mark.parametrize("kind", [PREFETCH, KEEP, RELEASE, NO_OP])
async def test_with_no_target_there_is_nothing_to_do(kind):
    result = await executor().execute(authorized(kind, None))
    assert (result.outcome, result.success) == (Outcome.NOTHING_TO_DO, True)


async def test_prewarm_without_a_target_fails():
    result = await executor().execute(authorized(WARM, None))
    assert (result.success, result.error) == (False, "PreWarmProcess needs a target")


async def test_an_action_with_no_executor_is_unsupported():
    result = await ActionExecutor({}).execute(authorized(KEEP, "app"))
    assert (result.outcome, result.success) == (Outcome.UNSUPPORTED, False)


async def test_an_unauthorized_action_is_refused():
    with pytest.raises(TypeError, match="AuthorizedAction"):
        await executor().execute(SuggestedAction(KEEP, "app"))


async def test_latency_is_the_time_taken_in_microseconds():
    async def nap(_):
        await trio.sleep(0.02)
        return await done(_)

    assert (await executor(nap).execute(authorized(KEEP, "app"))).latency_us >= 19_000


@pytest.mark.parametrize(
    "error", [OSError(errno.EIO, "bad", "/home/someone/diary"), ValueError("/home/someone/diary")]
)
async def test_an_exception_is_a_failure_without_its_text(error):
    async def fail(_):
        raise error

    result = await executor(fail).execute(authorized(PREFETCH, "file:1"))
    assert result.outcome is Outcome.FAILED
    assert "diary" not in repr(result)


async def test_done_without_evidence_is_a_failure():
    async def boast(_):
        return Effect(Outcome.DONE)

    assert (await executor(boast).execute(authorized(KEEP, "app"))).outcome is Outcome.FAILED


async def test_a_batch_gives_its_results_in_order_but_a_slow_load_delays_no_keep(autojump_clock):
    ended = []
    actions = [authorized(WARM, "a"), authorized(NO_OP, None), authorized(KEEP, "b")]
    results = await ActionExecutor({WARM: slow, KEEP: done}).execute_batch(
        actions, lambda _, result: ended.append((result.target, trio.current_time()))
    )
    assert [result.target for result in results] == ["a", None, "b"]
    assert dict(ended) == {"a": 60, None: 0, "b": 0}
    assert await executor().execute_batch([]) == []


async def test_a_proposed_load_is_not_begun_twice_but_a_command_waits(nursery, autojump_clock):
    busy = executor(slow)
    nursery.start_soon(busy.execute, authorized(WARM, "app"))
    await trio.sleep(1)
    again = await busy.execute(authorized(WARM, "app", DecisionRoute.RULE_BASED))
    assert again.outcome is Outcome.NOTHING_TO_DO
    assert (await busy.execute(authorized(WARM, "app"))).outcome is Outcome.DONE


async def test_predicted_loads_that_wait_are_preempted_by_a_launch(autojump_clock):
    async def launch_meanwhile(action):
        busy.preempt()
        return await done(action)

    busy = executor(launch_meanwhile)
    guess, rule = DecisionRoute.LOCAL_EVALUATOR, DecisionRoute.RULE_BASED
    batch = [
        authorized(WARM, app, route) for app, route in zip("abc", (guess, guess, rule), strict=True)
    ]
    results = await busy.execute_batch([*batch, authorized(KEEP, "d", guess)])
    assert [result.outcome for result in results[1:]] == ["Cancelled", "Done", "Done"]
    assert (await busy.execute(batch[1])).outcome == "Done"


async def test_only_predicted_loads_wait_for_a_launch_to_end(autojump_clock):
    ended = {}

    async def note(action):
        ended[action.action.target] = trio.current_time()
        return await done(action)

    patient = ActionExecutor({WARM: note, KEEP: note}, launch_over=lambda: trio.sleep_until(5))
    guess, rule = DecisionRoute.LOCAL_EVALUATOR, DecisionRoute.RULE_BASED
    async with trio.open_nursery() as nursery:
        for kind, app, route in ((WARM, "guess", guess), (WARM, "rule", rule), (KEEP, "k", guess)):
            nursery.start_soon(patient.execute, authorized(kind, app, route))
    assert ended == {"guess": 5, "rule": 0, "k": 0}
