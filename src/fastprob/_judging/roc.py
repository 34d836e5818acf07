"""The area under the ROC curve, from sorted scores."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from fastprob._judging.reliability import Mask
from fastprob._validation.checks import Doubles


class Pairs(NamedTuple):
    """The weights of the positive and the negative rows, and of the pairs of them that are in order."""

    positive: float
    negative: float
    in_order: float


class Scored(NamedTuple):
    """Ascending scores, with their weights."""

    scores: Doubles
    weights: Doubles

    @classmethod
    def sorted(cls, scores: Doubles, weights: Doubles) -> Self:
        if not len(scores) or weights.min() == weights.max():  # Sorting values alone is much quicker.
            return cls(np.sort(scores), weights)
        order = np.argsort(scores)
        return cls(scores[order], weights[order])


class Ranking(NamedTuple):
    positive: Scored
    negative: Scored

    @classmethod
    def of(cls, scores: Doubles, is_positive: Mask, weights: Doubles) -> Self:
        return cls(*(Scored.sorted(scores[rows], weights[rows]) for rows in (is_positive, ~is_positive)))

    @classmethod
    def merged(cls, parts: Sequence["Ranking"]) -> Self:
        sides = zip(*parts, strict=True)
        return cls(*(Scored.sorted(*map(np.concatenate, zip(*side, strict=True))) for side in sides))

    def pairs(self) -> Pairs:
        """A tie counts as half in order."""
        below = np.r_[0, np.cumsum(self.negative.weights)]
        beaten = below[np.searchsorted(self.negative.scores, self.positive.scores, "left")]
        beaten += below[np.searchsorted(self.negative.scores, self.positive.scores, "right")]
        return Pairs(self.positive.weights.sum(), below[-1], (self.positive.weights * beaten).sum() / 2)


def area_under_curve(ranges: Iterable[Pairs]) -> float:
    """Join the pairs of ascending ranges of the scores. The area is NaN if one side has no rows."""
    positive = negative = in_order = 0.0
    for pairs in ranges:
        in_order += pairs.in_order + pairs.positive * negative
        positive, negative = positive + pairs.positive, negative + pairs.negative
    return min(float(in_order / positive / negative), 1.0) if positive and negative else math.nan
