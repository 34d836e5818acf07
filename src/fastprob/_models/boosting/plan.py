"""All that a fit settles before its first round. None of it grows with the rows, so shards can share it."""

import math
from typing import NamedTuple

import numpy as np

from fastprob._models.boosting.forest import Binning
from fastprob._models.boosting.settings import Settings
from fastprob._validation.checks import Doubles

# Relative to the greatest weight. They keep the search's squares of sums finite and its divisors positive.
_LEAST_WEIGHT, _LEAST_LAM, _MOST_LAM = 2.0**-200, 1e-9, 1e100


class Summary(NamedTuple):
    """Of all the training rows."""

    n_rows: int
    class_totals: Doubles
    pseudo_count: float
    greatest_weight: float | None  # None: the rows have no weights.

    @property
    def is_weighted(self) -> bool:
        return self.greatest_weight is not None

    @property
    def unit(self) -> float:
        """The power of two that brings all weights under 2."""
        return math.ldexp(1, math.frexp(self.greatest_weight or 1)[1] - 1)

    @property
    def n_scores(self) -> int:
        return 1 if len(self.class_totals) == 2 else len(self.class_totals)

    def scaled(self, weights: Doubles | None) -> Doubles | None:
        return None if weights is None else np.maximum(weights / self.unit, _LEAST_WEIGHT)

    def intercepts(self) -> Doubles:
        log_totals = np.log(np.where(self.class_totals > 0, self.class_totals, self.pseudo_count))
        return np.diff(log_totals) if len(log_totals) == 2 else log_totals - log_totals.mean()


class Plan(NamedTuple):
    summary: Summary
    settings: Settings
    binning: Binning
    is_categorical: np.ndarray
    monotonic: np.ndarray
    totals: Doubles  # For each member: total_weight and total_count of fp_member, and its held-out weight.
    seed: int

    def penalties(self) -> list[float]:
        """Return lam, category_lam and category_cost, in the units of the scaled weights."""
        # Weights under 1 are not counts of rows, so the penalties shrink with them.
        factor = 2 * self.summary.pseudo_count / self.summary.unit
        given = self.settings.lam, self.settings.category_lam, self.settings.category_cost
        return [min(max(value * factor, _LEAST_LAM), _MOST_LAM) for value in given]
