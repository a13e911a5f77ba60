"""The next-app model: its cost at 200 apps, and its accuracy and calibration on usage logs."""

import argparse
import random
import statistics
import time
import tracemalloc
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from dipecs_agent.evaluation import evaluate, merge_repeats
from dipecs_agent.evaluation.scoring import BASELINES, calibration
from dipecs_agent.model.next_app import NextAppModel
from dipecs_agent.planners.warming import WarmingPlanner
from dipecs_agent.usage_table.reader import read_usage
from dipecs_core.windows import build_context
from dipecs_spec.decisions.intents import OpenApp, Proposal
from dipecs_spec.decisions.situation import Situation
from dipecs_spec.host.memory import AppMemory
from dipecs_spec.settings.actions import WarmingSettings

#: Hit@1, 3 and 5 of two rankers that were measured once, by the same protocol, on these logs.
TARGETS = {
    "greenberg_unix": {"online softmax": (42.9, 65.9, 75.2), "LightGBM": (43.8, 66.5, 75.9)},
    "awt_desktop": {"online softmax": (57.9, 82.1, 90.7), "LightGBM": (57.7, 83.8, 91.7)},
}
FIRST_SWITCHES = 100
_PLANNED_SWITCHES = 600

Uses = Sequence[tuple[str, int]]


def cost() -> None:
    print("| 200 apps | Update and prediction, median µs | 99th percentile | Under 1 ms ", end="")
    print("| Memory, MB | Stored, kB |\n|---|---|---|---|---|---|")
    apps = [f"app{number}" for number in range(200)]
    for name, exponent in (("a few are common (Zipf)", 1), ("all equally common", 0)):
        weights = [rank**-exponent for rank in range(1, 201)]
        uses = merge_repeats((app, 0) for app in random.Random(1).choices(apps, weights, k=6000))
        model, micros = NextAppModel(), []
        for step, (app, _) in enumerate(uses):
            began = time.thread_time_ns()
            model.observe(app, step * 60_000)
            model.predict(5)
            micros.append((time.thread_time_ns() - began) / 1000)
        steady = micros[len(micros) // 2 :]
        median, slow = statistics.median(steady), statistics.quantiles(steady, n=100)[-1]
        stored = model.dumps()
        tracemalloc.start()
        model = NextAppModel.loads(stored)
        memory, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        verdict = "met" if median < 1000 else "missed"
        sizes = f"{memory / 1e6:.1f} | {len(stored) / 1e3:.0f}"
        print(f"| {name} | {median:.0f} | {slow:.0f} | {verdict} | {sizes} |")


def accuracy(name: str, users: Sequence[Uses]) -> None:
    result = evaluate(users)
    print(f"\n| {name}, {result.scored:,} scored | Hit@1 | Hit@3 | Hit@5 | MRR |")
    print("|---|---|---|---|---|")
    hits: tuple[float, ...] = ()
    for model, of in result.models.items():
        hits = tuple(round(100 * share, 1) for share in (of.hit_at_1, of.hit_at_3, of.hit_at_5))
        print(f"| {model} | {' | '.join(map(str, hits))} | {of.mrr:.3f} |")
    for peer, targets in TARGETS.get(name, {}).items():
        marked = (
            f"{target} ({'met' if hit >= target else 'missed'})"
            for hit, target in zip(hits, targets, strict=True)
        )
        print(f"| target: {peer} | {' | '.join(marked)} | |")
    print(f"\nCalibration error of the first guess: {result.calibration.error:.1%}.")


def first_day(users: Sequence[Uses]) -> None:
    hits: Counter[str] = Counter()
    guesses = 0
    for uses in users:
        model, baselines = NextAppModel(), {name: make() for name, make in BASELINES.items()}
        for app, timestamp_ms in uses[:FIRST_SWITCHES]:
            guesses += 1
            hits["dipecs"] += app in dict(model.predict(3))
            model.observe(app, timestamp_ms)
            for name, baseline in baselines.items():
                hits[name] += app in baseline.rank(3)
                baseline.observe(app, timestamp_ms)
    shares = ", ".join(f"{name} {count / guesses:.1%}" for name, count in hits.items())
    print(f"Hit@3 over each user's first {FIRST_SWITCHES} switches: {shares}.")


def confidence(users: Sequence[Uses]) -> None:
    for running in (0, 3):
        found = calibration([each for uses in users for each in _proposals(uses, running)])
        bins = ", ".join(f"{each.predicted:.0%}: {each.observed:.0%}" for each in found.bins)
        print(f"Confidence against outcome with {running} apps running: {bins}.")


def _proposals(uses: Uses, running_count: int) -> Iterator[tuple[float, bool]]:
    """Each proposal's confidence, and whether its app was among the next five launched."""
    commonest = Counter(app for app, _ in uses).most_common(running_count)
    running = {
        app: AppMemory(app=app, file_bytes=0, anon_bytes=0, swap_bytes=0) for app, _ in commonest
    }
    model, planner = NextAppModel(), WarmingPlanner(WarmingSettings())
    for index, (app, now_ms) in enumerate(uses[:_PLANNED_SWITCHES]):
        model.observe(app, now_ms)
        launches = list(islice((a for a, _ in uses[index + 1 :] if a not in running), 5))
        if len(launches) == 5:
            forecast = model.forecast(8, now_ms)
            situation = Situation(forecast=forecast, running=tuple(running.values()))
            for item in planner(build_context("", now_ms, now_ms, ()), situation):
                if isinstance(item, Proposal) and isinstance(item.intent_type, OpenApp):
                    yield item.confidence, item.intent_type.app in launches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, help="tables of user, time and app")
    logs = parser.parse_args().logs
    cost()
    for log in logs:
        users = [merge_repeats(uses) for uses in read_usage(log).users.values()]
        accuracy(log.name.partition(".")[0], users)
        first_day(users)
        confidence(users)


if __name__ == "__main__":
    main()
