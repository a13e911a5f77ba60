"""``dipecs status`` and ``predict``: show the daemon's current state and its prediction."""

from collections.abc import Iterator, Mapping

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import with_daemon
from dipecs_daemon.cli.output import columns, show
from dipecs_daemon.control.messages import GetStatus, Predict, Status
from dipecs_daemon.formatting import duration, local_time, size
from dipecs_daemon.status_items import Trouble
from dipecs_daemon.views.text import saved_phrase
from dipecs_spec import SourceStatus


@click.command()
@with_daemon
def status(daemon: Connection, as_json: bool) -> None:
    """Show the daemon's state and the time it has saved.

    Exits with 1 if no daemon runs.
    """
    answer = daemon.call(GetStatus())
    show(as_json, answer, _lines(answer))
    if answer.pid is None:
        raise click.exceptions.Exit(1)


def _lines(status: Status) -> Iterator[str]:
    if status.cost is None:
        yield "dipecsd is not running."
    else:
        cost = status.cost
        yield (
            f"dipecsd {status.version}, pid {status.pid}, up {duration(cost.uptime_ms)}: "
            f"{duration(cost.cpu_ms)} of CPU, {size(cost.rss_bytes)} of memory"
        )
    notes = {
        "paused": status.paused,
        "dry run": status.dry_run,
        f"scope {status.scope}": status.scope,
    }
    payoff, ahead = status.payoff, status.read_ahead
    rate = "" if payoff.hit_rate is None else f" (hit rate {payoff.hit_rate:.0%})"
    yield from columns(
        [
            ("Mode", ", ".join([status.mode, *(note for note, is_set in notes.items() if is_set)])),
            ("Focus", status.focused or "unknown"),
            (
                "Apps",
                f"{len(status.running)} running, {len(status.profiles)} with a launch profile",
            ),
            ("Changes", f"{status.changes} applied, {len(status.waiting)} waiting for approval"),
            (
                "Read ahead",
                f"{size(ahead.read_bytes)} for {ahead.launches} cold launches,"
                f" {size(ahead.wasted_bytes)} wasted",
            ),
            (
                "Warm-ups",
                f"{payoff.hits} used by a launch, {payoff.misses} unused, "
                f"{payoff.unproved} unproved{rate}",
            ),
            (
                "Preloaded",
                f"{size(payoff.used_bytes)} used, {size(payoff.wasted_bytes)} wasted, "
                f"{size(payoff.unproved_bytes)} unproved",
            ),
            ("Saved", saved_phrase(ahead.saved_ms, payoff.saved_ms)),
        ]
    )
    if status.unrecorded_launches:
        yield f"Launches that came too fast to be recorded: {status.unrecorded_launches}."
    if status.unrestored:
        yield ""
        yield "Changes that could not be undone:"
        yield from (f"  {line}" for line in status.unrestored)
    if status.troubles:
        yield ""
        yield from map(_trouble, status.troubles)
    if status.sources:
        yield ""
        yield from source_table(status.sources)


def _trouble(trouble: Trouble) -> str:
    when = local_time(trouble.time_ms)
    return f"{'Warning since' if trouble.is_ongoing else 'At'} {when}: {trouble.message}."


def source_table(sources: Mapping[str, SourceStatus]) -> list[str]:
    rows = [
        (name, "on" if e.active else "off", str(e.events), str(e.dropped), e.reason or "")
        for name, e in sources.items()
    ]
    return columns([("Source", "State", "Events", "Lost", ""), *rows])


@click.command()
@click.option(
    "-n", "--count", type=click.IntRange(1, 100), default=5, help="Apps to show (default: 5)."
)
@click.option("--phone", is_flag=True, help="Predict for the Android phone instead.")
@with_daemon
def predict(daemon: Connection, as_json: bool, count: int, phone: bool) -> None:
    """Show the likely next apps, with the main reasons."""
    forecast = daemon.call(Predict(count=count, phone=phone))
    rows = [
        (f"{each.probability:4.0%}", each.app, "; ".join(each.reasons))
        for each in forecast.predictions
    ]
    lines = columns(rows) or ["No prediction yet: too few apps have been used."]
    heading = [f"On the phone ({forecast.phone}):"] if forecast.phone else []
    show(as_json, forecast, [*heading, *lines])
