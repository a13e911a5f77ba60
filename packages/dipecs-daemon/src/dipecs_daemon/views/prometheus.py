"""The daemon's figures as Prometheus metrics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import attrs

from dipecs_daemon.control.messages import History, Status
from dipecs_daemon.formatting import printable
from dipecs_spec import DecisionOutcome, Mode, Prediction

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\""})


@attrs.frozen
class Sample:
    labels: dict[str, str]
    value: float


@attrs.frozen
class Metric:
    name: str
    type: Literal["counter", "gauge"]
    help: str
    samples: tuple[Sample, ...]


def measure(status: Status, history: History, forecast: Sequence[Prediction]) -> Iterator[Metric]:
    payoff, sources = status.payoff, status.sources.items()
    yield _one("up", "Whether the daemon runs.", status.pid is not None)
    yield _by("version", "build_info", "The version of DiPECS.", {status.version: 1})
    yield _by("mode", "mode", "The permission mode.", {m: m is status.mode for m in Mode})
    yield _one("paused", "Whether actions are paused.", status.paused)
    yield _one("dry_run", "Whether actions are only simulated.", status.dry_run)
    yield _one("running_apps", "Apps that run.", len(status.running))
    yield _one("profiles", "Apps with a launch profile.", len(status.profiles))
    yield _one("changes", "Changes to processes that are in force.", status.changes)
    yield _one("waiting_actions", "Actions that wait for approval.", len(status.waiting))
    warm_ups = {"hit": payoff.hits, "miss": payoff.misses}
    yield _by("result", "warm_ups_total", "Settled warm-ups.", warm_ups)
    fates = {"used": payoff.used_bytes, "wasted": payoff.wasted_bytes}
    yield _by("fate", "warmed_bytes_total", "Bytes that settled warm-ups read.", fates)
    yield _one("saved_seconds_total", "Estimated waiting saved.", payoff.saved_ms / 1000)
    outcomes = {outcome.value: history.outcomes.get(outcome, 0) for outcome in DecisionOutcome}
    yield _by("outcome", "decision_records", "Kept records; the oldest are dropped.", outcomes)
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


def text_lines(metric: Metric) -> Iterator[str]:
    """The text format, version 0.0.4."""
    yield f"# HELP {metric.name} {metric.help}"
    yield f"# TYPE {metric.name} {metric.type}"
    for sample in metric.samples:
        labels = ",".join(
            f'{name}="{printable(text).translate(_ESCAPES)}"'
            for name, text in sample.labels.items()
        )
        yield f"{metric.name}{labels and f'{{{labels}}}'} {sample.value}"


def _one(name: str, meaning: str, value: float) -> Metric:
    return _metric(name, meaning, [Sample({}, +value)])


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    return _metric(name, meaning, [Sample({label: str(k)}, +value) for k, value in values.items()])


def _metric(name: str, meaning: str, samples: list[Sample]) -> Metric:
    kind: Literal["counter", "gauge"] = "counter" if name.endswith("_total") else "gauge"
    return Metric(f"dipecs_{name}", kind, meaning, tuple(samples))
