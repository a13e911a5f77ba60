"""Scores next-app predictors on a usage log.

Per user, in order, with repeats merged, each switch is predicted before it is learned and without
its time. The last fifth of the switches is scored. An app never seen before is a miss.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Protocol

import attrs

from dipecs_agent.evaluation.baselines import Markov, MostRecent
from dipecs_agent.model.next_app import NextAppModel

#: A right answer below this rank counts as none.
DEPTH = 20
_BINS = 10


class Predictor(Protocol):
    def observe(self, app: str, timestamp_ms: int) -> None: ...

    def rank(self, n: int) -> list[str]: ...


BASELINES: Mapping[str, Callable[[], Predictor]] = {
    "most_frequent": lambda: Markov(0),
    "most_recent": MostRecent,
    "markov_1": lambda: Markov(1),
    "markov_2": lambda: Markov(2),
}


@attrs.frozen(kw_only=True)
class Accuracy:
    """Shares of the scored switches, from 0 to 1, and the mean reciprocal rank."""

    hit_at_1: float
    hit_at_3: float
    hit_at_5: float
    mrr: float


@attrs.frozen(kw_only=True)
class CalibrationBin:
    """First guesses of a similar probability: its mean, and the share that came true."""

    guesses: int
    predicted: float
    observed: float


@attrs.frozen(kw_only=True)
class Calibration:
    """How well probabilities match outcomes. ``error`` is the expected calibration error."""

    error: float
    bins: tuple[CalibrationBin, ...]


@attrs.frozen(kw_only=True)
class Evaluation:
    """The scores of the baselines, then of ``dipecs``, and the calibration of ``dipecs``."""

    users: int
    switches: int
    scored: int
    models: dict[str, Accuracy]
    calibration: Calibration


class NoSwitches(ValueError):
    """No user ever switches from one app to another."""


def merge_repeats(uses: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    return [next(run) for _, run in groupby(uses, key=lambda use: use[0])]


def evaluate(
    users: Iterable[Collection[tuple[str, int]]], progress: Callable[[int], object] = lambda _: None
) -> Evaluation:
    """Score the model and baselines on each user's (app, timestamp_ms), given in order.

    Each user's uses are gone through twice, and never held in memory.
    """
    ranks: dict[str, Counter[int]] = {name: Counter() for name in (*BASELINES, "dipecs")}
    counts: Counter[str] = Counter()

    def first_guesses(uses: Collection[tuple[str, int]]) -> Iterator[tuple[float, bool]]:
        switches = max(0, sum(1 for _ in groupby(app for app, _ in uses)) - 1)
        counts.update(users=1, switches=switches)
        progress(len(uses) - (switches + 1 if switches else 0))
        if not switches:
            return
        model = NextAppModel()
        baselines = {name: make() for name, make in BASELINES.items()}
        for index, (app, run) in enumerate(groupby(uses, key=lambda use: use[0])):
            if index > switches * 4 // 5:
                guesses = model.predict(DEPTH)
                ranks["dipecs"][_rank(app, [guess for guess, _ in guesses])] += 1
                yield from ((chance, guess == app) for guess, chance in guesses[:1])
                for name, baseline in baselines.items():
                    ranks[name][_rank(app, baseline.rank(DEPTH))] += 1
            _, timestamp_ms = next(run)
            model.observe(app, timestamp_ms)
            for baseline in baselines.values():
                baseline.observe(app, timestamp_ms)
            progress(1)

    calibrated = calibration(guess for uses in users for guess in first_guesses(uses))
    if not ranks["dipecs"]:
        raise NoSwitches("no user switches from one app to another, so there is nothing to predict")
    return Evaluation(
        users=counts["users"],
        switches=counts["switches"],
        scored=ranks["dipecs"].total(),
        models={name: _accuracy(of) for name, of in ranks.items()},
        calibration=calibrated,
    )


def calibration(guesses: Iterable[tuple[float, bool]]) -> Calibration:
    """Measure calibration from (probability, came true) pairs, in ten bins of equal width."""
    counts, chances, hits = [0] * _BINS, [0.0] * _BINS, [0] * _BINS
    for chance, came_true in guesses:
        place = min(int(chance * _BINS), _BINS - 1)
        counts[place] += 1
        chances[place] += chance
        hits[place] += came_true
    bins = tuple(
        CalibrationBin(guesses=count, predicted=chance / count, observed=hit / count)
        for count, chance, hit in zip(counts, chances, hits, strict=True)
        if count
    )
    gaps = sum(each.guesses * abs(each.predicted - each.observed) for each in bins)
    return Calibration(error=gaps / max(1, sum(counts)), bins=bins)


def _rank(app: str, ranking: list[str]) -> int:
    """The app's position in the ranking, from 1, or 0 for a miss."""
    return ranking.index(app) + 1 if app in ranking else 0


def _accuracy(ranks: Counter[int]) -> Accuracy:
    scored = ranks.total()
    at_1, at_3, at_5 = (sum(ranks[rank + 1] for rank in range(k)) / scored for k in (1, 3, 5))
    mrr = sum(count / rank for rank, count in sorted(ranks.items()) if rank) / scored
    return Accuracy(hit_at_1=at_1, hit_at_3=at_3, hit_at_5=at_5, mrr=mrr)
