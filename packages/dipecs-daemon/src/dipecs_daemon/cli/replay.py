"""``dipecs replay``: run a recording through the pipeline, with reproducible output."""

import hashlib
import math
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import attrs
import click

from dipecs_agent import RULE_ROUTE, Route
from dipecs_collector import EventRow
from dipecs_daemon.cli.log_clock import with_log_clock
from dipecs_daemon.cli.options import config_option, json_option
from dipecs_daemon.cli.output import warn
from dipecs_daemon.config.schema import Config, load_config
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.formatting import printable
from dipecs_daemon.pipeline.routes import local_routes
from dipecs_daemon.replay.recordings import BadRow, LogClock, read_recording
from dipecs_daemon.replay.runner import Replay
from dipecs_daemon.views.text import window_sentence
from dipecs_spec import (
    DecisionRoute,
    GoldenTrace,
    IdSource,
    Router,
    StructuredContext,
    WindowLine,
    to_json,
)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--backend",
    type=click.Choice(["rules", "local", "llm", "auto"]),
    help="What proposes actions. auto is rules and local, as in the daemon; llm adds the model in"
    " [llm].  [default: rules; auto for a golden trace]",
)
@click.option("--fixed-windows", is_flag=True, help="Never close a window early.")
@click.option("--window-secs", type=click.FloatRange(0.1, 3600), help="[default: 10]")
@with_log_clock
@config_option
@json_option
def replay(
    file: Path,
    backend: str | None,
    fixed_windows: bool,
    window_secs: float | None,
    clock: LogClock,
    config_file: Path | None,
    as_json: bool,
) -> None:
    """Run a recording through the pipeline with simulated actions.

    FILE is JSON lines, or an Android event log, usagestats dump or bug report. Golden traces in
    it (events with their expected decisions) are checked.
    """
    if window_secs is not None and math.isnan(window_secs):
        raise BadInput("--window-secs is not a number")
    # The machine's own config would make the result differ from one machine to the next.
    config = load_config(config_file) if config_file or backend == "llm" else Config()
    config = attrs.evolve(config, window_secs=window_secs or config.window_secs)
    counts: Counter[str] = Counter(events=0, skipped=0, invalid=0, windows=0)
    digest = hashlib.sha256()

    def emit(window: WindowLine) -> None:
        line = to_json(window) + "\n"
        digest.update(line.encode())
        counts["windows"] += 1
        if as_json:
            sys.stdout.write(line)  # click would flush each line
        else:
            click.echo(printable(window_sentence(window)))
        if backend == "llm":
            _count_requests(window, counts)

    routes = _routes(backend or "rules", config)
    run = Replay(
        routes,
        config,
        emit,
        early_close=not fixed_windows,
        predict=routes != (RULE_ROUTE,),
        wrap_router=_with_llm(config) if backend == "llm" else lambda router, _: router,
    )
    for item in read_recording(file, clock):
        if isinstance(item, EventRow):
            counts["events"] += 1
            run.raw_event(item.event, item.clock_ms)
        elif item is None:
            counts["skipped"] += 1
        elif isinstance(item, BadRow):
            counts["invalid"] += 1
            counts.update({"traces": 1, "diverged": 1} if item.is_trace else {})
            warn(f"{file}: line {item.line}: {item.problem}")
        elif isinstance(item, StructuredContext):
            counts["events"] += len(item.events)
            for event in item.events:
                run.sanitized_event(event)
        else:
            _check(run, item, _routes(backend or "auto", config), counts)
    run.finish()
    summary = {**counts, "digest": f"sha256:{digest.hexdigest()}"}
    words = ", ".join(f"{name} {value}" for name, value in summary.items())
    click.echo(to_json({"summary": summary}) if as_json else words)
    if counts["diverged"]:
        raise Failure(f"{counts['diverged']} of {counts['traces']} golden traces differ")


def _routes(backend: str, config: Config) -> tuple[Route, ...]:
    local = local_routes(config)
    return {"rules": (RULE_ROUTE,), "local": local}.get(backend, (RULE_ROUTE, *local))


def _with_llm(config: Config) -> Callable[[Router, IdSource], Router]:
    from dipecs_agent.llm import LlmBackend, ReplayRouter
    from dipecs_daemon.cli.llm_client import llm_client

    client = llm_client(config)
    return lambda router, ids: ReplayRouter(router, LlmBackend(client, {}, ids))


def _count_requests(window: WindowLine, counts: Counter[str]) -> None:
    for routing in window.decision.routes:
        if routing.route is DecisionRoute.CLOUD_LLM:
            failed = routing.error is not None
            counts.update(llm_asked=int(failed or bool(routing.sent)), llm_failed=int(failed))
            if failed:
                click.echo(f"window {counts['windows']}: {routing.error}", err=True)


def _check(
    run: Replay, trace: GoldenTrace, routes: tuple[Route, ...], counts: Counter[str]
) -> None:
    result = run.golden_trace(trace, routes)
    counts.update(events=len(trace.raw_events), traces=1, diverged=int(bool(result.divergences)))
    notes = result.divergences
    if result.policy_match is None:
        notes += ("other backends made its decisions, so only its events are compared",)
    for note in notes:
        warn(f"trace {trace.trace_id}: {note}")
