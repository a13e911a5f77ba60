"""``dipecs status``: what is running, learned and saved."""

import time
from collections.abc import Iterator, Mapping

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.options import with_daemon
from dipecs_daemon.cli.output import columns, show
from dipecs_daemon.control.messages import GetStatus, Status
from dipecs_daemon.formatting import duration, size
from dipecs_daemon.status_items import Trouble
from dipecs_spec import SourceStatus


@click.command()
@with_daemon
def status(daemon: Connection, as_json: bool) -> None:
    """Show the daemon, its sources, and what it has saved. Exits with 1 if none runs."""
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
    payoff = status.payoff
    rate = "none settled yet" if payoff.hit_rate is None else f"hit rate {payoff.hit_rate:.0%}"
    yield from columns(
        [
            ("Mode", ", ".join([status.mode, *(note for note, holds in notes.items() if holds)])),
            ("Focus", status.focused or "unknown"),
            ("Apps", f"{len(status.running)} running, {len(status.profiles)} with a profile"),
            ("Changes", f"{status.changes} in force, {len(status.waiting)} waiting for approval"),
            ("Warm-ups", f"{payoff.hits} hit, {payoff.misses} missed, {rate}"),
            ("Bytes", f"{size(payoff.used_bytes)} used, {size(payoff.wasted_bytes)} wasted"),
            ("Saved", f"about {duration(payoff.saved_ms)} of waiting"),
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
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(trouble.time_ms // 1000))
    return f"{'Trouble since' if trouble.is_ongoing else 'At'} {when}: {trouble.message}."


def source_table(sources: Mapping[str, SourceStatus]) -> list[str]:
    rows = [
        (
            name,
            "on" if each.active else "off",
            str(each.events),
            str(each.dropped),
            each.reason or "",
        )
        for name, each in sources.items()
    ]
    return columns([("Source", "State", "Events", "Lost", ""), *rows])
