"""Renders the daemon's figures as Prometheus metrics. No HTTP server is started."""

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dipecs_daemon.control.messages import History, Status
from dipecs_daemon.formatting import printable
from dipecs_spec import DecisionOutcome, Mode, Prediction


class Metrics(Collector):
    """One reading of every metric, printable as Prometheus text or as JSON."""

    def __init__(self, status: Status, history: History, forecast: Sequence[Prediction]) -> None:
        self._families = list(_families(status, history, forecast))

    def collect(self) -> list[Metric]:
        return self._families

    def as_text(self) -> str:
        return generate_latest(self).decode()

    def as_data(self) -> list[dict[str, object]]:
        return [
            {
                "name": family.name + "_total" * (family.type == "counter"),
                "type": family.type,
                "help": family.documentation,
                "samples": [{"labels": e.labels, "value": e.value} for e in family.samples],
            }
            for family in self._families
        ]


def _families(status: Status, history: History, forecast: Sequence[Prediction]) -> Iterator[Metric]:
    payoff, sources = status.payoff, status.sources.items()
    yield _one("up", "Whether the daemon runs.", status.pid is not None)
    yield _by("version", "build_info", "The version of DiPECS.", {status.version: 1})
    yield _by("mode", "mode", "The permission mode.", {m: m is status.mode for m in Mode})
    yield _one("paused", "Whether actions are paused.", status.paused)
    yield _one("dry_run", "Whether actions are only simulated.", status.dry_run)
    yield _one("running_apps", "Running apps.", len(status.running))
    yield _one("profiles", "Apps with a launch profile.", len(status.profiles))
    yield _one("changes", "Changes to processes that are not yet undone.", status.changes)
    yield _one("waiting_actions", "Actions that wait for approval.", len(status.waiting))
    warm_ups = {"hit": payoff.hits, "miss": payoff.misses, "unproved": payoff.unproved}
    yield _by("result", "warm_ups_total", "Warm-ups that a launch used, or did not.", warm_ups)
    fates = {
        "used": payoff.used_bytes,
        "wasted": payoff.wasted_bytes,
        "unproved": payoff.unproved_bytes,
    }
    yield _by("fate", "warmed_bytes_total", "Bytes that warm-ups read, by use.", fates)
    yield _one(
        "saved_seconds_total", "Estimated waiting saved by warm-ups.", payoff.saved_ms / 1000
    )
    ahead = status.read_ahead
    yield _one("read_ahead_launches_total", "Launches that were read ahead of.", ahead.launches)
    yield _one("read_ahead_bytes_total", "Bytes read ahead of launches.", ahead.read_bytes)
    yield _one("read_ahead_wasted_bytes_total", "Those that went unused.", ahead.wasted_bytes)
    saved_secs = ahead.saved_ms / 1000
    yield _one("read_ahead_saved_seconds_total", "Estimated waiting that this saved.", saved_secs)
    outcomes = {outcome.value: history.outcomes.get(outcome, 0) for outcome in DecisionOutcome}
    yield _by("outcome", "decision_records", "Stored records; the oldest are dropped.", outcomes)
    chances = {each.app: each.probability for each in forecast}
    yield _by("app", "next_app_probability", "The likeliest next apps.", chances)
    for name, meaning, field in (
        ("source_up", "Whether the source is active.", "active"),
        ("source_events_total", "Events from the source.", "events"),
        ("source_dropped_total", "Events that were lost or malformed.", "dropped"),
        ("source_restarts_total", "Restarts of the source.", "restarts"),
    ):
        yield _by("source", name, meaning, {key: getattr(each, field) for key, each in sources})
    if cost := status.cost:
        yield _one("uptime_seconds", "Time since the daemon started.", cost.uptime_ms / 1000)
        yield _one("cpu_seconds_total", "The daemon's CPU time.", cost.cpu_ms / 1000)
        yield _one("resident_memory_bytes", "The daemon's resident memory.", cost.rss_bytes)


def _one(name: str, meaning: str, value: float) -> Metric:
    return _by(None, name, meaning, {"": value})


def _by(label: str | None, name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    """Build a metric with one sample for each value of ``label``."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"dipecs_{name}", meaning, labels=[label] if label else [])
    for key, value in values.items():
        family.add_metric([printable(str(key))], +value)  # + turns a bool into 0 or 1
    return family
