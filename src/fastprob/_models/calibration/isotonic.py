"""A rising map of the log-odds of two classes, by centred isotonic regression."""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import isotonic_regression

from fastprob._judging.distribution import Distribution
from fastprob._kernels import logsumexp
from fastprob._validation.checks import Doubles, Indices

# How far beyond the other rows' `stretched_odds` a probability of 0 or 1 is placed.
_BEYOND = 0.3


def stretched_odds(p: Distribution) -> Doubles:
    """Return asinh of each class's log-odds against the rest, which draws in those of the boldest models."""
    logs, top = p.log_probs.copy(), (np.arange(len(p)), p.probs.argmax(axis=1))
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = logs - np.log1p(-p.probs)
    logs[top] = -np.inf
    odds[top] = p.log_probs[top] - logsumexp(logs)  # 1 - p would round to 0.
    return np.arcsinh(odds, odds)


def made_finite(odds: Doubles) -> Doubles:
    reach = abs(odds[np.isfinite(odds)]).max(initial=0) + _BEYOND
    return odds.clip(-reach, reach)


class Isotonic(NamedTuple):
    """The second class's probability at some `stretched_odds`. It is linear between them."""

    knots: Doubles
    probs: Doubles

    @classmethod
    def fit(cls, odds: Doubles, labels: Indices, weights: Doubles) -> Self:
        values, members = np.unique(made_finite(odds), return_inverse=True)
        totals, hits = np.bincount(members, weights), np.bincount(members, weights * labels)
        # Half a contrary observation at each end keeps every probability from 0 and 1.
        np.add.at(totals, [0, -1], 0.5)
        hits[0] += 0.5
        used = totals > 0
        values, totals = values[used], totals[used]
        fit = isotonic_regression(hits[used] / totals, weights=totals)
        starts, least = fit.blocks[:-1], np.finfo(np.float64).eps
        return cls(
            np.add.reduceat(values * totals, starts) / fit.weights, fit.x[starts].clip(least, 1 - least)
        )

    def log_proba(self, odds: Doubles) -> Doubles:
        second = np.interp(odds, self.knots, self.probs)
        return np.column_stack([np.log1p(-second), np.log(second)])
