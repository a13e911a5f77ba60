"""A softmax over rows of features, learned one example at a time."""

from collections.abc import Sequence
from math import exp
from operator import mul, sub
from typing import Annotated

import attrs
from attrs.validators import deep_iterable

from dipecs_agent.model.features import FEATURES
from dipecs_agent.model.usage_counts import exactly
from dipecs_spec.fields import Range

_SIZE = len(FEATURES)
_MAX_WEIGHT = 20
#: How far a new user's weights may be from the usual ones, and how far they drift at each switch.
_VARIANCE = 0.12**2
_DRIFT = 1e-6


def _first_covariance() -> list[list[float]]:
    return [[_VARIANCE * (row == column) for column in range(_SIZE)] for row in range(_SIZE)]


@attrs.define
class Ranker:
    """Learns feature weights by minimising log loss, which keeps probabilities calibrated.

    The features overlap so much that plain gradient steps crawl. This is an online Newton step, as
    in a Kalman filter: ``covariance`` is what is still unknown about the weights.
    """

    weights: list[Annotated[float, Range(-_MAX_WEIGHT, _MAX_WEIGHT)]] = attrs.field(
        factory=lambda: list(FEATURES.values()), validator=exactly(_SIZE)
    )
    covariance: list[list[Annotated[float, Range(-1, 1)]]] = attrs.field(
        factory=_first_covariance, validator=deep_iterable(exactly(_SIZE), exactly(_SIZE))
    )

    def probabilities(self, rows: Sequence[Sequence[float]]) -> list[float]:
        weights = self.weights
        scores = [sum(map(mul, weights, row)) for row in rows]
        best = max(scores)
        odds = [exp(score - best) for score in scores]
        total = sum(odds)
        return [each / total for each in odds]

    def learn(
        self, rows: Sequence[Sequence[float]], probabilities: Sequence[float], right: int
    ) -> None:
        slopes = [
            column[right] - sum(map(mul, probabilities, column))
            for column in zip(*rows, strict=True)
        ]
        direction = [sum(map(mul, row, slopes)) for row in self.covariance]
        damping = 1 + abs(sum(map(mul, direction, slopes)))
        for index, row in enumerate(self.covariance):
            step = direction[index] / damping
            if abs(self.weights[index] + step) <= _MAX_WEIGHT:
                self.weights[index] += step
            row[:] = map(sub, row, [step * along for along in direction])
            if row[index] < _VARIANCE:
                row[index] += _DRIFT
