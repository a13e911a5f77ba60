"""``dipecs why``: explain why an action was or was not taken."""

import itertools
import os
from collections.abc import Iterator, Sequence

import attrs
import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import complete_app, with_daemon
from dipecs_daemon.cli.output import show
from dipecs_daemon.cli.time_args import span_ms
from dipecs_daemon.clock import now_ms
from dipecs_daemon.control.messages import GetStatus, Predict, Resolve, Verify, Why
from dipecs_daemon.errors import BadInput
from dipecs_daemon.formatting import local_time
from dipecs_daemon.views.app_status import app_status, known_apps, notices
from dipecs_daemon.views.text import OUTCOMES
from dipecs_daemon.views.why import NOTABLE, QUIET, explain, is_notable, skip_sentences
from dipecs_spec import DecisionOutcome, DecisionRecord


def _parse_time(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        first, last = span_ms(text, now_ms())
    except (ValueError, OverflowError) as error:
        raise click.BadParameter(f"{text!r}: {error}") from None
    return first if option.name == "since" else last


@click.command()
@click.argument("app", required=False, shell_complete=complete_app)
@click.option(
    "--since", metavar="TIME", callback=_parse_time, help="30m, 2h, yesterday, 2025-03-31..."
)
@click.option(
    "--until", metavar="TIME", callback=_parse_time, help="Like --since; includes the whole day."
)
@click.option(
    "--outcome",
    "outcomes",
    type=click.Choice([outcome.value for outcome in DecisionOutcome]),
    multiple=True,
    help="Only decisions with this outcome. Can be repeated.",
)
@click.option(
    "-n", "--limit", type=click.IntRange(1, 1000), help="Decisions to show: 10; 20 with --json."
)
@click.option("--verify", is_flag=True, help="Check stored checksums; exit 1 on damage.")
@with_daemon
def why(
    daemon: Connection,
    as_json: bool,
    app: str | None,
    since: int | None,
    until: int | None,
    outcomes: tuple[str, ...],
    limit: int | None,
    verify: bool,
) -> None:
    """Explain recent decisions, or those about APP."""
    if since is not None and until is not None and since > until:
        raise BadInput("--since is later than --until")
    query = Why(
        app=None if app is None else daemon.call(Resolve(app=app)).app,
        since_ms=since,
        until_ms=until,
        outcomes=frozenset(map(DecisionOutcome, outcomes)),
        limit=limit or (20 if as_json else 10),
    )
    if verify:
        _verify(daemon, as_json, query)
    elif as_json:
        show(as_json, daemon.call(query), [])
    else:
        show(as_json, None, _answer(daemon, query))


def _verify(daemon: Connection, as_json: bool, query: Why) -> None:
    found = daemon.call(Verify())
    lines = [f"Damaged: {record_id}" for record_id in found.damaged]
    lines.append(f"Records checked: {found.checked}. Damaged: {len(found.damaged) or 'none'}.")
    decisions = daemon.call(query).decisions if as_json else ()
    show(as_json, {"decisions": decisions, **attrs.asdict(found)}, lines)
    if found.damaged:
        raise click.exceptions.Exit(1)


def _answer(daemon: Connection, query: Why) -> Iterator[str]:
    status = daemon.call(GetStatus())
    preface = list(notices(status))
    records = _find(daemon, query)
    if query.app is not None:
        forecast = daemon.call(Predict(count=100)).predictions
        is_known = query.app in known_apps(status, forecast)
        if is_known or not (records or daemon.call(Why(app=query.app, limit=1)).decisions):
            preface += app_status(query.app, status, forecast)
    yield from preface
    if not records:
        filtered = query.outcomes or (query.since_ms, query.until_ms) != (None, None)
        on = "" if query.app is None else f" on {query.app}"
        yield f"No decision{on} {'matches those filters' if filtered else 'is on record'}."
    for number, paragraph in enumerate(itertools.islice(_paragraphs(records, query), query.limit)):
        yield from [""] * bool(number or preface)
        yield from paragraph


def _find(daemon: Connection, query: Why) -> Sequence[DecisionRecord]:
    """Query "nothing to do" decisions separately, so that they do not crowd out the others."""
    if query.outcomes:
        return daemon.call(query).decisions
    found = [
        record
        for outcomes in (NOTABLE, QUIET)
        for record in daemon.call(attrs.evolve(query, outcomes=outcomes)).decisions
    ]
    return sorted(found, key=lambda record: -record.time_ms)


def _paragraphs(records: Sequence[DecisionRecord], query: Why) -> Iterator[list[str]]:
    """Give each decision a paragraph. Consecutive quiet ones share one, per reason for an app."""

    def paragraph_key(record: DecisionRecord) -> object:
        if query.outcomes or is_notable(record, query.app):
            return record.record_id
        held = record.decision.held_back if record.decision else ()
        return record.owner, {each for each in held if each.target == query.app}

    for key, group in itertools.groupby(records, paragraph_key):
        newest, *older = group
        title, lines = OUTCOMES[newest.outcome], list(explain(newest, query.app))
        if not isinstance(key, str):
            title = title if query.app is None else f"Left {query.app} alone"
            title += (
                f", {len(older) + 1} times since {local_time(older[-1].time_ms)}" if older else ""
            )
            lines = [lines[0], *skip_sentences(newest, query.app)]
        whose = "" if newest.owner == os.geteuid() else f" (for {newest.owner})"
        yield [f"{local_time(newest.time_ms)}  {title}{whose}", *(f"  {line}" for line in lines)]
