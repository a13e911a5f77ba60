"""A softmax over rows of features, learned one example at a time."""

from collections.abc import Sequence
from math import exp, sqrt
from operator import mul
from typing import Annotated

import attrs

from dipecs_agent.features import FEATURES, Candidates
from dipecs_agent.habits import exactly
from dipecs_spec.fields import Range

_RATE = 0.03
_MAX_WEIGHT = 20
#: The weights start as if from this much evidence, and never count on more than 1,000 examples'.
_PRIOR_SQUARES = 20.0
_MEMORY = 0.999


@attrs.define
class Ranker:
    """Minimises log loss, which is what keeps its probabilities calibrated.

    The step is AdaGrad's, with fading sums so that learning never stops.
    """

    weights: list[Annotated[float, Range(-_MAX_WEIGHT, _MAX_WEIGHT)]] = attrs.field(
        factory=lambda: list(FEATURES.values()), validator=exactly(len(FEATURES))
    )
    squares: list[Annotated[float, Range(0, 1e9)]] = attrs.field(
        factory=lambda: [0.0] * len(FEATURES), validator=exactly(len(FEATURES))
    )

    def probabilities(self, candidates: Candidates) -> list[float]:
        weights = self.weights
        scores = [
            sum(map(mul, weights, row), offset)
            for row, offset in zip(candidates.rows, candidates.offsets, strict=True)
        ]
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
