"""Scores a language model beside the local one, on a sample of the switches that are scored."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs
import trio

from dipecs_agent.evaluation import NoSwitches, merge_repeats
from dipecs_agent.llm.backend import is_unsure
from dipecs_agent.llm.client import LlmClient
from dipecs_agent.llm.errors import LlmError
from dipecs_agent.llm.limits import Breaker
from dipecs_agent.llm.question import Question
from dipecs_agent.model.next_app import NextAppModel
from dipecs_spec import ContextSummary, Prediction, Situation
from dipecs_spec.vocabulary import SourceTier

LONGEST_WAIT_SECS = 60

_NO_EVENTS = ContextSummary(
    foreground_apps=(),
    notified_apps=(),
    all_semantic_hints=(),
    file_activity=(),
    source_tier=SourceTier.PUBLIC_API,
)


@attrs.frozen
class Case:
    situation: Situation
    next_app: str


@attrs.frozen
class Hits:
    hit_at_1: float
    hit_at_3: float


@attrs.frozen(kw_only=True)
class ModelComparison:
    """``models`` has ``dipecs``, ``llm``, and ``routed``: the model's picks first where the local
    one is unsure. A request that ``failed`` is a miss for ``llm``, and falls back for ``routed``.
    """

    model: str
    sampled: int
    unsure: int
    failed: int
    mean_answer_secs: float
    models: dict[str, Hits]


def sample_cases(
    users: Iterable[Iterable[tuple[str, int]]], size: int, forecast_length: int
) -> list[Case]:
    """Pick the same sample on every run from the switches that ``evaluate`` scores."""
    logs = [merge_repeats(uses) for uses in users]
    scored = [
        (user, index)
        for user, log in enumerate(logs)
        for index in range(1 + (len(log) - 1) * 4 // 5, len(log))
    ]
    chosen = random.Random(0).sample(scored, min(size, len(scored)))
    if not chosen:
        raise NoSwitches("no user switches from one app to another, so there is nothing to predict")
    return [
        case
        for user, log in enumerate(logs)
        for case in _cases(log, {index for of, index in chosen if of == user}, forecast_length)
    ]


def _cases(log: Sequence[tuple[str, int]], indexes: set[int], length: int) -> Iterator[Case]:
    model = NextAppModel()
    for index, (app, timestamp_ms) in enumerate(log[: max(indexes, default=-1) + 1]):
        if index in indexes:
            forecast = tuple(Prediction(*guess) for guess in model.predict(length))
            yield Case(Situation(focused=log[index - 1][0], forecast=forecast), app)
        model.observe(app, timestamp_ms)


async def compare_models(
    client: LlmClient, cases: Sequence[Case], progress: Callable[[int], object] = lambda _: None
) -> ModelComparison:
    """Score both models. Raises the last ``LlmError`` if the breaker opens or all fail."""
    settings, breaker = client.settings, Breaker()
    hits: Counter[tuple[str, int]] = Counter()
    answer_secs: list[float] = []
    errors: list[LlmError] = []
    for done, case in enumerate(cases, 1):
        picked: list[str] = []
        shown = settings.send_app_ids
        if question := Question.about(_NO_EVENTS, case.situation, show_app_ids=shown):
            prompt, started = question.prompt, trio.current_time()
            try:
                answer = await client.complete(
                    prompt.instructions, prompt.conversation, prompt.schema
                )
            except LlmError as error:
                errors.append(error)
                breaker.failed(0)
                if breaker.is_open or error.retry_after_secs > LONGEST_WAIT_SECS:
                    raise
                await trio.sleep(error.retry_after_secs)
            else:
                breaker.succeeded()
                answer_secs.append(trio.current_time() - started)
                picked = [pick.app for pick in question.picks(answer)]
        local = [prediction.app for prediction in case.situation.forecast]
        routed = [*dict.fromkeys(picked + local)] if is_unsure(case.situation, settings) else local
        for name, ranking in (("dipecs", local), ("llm", picked), ("routed", routed)):
            hits.update((name, depth) for depth in (1, 3) if case.next_app in ranking[:depth])
        progress(done)
    if errors and not answer_secs:
        raise errors[-1]
    return ModelComparison(
        model=settings.model,
        sampled=len(cases),
        unsure=sum(is_unsure(case.situation, settings) for case in cases),
        failed=len(errors),
        mean_answer_secs=sum(answer_secs) / max(1, len(answer_secs)),
        models={
            name: Hits(hits[name, 1] / len(cases), hits[name, 3] / len(cases))
            for name in ("dipecs", "llm", "routed")
        },
    )
