"""Stochastic gradient descent on the map, a fold at a time in step, stopped by the held-out rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastprob._estimator.tuning import Split
from fastprob._models.knn.metric.objective import Rows, gradient, losses
from fastprob._models.knn.metric.sampling import Sampler
from fastprob._native.blas import gemm
from fastprob._native.neighbors import orthonormalize
from fastprob._validation.checks import Floats

QUERIES, KEYS, JUDGES = 128, 4096, 2048
SCALE_RATE, MIXING_RATE = 0.1, 0.1
MOMENTUM, SQUARES_MEMORY, AVERAGE_MEMORY = 0.8, 0.95, 0.2
MIXING_PENALTY, SCALE_PENALTY = 10.0, 0.3
LEAST_GAIN, PATIENCE, MOST_STEPS, CHECK = 2e-3, 3, 2000, 8
SHARED = 0.5


class Descent:
    """One fold's map, ``exp(log_scales)[:, None] * mixing``, and the state of Adam."""

    def __init__(
        self, rows: Rows, split: Split, axes: Floats, n_observations: float, rng: np.random.Generator
    ) -> None:
        self.queries = Sampler(rows, split.training, split.training_weights, QUERIES, rng)
        self.keys = Sampler(rows, split.training, split.training_weights, KEYS, rng)
        judges = Sampler(rows, split.held_out, split.held_out_weights, JUDGES, rng).draw()
        self.judges, self.fixed_keys = (
            judges._replace(own_shares=np.ones_like(judges.weights)),
            self.keys.draw(),
        )
        self.axes, self.n_observations = axes, n_observations

    def start(self, scale: float) -> None:
        self.parameters = np.c_[np.zeros(len(self.axes), np.float32), self.axes]
        self.scale, self.steps = scale, 0
        self.means, self.squares = np.zeros_like(self.parameters), np.zeros((len(self.axes), 2), np.float32)
        self.average = self.axes * scale

    def step(self) -> None:
        log_scales, mixing = self.parameters[:, :1], self.parameters[:, 1:]
        scales = self.scale * np.exp(log_scales)
        W = scales * mixing
        self.steps += 1
        self.average = self.average + (W - self.average) * min(1.0, 1 / (AVERAGE_MEMORY * self.steps))
        by_mixing = gradient(W, self.queries.draw(), self.keys.draw()) * scales
        by_scales = (by_mixing * mixing).sum(axis=1, keepdims=True)
        by_mixing += MIXING_PENALTY / self.n_observations * (mixing - self.axes)
        by_scales += SCALE_PENALTY / self.n_observations * (log_scales - log_scales.mean())
        self.means += (1 - MOMENTUM) * (np.hstack([by_scales, by_mixing]) - self.means)
        squares = np.hstack([by_scales**2, (by_mixing**2).sum(axis=1, keepdims=True)])
        self.squares += (1 - SQUARES_MEMORY) * (squares - self.squares)
        squares = self.squares / (1 - SQUARES_MEMORY**self.steps)
        sizes = np.sqrt(squares + SHARED * squares.mean(axis=0)) * (1 - MOMENTUM**self.steps) + 1e-12
        log_scales -= SCALE_RATE * self.means[:, :1] / sizes[:, :1]
        mixing -= MIXING_RATE * self.means[:, 1:] / sizes[:, 1:]

    def held_out_loss(self) -> float:
        return float(
            np.average(losses(self.average, self.judges, self.fixed_keys), weights=self.judges.weights)
        )


class Maps(NamedTuple):
    of_splits: list[Floats]
    n_steps: int
    steps: list[int]
    losses: list[float]


def descend(
    rows: Rows,
    splits: list[Split],
    axes: Floats,
    n_observations: float,
    rng: np.random.Generator,
    advance: Callable[..., None],
) -> Maps:
    folds = [Descent(rows, split, axes, n_observations, rng) for split in splits]
    scale = _first_scale(folds[0])
    for fold in folds:
        fold.start(scale)
    interval = max(CHECK, len(folds[0].judges.X) // 96)
    curve: list[float] = []
    best: list[Floats] = []
    steps, n_steps, last_gain = [], 0, (math.inf, 0)
    for step in range(0, MOST_STEPS + 1, interval):
        for fold in folds:
            while fold.steps < step:
                fold.step()
        loss = sum(fold.held_out_loss() for fold in folds) / len(folds)
        if loss < min(curve, default=math.inf):
            best, n_steps = [fold.average for fold in folds], step
        steps.append(step)
        curve.append(loss)
        advance(interval if step else 0, loss=loss)
        if loss < last_gain[0] - LEAST_GAIN * (1 + loss):
            last_gain = loss, step
        elif step >= last_gain[1] + PATIENCE * interval:
            break
    return Maps(best, n_steps, steps, curve)


def _first_scale(fold: Descent) -> float:
    queries, keys = fold.queries.draw(), fold.fixed_keys
    spread = float(gemm(keys.X[:256], fold.axes).var(axis=0).sum())
    scale, least = math.sqrt(2 / spread) if spread > 1e-12 else 1.0, math.inf
    for _ in range(10):
        loss = np.average(losses(fold.axes * scale, queries, keys), weights=queries.weights)
        if not loss < least - LEAST_GAIN:
            break
        scale, least = scale * 1.6, loss
    return scale / 1.6


def first_axes(X: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return (columns, count): the identity, or else nearly the leading principal axes."""
    if count == X.shape[1]:
        return np.eye(count, dtype=np.float32)
    sample = X[rng.choice(len(X), min(len(X), 2048), replace=False)]
    sample -= sample.mean(axis=0)
    axes = rng.standard_normal((count, X.shape[1]), np.float32)
    for _ in range(2):  # Subspace iteration.
        axes = gemm(gemm(axes, sample.T), sample)
        orthonormalize(axes)
    return np.ascontiguousarray(axes.T)
