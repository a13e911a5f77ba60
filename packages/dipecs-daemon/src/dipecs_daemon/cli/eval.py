"""``dipecs eval``: score next-app predictions on a usage log, against simple baselines."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import click
import trio

from dipecs_agent.evaluation import COLUMN_ROLES, Evaluation, NoSwitches, UsageLog, evaluate
from dipecs_agent.llm import LlmClient, LlmError, ModelComparison, compare_models, sample_cases
from dipecs_daemon.cli.llm_client import llm_client
from dipecs_daemon.cli.log_clock import with_log_clock
from dipecs_daemon.cli.options import config_option, json_option
from dipecs_daemon.cli.output import columns, show, warn
from dipecs_daemon.config.schema import load_config
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.formatting import printable
from dipecs_daemon.pipeline.model_store import FORECAST_LENGTH
from dipecs_daemon.replay.recordings import LogClock, is_recording, read_switches
from dipecs_spec import FormatError, unstructure

_PROGRESS_SECS = 2
_PROGRESS_EVERY = 10


@click.command("eval")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--date-order",
    type=click.Choice(["dmy", "mdy", "ymd"]),
    help="Whether 01/02/24 has the day, month or year first, if the file does not show it.",
)
@click.option(
    "--column",
    "choices",
    multiple=True,
    metavar="ROLE=HEADING",
    help="Which column, by heading or number, holds the user, date, time, app or event."
    " ROLE= alone means that the table has no such column.",
)
@click.option(
    "--opening",
    "openings",
    multiple=True,
    metavar="EVENT",
    help="The value in the event column that means a use of the app.",
)
@click.option(
    "--backend",
    type=click.Choice(["local", "llm"]),
    default="local",
    help="llm compares the model in [llm] with the local one, with one request per app switch.",
)
@click.option(
    "--sample",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    help="How many app switches the language model is asked about.",
)
@with_log_clock
@config_option
@json_option
def evaluate_file(
    file: Path,
    date_order: str | None,
    choices: tuple[str, ...],
    openings: tuple[str, ...],
    backend: str,
    sample: int,
    clock: LogClock,
    config_file: Path | None,
    as_json: bool,
) -> None:
    """Score the next-app model on a usage log.

    FILE is a table of user, time and app (CSV or TSV, or gzip), an Android event log, usagestats
    dump or bug report, or the collector's JSON lines. A new model is trained for each user in it.
    The daemon's own model is not touched.
    """
    client = llm_client(load_config(config_file)) if backend == "llm" else None
    if is_recording(file):
        usage = read_switches(file, clock)
    else:
        usage = _read_table(file, date_order, choices, openings)
    unreported = usage.invalid - len(usage.problems)
    more = [f"and {unreported} more bad rows"] if unreported else []
    for message in (*usage.problems, *more, *usage.doubts):
        warn(f"{file}: {message}")
    used = ", ".join(f"{role}={heading}" for role, heading in usage.columns.items())
    heading = [printable(f"columns: {used}")] if used else []
    rows = sum(map(len, usage.users.values()))
    counts = {"rows": rows, "skipped": usage.skipped, "invalid": usage.invalid}
    result: Evaluation | ModelComparison
    try:
        if client:
            result = _compare_with_llm(client, usage.users.values(), sample)
            lines = _comparison_lines(result)
        else:
            result = evaluate(usage.users.values(), _progress(rows))
            lines = _lines(counts, result)
    except NoSwitches as error:
        read = "; ".join([f"usable rows: {rows}", *heading])
        raise BadInput(printable(f"{file}: {error} ({read})")) from None
    except sqlite3.OperationalError as error:
        raise _disk_full(error) from None
    show(as_json, {**counts, "columns": usage.columns} | unstructure(result), [*heading, *lines])


def _read_table(
    file: Path, date_order: str | None, choices: tuple[str, ...], openings: tuple[str, ...]
) -> UsageLog:
    from dipecs_agent.usage_table import read_usage  # `dipecs --help` needs no dateutil

    chosen = {}
    for choice in choices:
        role, equals, heading = choice.partition("=")
        if not equals or role not in COLUMN_ROLES:
            raise BadInput(f"--column takes ROLE=HEADING, with one of {', '.join(COLUMN_ROLES)}")
        chosen[role] = heading.strip()
    try:
        return read_usage(file, date_order, chosen, openings)
    except OSError as error:
        raise BadInput(printable(f"{file}: {error.strerror or 'it cannot be read'}")) from None
    except FormatError as error:
        raise BadInput(printable(f"{file}: {error}")) from None
    except sqlite3.OperationalError as error:
        raise _disk_full(error) from None


def _disk_full(error: sqlite3.OperationalError) -> Failure:
    return Failure(f"cannot sort the table ({error}); set TMPDIR to a folder with more room")


def _progress(rows: int) -> Callable[[int], None]:
    done, shown_at = 0, time.monotonic()

    def advance(more: int) -> None:
        nonlocal done, shown_at
        done += more
        if more and (done == rows or time.monotonic() - shown_at >= _PROGRESS_SECS):
            shown_at = time.monotonic()
            click.echo(f"learned {done} of {rows} rows ({100 * done // rows}%)", err=True)

    return advance


def _lines(counts: dict[str, int], result: Evaluation) -> Iterator[str]:
    counts = counts | {"users": result.users, "switches": result.switches, "scored": result.scored}
    yield ", ".join(f"{name} {count}" for name, count in counts.items())
    yield ""
    accuracy = [
        (name, f"{of.hit_at_1:.1%}", f"{of.hit_at_3:.1%}", f"{of.hit_at_5:.1%}", f"{of.mrr:.3f}")
        for name, of in result.models.items()
    ]
    yield from columns([("Model", "Hit@1", "Hit@3", "Hit@5", "MRR"), *accuracy])
    if not result.calibration.bins:
        return
    yield ""
    yield f"Calibration of the first guess: off by {result.calibration.error:.1%} on average"
    bins = [
        (f"{each.predicted:.0%}", f"{each.observed:.0%}", str(each.guesses))
        for each in result.calibration.bins
    ]
    yield from columns([("Predicted", "Came true", "Guesses"), *bins])


def _compare_with_llm(
    client: LlmClient, users: Iterable[Iterable[tuple[str, int]]], sample: int
) -> ModelComparison:
    cases = sample_cases(users, sample, FORECAST_LENGTH)

    def progress(done: int) -> None:
        if done % _PROGRESS_EVERY == 0:
            click.echo(f"asked about {done} of {len(cases)} switches", err=True)

    try:
        return trio.run(compare_models, client, cases, progress)
    except LlmError as error:
        raise Failure(printable(f"gave up on the language model: {error.explained}")) from None


def _comparison_lines(result: ModelComparison) -> Iterator[str]:
    yield (
        f"sampled {result.sampled}, unsure {result.unsure}, failed {result.failed};"
        f" {result.model} took {result.mean_answer_secs:.1f} s an answer"
    )
    yield ""
    rows = [
        (name, f"{of.hit_at_1:.1%}", f"{of.hit_at_3:.1%}") for name, of in result.models.items()
    ]
    yield from columns([("Model", "Hit@1", "Hit@3"), *rows])
