"""The weights of the blend.

With q the class frequencies and p_m the members' probabilities, the blend is the logarithmic pool

    log p = log q + sum of w_m * (log p_m - log q) - log Z,    w_m >= 0.

The weights need not add up to 1, so they also set the temperature. With no members it is the constant.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from fastprob._estimator.tuning import smooth
from fastprob._kernels import log_softmax, softmax
from fastprob._validation.checks import Doubles, Indices

# These were chosen on the tables that docs/auto.md lists. The first four are in nats over all observations.
_PULL_TO_EQUAL = 6.0  # Times the sum of the weights' squared distances from their mean.
_PULL_TO_ONE = 8.0  # Times the squared distance of their sum from 1. Few rows without a miss prove little.
# The gain over the constant that the blend needs. Flexible members find chance patterns that hold across
# folds, and a real pattern nearly always has a linear part. So it needs far more if a linear model sees none.
_LEAST_GAIN, _LEAST_NONLINEAR_GAIN = 3.0, 12.0
_LEAST_WEIGHT = 0.02
# Among this many observations, a member must also lower the loss by this share of it.
_MANY_OBSERVATIONS, _LEAST_SHARE = 2000, 5e-4


def evidence_of(log_probs: Doubles, log_prior: Doubles, smoothing: float) -> Doubles:
    """Turn a member's log p into log p - log q, in place. Smoothing denies one member a veto."""
    log_probs = smooth(log_probs, smoothing)
    log_probs -= log_prior
    return log_probs


class Blend(NamedTuple):
    weights: dict[str, float]
    loss: float  # On the held-out rows.


class Blender:
    """Holds the members' held-out evidence, and finds the weights of any set of them."""

    def __init__(
        self, labels: Indices, weights: Doubles | None, log_prior: Doubles, n_observations: float
    ) -> None:
        shares = np.ones(len(labels)) if weights is None else weights / weights.max()
        self._shares, self._truth = shares / shares.sum(), (np.arange(len(labels)), labels)
        self._log_prior, self._n = log_prior, max(n_observations, 1.0)
        self.evidence: dict[str, Doubles] = {}

    def log_proba(self, weights: Mapping[str, float]) -> Doubles:
        scores = np.tile(self._log_prior, (len(self._shares), 1))
        for name, weight in weights.items():
            scores += weight * self.evidence[name]
        return log_softmax(scores, out=scores)

    def loss(self, weights: Mapping[str, float]) -> float:
        return -self._mean(self.log_proba(weights)[self._truth])

    def _mean(self, values: Doubles) -> float:
        return float((values * self._shares).sum())

    def fit(self, start: Mapping[str, float]) -> Blend:
        """Return the best weights of the members that `start` names. The problem is convex."""
        names = list(start)
        if not names:
            return Blend({}, self.loss({}))
        of_truth = np.array([self._mean(self.evidence[name][self._truth]) for name in names])

        def objective(weights: Doubles) -> tuple[float, Doubles]:
            scores = self.log_proba(dict(zip(names, weights, strict=True)))
            loss, probs = -self._mean(scores[self._truth]), softmax(scores, out=scores)
            expected = [self._mean(np.einsum("ik,ik->i", probs, self.evidence[name])) for name in names]
            offsets, excess = weights - weights.mean(), weights.sum() - 1
            penalty = _PULL_TO_EQUAL * (offsets**2).sum() + _PULL_TO_ONE * excess**2
            slopes = 2 * (_PULL_TO_EQUAL * offsets + _PULL_TO_ONE * excess)
            return loss + penalty / self._n, expected - of_truth + slopes / self._n

        found = minimize(
            objective,
            list(start.values()),
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, None)] * len(names),
            options={"ftol": 1e-8, "gtol": 1e-5, "maxfun": 60},
        )
        weights = dict(zip(names, found.x.tolist(), strict=True))
        return Blend(weights, self.loss(weights))

    def without(self, blend: Blend, name: str) -> Blend:
        rest = {other: weight for other, weight in blend.weights.items() if other != name}
        if not blend.weights[name]:
            return Blend(rest, blend.loss)
        return self.fit({other: weight + blend.weights[name] / len(rest) for other, weight in rest.items()})

    def select(self, linear: str) -> tuple[Blend, dict[str, float]]:
        """Drop the members that earn nothing, one by one. Also return the loss that each other one saves.

        `linear` is the name of the linear member.
        """
        blend = self.fit({name: 1 / len(self.evidence) for name in self.evidence})
        constant = self.fit({})
        has_trend = linear in self.evidence and self.loss({linear: 1.0}) < constant.loss - 1 / self._n
        if (constant.loss - blend.loss) * self._n < (_LEAST_GAIN if has_trend else _LEAST_NONLINEAR_GAIN):
            return constant, {}
        while True:
            lightest = min(blend.weights, key=blend.weights.__getitem__)
            if blend.weights[lightest] < _LEAST_WEIGHT and len(blend.weights) > 1:
                blend = self.without(blend, lightest)
                continue
            rivals = {name: self.without(blend, name) for name in blend.weights}
            best = min(rivals.values(), key=lambda rival: rival.loss)
            is_idle = self._n >= _MANY_OBSERVATIONS and best.loss - blend.loss < _LEAST_SHARE * blend.loss
            if not (is_idle and best.weights):
                return blend, {name: rival.loss - blend.loss for name, rival in rivals.items()}
            blend = best
