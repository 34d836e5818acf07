"""Minibatch descent on the map. The splits advance in step, and their held-out rows stop them together.

The tuned numbers gave the least mean log of the test loss over 26 tables of 150 to 45,000 rows and 4 to 784
columns. Halving or doubling a rate moves that mean by about 2%.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastprob._estimator.tuning import Split
from fastprob._models.knn.metric.objective import Rows, average_loss, gradient
from fastprob._models.knn.metric.sampling import Sampler
from fastprob._native.blas import gemm
from fastprob._native.neighbors import orthonormalize
from fastprob._validation.checks import Floats

# Rows in a step's queries and keys, in a check of held-out rows, and in the sample for the first axes.
_QUERIES, _KEYS, _HELD_OUT, _AXES_SAMPLE = 128, 4096, 2048, 2048
# A full step changes a column's scale, and turns its direction, by these shares.
_SCALE_RATE, _MIXING_RATE = 0.1, 0.06
_MEAN_DECAY, _SQUARE_DECAY = 0.8, 0.95
# The share of the mean second moment that is added to each column's, so that faint gradients move less.
_SHARED_SQUARE = 0.5
# The map that is judged and kept is a running mean of about this last share of the steps.
_AVERAGED_SHARE = 0.3
# There is a step for every so many held-out rows between checks, which then take a quarter of the time.
_HELD_OUT_PER_STEP, _LEAST_INTERVAL = 96, 8
# Training ends after _PATIENCE checks without a gain of _LEAST_GAIN * (1 + loss).
_PATIENCE, _LEAST_GAIN, _MOST_STEPS = 3, 2e-3, 2000
_SCALE_RATIO, _MOST_SCALES = 1.6, 10


class Descent:
    """One split's map, ``exp(log_scales) * mixing``, with a row of each for each column of X.

    A scale of its own lets a useless column fade in a few steps. The optimiser is Adam (Kingma and Ba, 2015),
    with one second moment for a whole row of the mixing, which keeps the direction of its gradient.
    """

    def __init__(self, rows: Rows, split: Split, axes: Floats, rng: np.random.Generator) -> None:
        self.queries = Sampler(rows, split.training, split.training_weights, _QUERIES, rng)
        self.keys = Sampler(rows, split.training, split.training_weights, _KEYS, rng)
        held_out = Sampler(rows, split.held_out, split.held_out_weights, _HELD_OUT, rng).draw()
        # The split has already taken out of the keys what these rows must not find.
        self.held_out = held_out._replace(own_shares=np.ones_like(held_out.weights))
        self.fixed_keys = self.keys.draw()
        d, width = axes.shape
        self.n_steps, self.average = 0, axes
        self._log_scales, self._mixing = np.zeros((d, 1), np.float32), axes.copy()
        self._scale_moments = _Moments(self._log_scales, _SCALE_RATE)
        self._mixing_moments = _Moments(axes, _MIXING_RATE * math.sqrt(width / d))  # A row's typical norm.

    def rescale(self, factor: float) -> None:
        self._log_scales += math.log(factor)
        self.average = self.average * factor

    def step(self) -> None:
        scales = np.exp(self._log_scales)
        W = scales * self._mixing
        self.n_steps += 1
        self.average = self.average + (W - self.average) * min(1.0, 1 / (_AVERAGED_SHARE * self.n_steps))
        by_mixing = gradient(W, self.queries.draw(), self.keys.draw()) * scales
        by_scales = (by_mixing * self._mixing).sum(axis=1, keepdims=True)
        self._log_scales -= self._scale_moments.update(by_scales, self.n_steps)
        self._mixing -= self._mixing_moments.update(by_mixing, self.n_steps)

    def held_out_loss(self) -> float:
        return average_loss(self.average, self.held_out, self.fixed_keys)


class _Moments:
    def __init__(self, parameters: Floats, rate: float) -> None:
        self._means, self._squares = np.zeros_like(parameters), np.zeros((len(parameters), 1), np.float32)
        self._rate = rate

    def update(self, slopes: Floats, n_steps: int) -> Floats:
        """Take in a gradient, and return the step to subtract."""
        self._means += (1 - _MEAN_DECAY) * (slopes - self._means)
        self._squares += (1 - _SQUARE_DECAY) * ((slopes * slopes).sum(axis=1, keepdims=True) - self._squares)
        shared = _SHARED_SQUARE * float(self._squares.sum()) / len(slopes) + 1e-24
        rate = self._rate * math.sqrt(1 - _SQUARE_DECAY**n_steps) / (1 - _MEAN_DECAY**n_steps)
        return self._means * (rate / np.sqrt(self._squares + shared))


class Maps(NamedTuple):
    """Each split's map at the best check, and the held-out loss at every check."""

    of_splits: list[Floats]
    n_steps: int
    steps: list[int]
    losses: list[float]


def descend(
    rows: Rows, splits: list[Split], axes: Floats, rng: np.random.Generator, advance: Callable[..., object]
) -> Maps:
    """Train a map for each split, from `axes` at their best common scale."""
    descents = [Descent(rows, split, axes, rng) for split in splits]
    scale = _first_scale(axes, descents[0].queries.draw(), descents[0].fixed_keys)
    for descent in descents:
        descent.rescale(scale)
    interval = max(len(descents[0].held_out.X) // _HELD_OUT_PER_STEP, _LEAST_INTERVAL)
    best, to_beat, last_gain = Maps([], 0, [], []), math.inf, 0
    for step in range(0, _MOST_STEPS + 1, interval):
        for descent in descents:
            while descent.n_steps < step:
                descent.step()
        loss = sum(descent.held_out_loss() for descent in descents) / len(descents)
        if loss < min(best.losses, default=math.inf):
            best = best._replace(of_splits=[descent.average for descent in descents], n_steps=step)
        best.steps.append(step)
        best.losses.append(loss)
        if advance(min(step, interval), loss=loss):
            break
        if loss < to_beat:
            to_beat, last_gain = loss - _LEAST_GAIN * (1 + loss), step
        elif step >= last_gain + _PATIENCE * interval:
            break
    return best


def _first_scale(axes: Floats, queries: Rows, keys: Rows) -> float:
    """Start where a typical squared distance is 4, and sharpen the vote while that lowers the loss."""
    spread = float(gemm(keys.X[:: 1 + len(keys.X) // 256], axes).var(axis=0).sum())
    scale, least = math.sqrt(2 / spread) if spread > 1e-12 else 1.0, math.inf
    for _ in range(_MOST_SCALES):
        if not (loss := average_loss(axes * scale, queries, keys)) < least - _LEAST_GAIN:
            break
        scale, least = scale * _SCALE_RATIO, loss
    return scale / _SCALE_RATIO


def first_axes(X: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return (columns, count): the identity, or else nearly the leading principal axes."""
    if count == X.shape[1]:
        return np.eye(count, dtype=np.float32)
    sample = X[rng.choice(len(X), min(len(X), _AXES_SAMPLE), replace=False)]
    sample -= sample.mean(axis=0)
    axes = rng.standard_normal((count, X.shape[1]), np.float32)
    for _ in range(2):  # Subspace iteration.
        axes = gemm(gemm(axes, sample.T), sample)
        orthonormalize(axes)
    return np.ascontiguousarray(axes.T)
