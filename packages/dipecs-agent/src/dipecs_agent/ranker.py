"""A softmax over rows of features, learned one example at a time."""

from collections.abc import Sequence
from math import exp, sqrt
from operator import mul
from typing import Annotated

import attrs
from attrs.validators import max_len, min_len

from dipecs_agent.features import FEATURES
from dipecs_spec.fields import Range

_RATE = 0.04
_MAX_WEIGHT = 20
#: The weights start as if from this much evidence, and never count on more than 1,000 examples'.
_PRIOR_SQUARES = 20.0
_MEMORY = 0.999
_ONE_FOR_EACH_FEATURE = [min_len(len(FEATURES)), max_len(len(FEATURES))]


@attrs.define
class Ranker:
    """Minimises log loss, which is what keeps its probabilities calibrated.

    The step is AdaGrad's, with fading sums so that learning never stops.
    """

    weights: list[Annotated[float, Range(-_MAX_WEIGHT, _MAX_WEIGHT)]] = attrs.field(
        factory=lambda: list(FEATURES.values()), validator=_ONE_FOR_EACH_FEATURE
    )
    squares: list[Annotated[float, Range(0, 1e9)]] = attrs.field(
        factory=lambda: [0.0] * len(FEATURES), validator=_ONE_FOR_EACH_FEATURE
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
        weights, squares = self.weights, self.squares
        for index, column in enumerate(zip(*rows, strict=True)):
            slope = column[right] - sum(map(mul, probabilities, column))
            squares[index] = squares[index] * _MEMORY + slope * slope
            weight = weights[index] + _RATE * slope / sqrt(squares[index] + _PRIOR_SQUARES)
            if abs(weight) <= _MAX_WEIGHT:
                weights[index] = weight
