"""Kernel ridge regression on one-hot labels, which is the mean of a Gaussian process.

With Y the one-hot labels less the class frequencies q, and W the rows' weights,

    log p(x) = power * log q + k(x, X) A - log Z,    A = temperature * (k(X, X) + ridge / W)^-1 Y.

k is Matérn's kernel of order 3/2 (Rasmussen and Williams, "Gaussian Processes for Machine Learning", 4.2).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from fastprob._auto.folds import Splits
from fastprob._estimator.training import TrainingSet
from fastprob._kernels import log_softmax
from fastprob._models.linear.curvature import Cholesky
from fastprob._models.linear.shard import padded_length
from fastprob._native.blas import gemm
from fastprob._storage.stored import stored_array
from fastprob._utils.memory import aligned_zeros
from fastprob._validation.checks import Doubles, Floats, Indices, check_number

# These were chosen on the tables that docs/auto.md lists. A bandwidth is in root mean square distances.
_BANDWIDTHS, _RIDGES = (0.3, 0.6), (0.01, 0.1, 1.0, 10.0)
_TUNING_ROWS = 600  # The settings are chosen on as few splits as hold out this many rows.
_HOTTEST = 1000.0
_BLOCK_CELLS = 2**16


def matern(queries: Floats, rows: Floats, bandwidth: float) -> Floats:
    """Return ``(1 + r) * exp(-r)``, where r is the distance over the bandwidth: (queries, rows)."""
    queries, rows = queries / np.float32(bandwidth), rows / np.float32(bandwidth)
    values, norms = gemm(-2 * queries, rows.T), np.einsum("ij,ij->i", rows, rows)
    size = max(_BLOCK_CELLS // len(rows), 1)
    for start in range(0, len(queries), size):
        block, r = queries[start : start + size], values[start : start + size]
        r += norms
        r += np.einsum("ij,ij->i", block, block)[:, None]
        np.sqrt(r.clip(0, 40**2, out=r), out=r)  # Beyond, products of values would be subnormal.
        r[:] = (1 + r) * np.exp(-r)
    return values


class KernelRidge(NamedTuple):
    rows: Floats
    dual: Floats  # A: (rows, classes).
    intercepts: Doubles
    bandwidth: float

    @property
    def reads_table(self) -> bool:
        return False

    def log_proba(self, X: Any) -> Doubles:
        size = 16 * _BLOCK_CELLS // len(self.rows) + 1
        scores = np.tile(self.intercepts, (len(X), 1))
        for start in range(0, len(X), size):
            block = slice(start, start + size)
            scores[block] += gemm(matern(X[block], self.rows, self.bandwidth), self.dual)
        return log_softmax(scores, out=scores)

    def checked(self, width: int, n_classes: int) -> "KernelRidge":
        rows = stored_array(self.rows, "the kernel's rows", np.float32, (None, width), finite=True)
        return KernelRidge(
            rows,
            stored_array(self.dual, "the kernel's weights", np.float32, (len(rows), n_classes), finite=True),
            stored_array(self.intercepts, "the intercepts", np.float64, (n_classes,), finite=True),
            check_number(self.bandwidth, "the bandwidth", low=0, strict=True),
        )


class _Regression:
    """The regression at one bandwidth, on any of the rows."""

    def __init__(self, data: TrainingSet, bandwidth: float, on_step: Callable[[], Any]) -> None:
        self.bandwidth, self._kernel, self._on_step = bandwidth, matern(data.X, data.X, bandwidth), on_step
        self._labels, self._n_classes = data.encoded, data.n_classes
        self._weights = np.ones(data.n_rows) if data.weights is None else data.weights / data.weights.max()
        self._weights = (self._weights / self._weights.mean()).clip(1e-12)

    def dual(self, rows: Indices, ridges: tuple[float, ...]) -> Floats:
        """Return A for each ridge at temperature 1: (rows, ridges, classes)."""
        n, labels, weights = len(rows), self._labels[rows], self._weights[rows]
        size, each = padded_length(n), np.arange(n)
        blocks = aligned_zeros(len(ridges) * size * size).reshape(-1, size, size)
        blocks[:, :n, :n] = self._kernel[rows].take(rows, axis=1)
        blocks[:, each, each] += np.divide.outer(ridges, weights)
        factors = Cholesky(blocks, np.zeros(n, np.float32))
        self._on_step()
        shares = np.bincount(labels, weights, self._n_classes) / weights.sum()
        targets = (((labels == k) - shares[k]).astype(np.float32) for k in range(1, self._n_classes))
        solved = [factors.solve(np.repeat(target[:, None], len(ridges), axis=1)) for target in targets]
        return np.stack([-sum(solved), *solved], axis=2)  # A row of Y adds up to 0.

    def held_out(self, splits: Splits, ridges: tuple[float, ...]) -> Doubles:
        """Return the scores of the held-out rows, end to end: (rows, ridges, classes)."""
        scores = [
            gemm(
                self._kernel[rows].take(training, axis=1),
                self.dual(training, ridges).reshape(len(training), -1),
            )
            for training, rows in splits
        ]
        return np.concatenate(scores, dtype=np.float64).reshape(-1, len(ridges), self._n_classes)


def _calibrate(
    scores: Doubles, log_prior: Doubles, data: TrainingSet, splits: Splits
) -> tuple[float, Doubles]:
    """Return the least loss of the held-out scores, and its temperature and power of q.

    Half a row's worth of label smoothing keeps them finite where no row is missed.
    """
    rows = np.concatenate([held_out for _, held_out in splits])
    smoothing = 0.5 / (len(rows) + 1)
    targets = np.eye(data.n_classes)[data.encoded[rows]] * (1 - smoothing) + smoothing / data.n_classes
    shares = (
        np.ones((len(rows), 1))
        if data.weights is None
        else data.weights[rows, None] / data.weights[rows].max()
    )
    shares /= shares.sum()

    def objective(point: Doubles) -> tuple[float, list[float]]:
        temperature = math.exp(point[0])
        log_probs = log_softmax(temperature * scores + point[1] * log_prior)
        errors = shares * (np.exp(log_probs) - targets)
        slopes = [temperature * (errors * scores).sum(), (errors * log_prior).sum()]
        return -(shares * targets * log_probs).sum(), slopes

    bounds = [(0, math.log(_HOTTEST)), (1, _HOTTEST)]
    found = minimize(objective, [1.0, 1.0], jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-4)
    return found.fun, np.array([math.exp(found.x[0]), found.x[1]])


def fit_kernel_ridge(
    data: TrainingSet, splits: Splits, on_step: Callable[[], Any]
) -> tuple[KernelRidge, Doubles]:
    """Tune on the splits, and fit on all the rows. Also return the held-out rows' log-probabilities."""
    log_prior = np.log(data.class_totals) - math.log(data.class_totals.sum())
    distance = math.sqrt(2 * data.X.var(axis=0, dtype=np.float64).sum()) or 1.0
    n_tuning = int(np.searchsorted(np.cumsum([len(rows) for _, rows in splits]), _TUNING_ROWS)) + 1
    tuning, others, tried = splits[:n_tuning], splits[n_tuning:], []
    for bandwidth in _BANDWIDTHS:
        regression = _Regression(data, bandwidth * distance, on_step)
        for ridge, scores in zip(_RIDGES, regression.held_out(tuning, _RIDGES).swapaxes(0, 1), strict=True):
            tried.append((_calibrate(scores, log_prior, data, tuning)[0], regression, ridge, scores))
    _, regression, ridge, scores = min(tried, key=lambda entry: entry[0])
    if others:
        scores = np.concatenate([scores, regression.held_out(others, (ridge,))[:, 0]])
    _, (temperature, power) = _calibrate(scores, log_prior, data, splits)
    dual = regression.dual(np.arange(data.n_rows), (ridge,))[:, 0] * np.float32(temperature)
    model = KernelRidge(data.X, dual, power * log_prior, regression.bandwidth)
    return model, log_softmax(model.intercepts + temperature * scores)
