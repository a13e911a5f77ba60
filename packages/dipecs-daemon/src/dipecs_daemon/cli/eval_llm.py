"""``dipecs eval --backend llm``: the configured language model beside the local one."""

from collections.abc import Iterable, Iterator

import click
import trio

from dipecs_agent.evaluation import merge_repeats
from dipecs_agent.llm import LlmClient, LlmError, ModelComparison, compare_models, sample_cases
from dipecs_daemon.cli.output import columns
from dipecs_daemon.errors import Failure
from dipecs_daemon.formatting import printable
from dipecs_daemon.pipeline.model_store import FORECAST_LENGTH

_PROGRESS_EVERY = 10


def compare_with_llm(
    client: LlmClient, users: Iterable[Iterable[tuple[str, int]]], sample: int
) -> ModelComparison:
    cases = sample_cases(map(merge_repeats, users), sample, FORECAST_LENGTH)

    def progress(done: int) -> None:
        if done % _PROGRESS_EVERY == 0:
            click.echo(f"asked about {done} of {len(cases)} switches", err=True)

    try:
        return trio.run(compare_models, client, cases, progress)
    except LlmError as error:
        raise Failure(printable(f"gave up on the language model: {error.explained}")) from None


def comparison_lines(result: ModelComparison) -> Iterator[str]:
    yield (
        f"sampled {result.sampled}, unsure {result.unsure}, failed {result.failed};"
        f" {result.model} took {result.mean_answer_secs:.1f} s an answer"
    )
    yield ""
    rows = [
        (name, f"{of.hit_at_1:.1%}", f"{of.hit_at_3:.1%}") for name, of in result.models.items()
    ]
    yield from columns([("Model", "Hit@1", "Hit@3"), *rows])
