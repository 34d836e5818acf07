"""`Rows` for a matrix in memory. Subsets share the matrix, and sparse rows need one transposed copy."""

import copy
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from fastprob._estimator.repeats import (
    Hashes,
    RepeatRule,
    RepeatSample,
    repeat_rule,
    row_hashes,
    sample_repeats,
)
from fastprob._estimator.training import TrainingSet
from fastprob._models.linear import scans
from fastprob._models.linear.rows import DataStatistics, Largest, Moments, Transform
from fastprob._native import linear
from fastprob._native.data import column_moments
from fastprob._utils.memory import aligned_zeros
from fastprob._utils.sampling import even_fractions, random_bits
from fastprob._validation.checks import Doubles, Floats, Indices

_VANISHING = 0.6  # Newton's step leaves 1 / e of a probability that has no minimum to go to.
_FAR_LEVERAGE = 100  # Times that of a typical row.
_TINY, _HUGE = 1e-100, 1e100  # Between these, squares are safe.
_FOLD_STREAM = 24
_MIDDLE_ROWS = 9  # Their median is the origin for the moments.


def padded_length(length: int) -> int:
    return -(-length // linear.PADDING) * linear.PADDING


def _padded(values: np.ndarray, dtype: DTypeLike) -> Floats:
    """Copy with zeros at the end of the last axis."""
    length = values.shape[-1]
    result = np.zeros((*values.shape[:-1], padded_length(length)), dtype)
    result[..., :length] = values
    return result


class Strata(NamedTuple):
    """The number of rows of each class: in the shards before one, and in all."""

    before: Indices
    totals: Indices

    def folds(self, encoded: Indices, n_folds: int) -> Indices:
        """Deal each run of `n_folds` rows of a class to the folds in turn, from a random one.

        The rows that are left over go on from those of the class before, so the folds are equal within 1.
        """
        small = encoded.astype(np.min_scalar_type(len(self.totals)))  # Bytes sort faster.
        counts, ranks = np.bincount(encoded, minlength=len(self.totals)), np.empty(len(encoded), np.int64)
        skipped = np.repeat(self.before - (counts.cumsum() - counts), counts)
        ranks[np.argsort(small, kind="stable")] = np.arange(len(encoded)) + skipped
        runs, starts = ranks // n_folds, (self.totals.cumsum() - self.totals)[encoded]
        turns = (random_bits(starts + runs, _FOLD_STREAM) >> 1).astype(np.int64)
        return (ranks + np.where(runs < (self.totals // n_folds)[encoded], turns % n_folds, starts)) % n_folds


class Shard:
    """Training rows, perhaps none. See `Rows` for the methods."""

    def __init__(self, data: TrainingSet, first_row: int = 0) -> None:
        """`first_row` counts the rows of the shards before."""
        self._first_row = first_row
        self._X, self._n_classes = data.X, data.n_classes
        self._encoded, self._weights, self._soft_labels = data.encoded, data.weights, data.soft_labels
        self._counts = data.sample_weights  # Of all the rows: only they are split.
        self._selected: Indices | None = data.positions  # Positions in X.
        self._sparse = not isinstance(data.X, np.ndarray)
        self._hashes: Callable[[], Hashes] = cache(lambda: row_hashes(data.X))
        self._transposed: Callable[[], Any] = cache(data.sparse_columns)

    def __len__(self) -> int:
        return len(self._encoded)

    def take(self, rows: Indices) -> Self:
        """Return some of these rows, each at most once."""
        part = copy.copy(self)
        part._encoded = self._encoded[rows]
        part._weights = None if self._weights is None else self._weights[rows]
        part._soft_labels = None if self._soft_labels is None else self._soft_labels[rows]
        part._selected = rows.astype(np.int64) if self._selected is None else self._selected[rows]
        return part

    def with_features(self, X: Floats) -> Self:
        """Return these rows with other dense features, a row of X for each. They repeat as before."""
        other = copy.copy(self)
        other._X, other._selected = X, None
        other._hashes = cache(lambda: self._hashes()[self._stored_rows()])
        return other

    def resample(self, rows: Indices) -> Self:
        """Return rows that may repeat."""
        distinct, counts = np.unique(rows, return_counts=True)
        part = self.take(distinct)
        if len(distinct) < len(rows):
            part._weights = counts.astype(np.float64) * (1 if part._weights is None else part._weights)
        return part

    def thinned(self, step: int) -> Self:
        n_runs = len(self) // step
        return self.take(np.arange(n_runs) * step + (even_fractions(n_runs) * step).astype(np.int64))

    def folds(self, n_folds: int, count: int) -> list[tuple[Self, Self]]:
        rule = repeat_rule([self.repeats()])
        strata = Strata(np.zeros(self._n_classes, np.int64), self.class_counts())
        return [self.split(fold, n_folds, rule, strata) for fold in range(count)]

    def class_counts(self) -> Indices:
        return np.bincount(self._encoded, minlength=self._n_classes)

    def repeats(self) -> RepeatSample:
        """Summarise the repeats among all the rows, not those of a subset."""
        stored, counts = self._stored_rows(), self._counts
        labels = np.zeros(self._X.shape[0], np.int64)
        labels[stored] = self._encoded
        weights = self._by_stored_row((np.ones(len(self)) if counts is None else counts)[:, None])
        return sample_repeats(self._X, self._hashes(), labels, weights[:, 0])

    def split(self, fold: int, n_folds: int, rule: RepeatRule, strata: Strata) -> tuple[Self, Self]:
        """Return the training and held-out rows of a fold. They do not depend on the cut into shards."""
        if rule.has_repeats:
            hashes = self._hashes()[self._stored_rows()]
            shares = rule.held_out_shares(hashes, self._counts, fold, n_folds, self._first_row)
            return self._share(1 - shares), self._share(shares)
        held_out = strata.folds(self._encoded, n_folds) == fold
        return self.take(np.flatnonzero(~held_out)), self.take(np.flatnonzero(held_out))

    def _share(self, shares: Doubles) -> Self:
        rows = np.flatnonzero(shares)
        part = self.take(rows)
        if (shares[rows] < 1).any():
            part._weights = shares[rows] * (1 if part._weights is None else part._weights)
        return part

    def _stored_rows(self) -> Indices:
        return np.arange(len(self)) if self._selected is None else self._selected

    def sample(self, n_rows: int, count: int, columns: Indices, distinct: bool) -> list[Floats]:
        rows = scans.sample_of(self._stored_rows(), count, self._first_row, n_rows)
        read = scans.distinct_values if distinct else scans.dense_part
        return [read(self._X, rows, columns)] if len(rows) else []

    def log_sizes(self, limits: Doubles | None) -> tuple[Doubles, Doubles, Largest, Largest]:
        X = self._X if self._selected is None else self._X[self._selected]
        counts, sums, highest, minus_lowest = scans.log_sizes(X, limits)
        return counts, sums, Largest(highest), Largest(minus_lowest)

    def weight_at(self, values: Doubles) -> Doubles:
        weights = np.ones(len(self)) if self._weights is None else self._weights
        return scans.weight_at(self._X, self._stored_rows(), weights, values)

    def statistics(self) -> DataStatistics:
        (n_stored, n_columns), weights = self._X.shape, self._weights
        if self._soft_labels is None:
            totals = np.bincount(self._encoded, weights, self._n_classes).astype(np.float64)
        else:
            totals = np.einsum(
                "i,ik->k", np.ones(len(self)) if weights is None else weights, self._soft_labels
            )
        n_entries = self._X.size * len(self) // max(n_stored, 1)
        least = 1.0 if weights is None else float(weights.min(initial=np.inf))
        return DataStatistics(len(self), n_columns, n_entries, self._sparse, totals, least)

    def moments(self) -> Moments:
        center, total = np.zeros(self._X.shape[1]), self._total_weight()
        if not len(self):
            return Moments(0, center, center)
        if self._sparse:
            return self._sparse_moments(total)
        # A middle value is near enough to the mean for float64, and leaves nothing of a constant column.
        sample = np.sort(self._X[scans.sample_of(self._stored_rows(), _MIDDLE_ROWS)], axis=0).astype(
            np.float64
        )
        center, size = sample[len(sample) // 2], np.abs(sample).max(axis=0)
        try:
            return self._dense_moments(total, center, _safe_scale(size))
        except FloatingPointError:
            size = scans.largest_sizes(self._X, self._stored_rows())
            return self._dense_moments(total, center, _safe_scale(size))

    def _dense_moments(self, total: float, center: Doubles, scale: Doubles) -> Moments:
        sums = column_moments(self._X, center, scale, self._selected, self._unit_weights(np.float64))
        return _moments(total, sums[:2].T / len(self), center, scale)

    def _sparse_moments(self, total: float) -> Moments:
        weights = self._by_stored_row(self._unit_weights(np.float64)[: len(self), None])
        sums = np.empty((2, self._X.shape[1], 1))
        columns, scale = self._transposed(), np.ones(self._X.shape[1])
        sizes = np.abs(columns.data)
        if sizes.dtype == np.float64 and len(sizes) and not _TINY < sizes.min() <= sizes.max() < _HUGE:
            scale = _safe_scale(abs(columns).max(axis=1).toarray().ravel())
        for out, squared in zip(sums, (False, True), strict=True):
            linear.sparse_product(columns, scale, weights, 1 / len(self), out, True, squared)
        moments = _moments(total, sums[..., 0].T, 0.0, scale)
        # Only a column that is nearly full can be so far from 0 that the sums above cancel.
        for j in np.flatnonzero(moments.deviation < 1e-3 * np.abs(moments.mean)):
            values, entries = np.zeros(len(weights)), slice(*columns.indptr[j : j + 2])
            values[columns.indices[entries]] = columns.data[entries] * scale[j]
            values -= values[weights.argmax()]
            values -= np.average(values, weights=weights[:, 0])
            moments.deviation[j] = np.average(values**2, weights=weights[:, 0]) ** 0.5 / scale[j]
        return moments

    def _total_weight(self) -> float:
        return len(self) if self._weights is None else float(self._weights.sum())

    def _unit_weights(self, dtype: DTypeLike) -> Floats:
        """Return padded weights of mean 1."""
        weights = np.zeros(padded_length(len(self)), dtype)
        weights[: len(self)] = (
            1 if self._weights is None else self._weights / self._total_weight() * len(self)
        )
        return weights

    def _by_stored_row(self, values: Floats) -> Floats:
        if self._selected is None:
            return np.ascontiguousarray(values)
        spread = np.zeros((self._X.shape[0], values.shape[1]), values.dtype)
        spread[self._selected] = values
        return spread

    def columns(self, transform: Transform) -> Any:
        """Return the transformed rows, transposed, in a new array. A dense one is padded."""
        dtype = transform.dtype
        if self._sparse:
            old = self._transposed() if self._selected is None else self._X[self._selected].T.tocsr()
            values = (old.data * np.repeat(transform.scale, np.diff(old.indptr))).astype(dtype, copy=False)
            indices = (part.astype(np.int32, copy=False) for part in (old.indices, old.indptr))
            return type(old)((values, *indices), shape=old.shape)
        shape, common = (self._X.shape[1], padded_length(len(self))), np.result_type(dtype, self._X.dtype)
        columns = aligned_zeros(math.prod(shape), dtype).reshape(shape)
        center, scale = transform.center.astype(common), transform.scale.astype(common)
        linear.transpose_design(self._X, self._selected, center, scale, columns)
        return columns

    def labels_among(self, whole: "Shard", transform: Transform) -> tuple[Floats, Floats]:
        """Return padded weights that sum to 1, and each score's targets, for the rows of `whole`."""
        own = self._unit_weights(np.float64)[: len(self), None] / len(self)
        weights = self._by_stored_row(own)[whole._stored_rows(), 0]
        classes = np.arange(int(self._n_classes == 2), self._n_classes)
        soft = whole._soft_labels
        targets = _padded(
            whole._encoded == classes[:, None] if soft is None else soft.T[classes], transform.dtype
        )
        if transform.prior.any():
            targets[:] = (1 - transform.prior.sum()) * targets + transform.prior[classes, None]
        return _padded(weights, transform.dtype), targets

    def transformed(self, transform: Transform) -> Self:
        shard = copy.copy(self)
        shard._bind(transform)
        return shard

    def _bind(self, transform: Transform) -> None:
        dtype, soft = transform.dtype, self._soft_labels
        n_scores, common = (
            1 if self._n_classes == 2 else self._n_classes,
            np.result_type(dtype, self._X.dtype),
        )
        with np.errstate(over="ignore"):  # The solver meets the infinity, and turns to float64.
            center, scale = transform.center.astype(common), transform.scale.astype(common)
        self._center, self._scale, self._prior = center, scale, transform.prior.astype(dtype)
        self._factor = self._total_weight() / transform.total_weight / max(len(self), 1)
        self._row_weights = self._unit_weights(dtype)
        self._probabilities = np.zeros((n_scores, len(self._row_weights)), dtype)
        self._leverage = np.zeros_like(self._row_weights)
        self._residuals = np.zeros((self._X.shape[0], n_scores), dtype) if self._sparse else None
        self._theta: Floats | None = None  # The parameters that gave `_probabilities`.
        self._has_leverage = False
        self._native = linear.BoundRows(
            self._X,
            self._selected,
            center,
            scale,
            transform.bias,
            self._row_weights,
            labels=_padded(self._encoded, dtype) if soft is None else None,
            soft_labels=None if soft is None else _padded(soft.T, dtype),
            probabilities=self._probabilities,
            leverage=self._leverage,
        )

    def loss(self, theta: Floats) -> float:
        return self._pass(theta)

    def bulk_loss(self, theta: Floats) -> float:
        if not self._has_leverage:
            self._measure_leverage(theta)
        weights = self._row_weights.copy()
        # Sparse rows are not centred, so all of them may lie far out.
        nearest = self._leverage[: len(self)].min() if len(self) else 0
        self._row_weights[self._leverage > _FAR_LEVERAGE * max(len(theta), nearest)] = 0
        try:
            return self._pass(theta)
        finally:
            self._row_weights[:] = weights

    def probe(self, theta: Floats, moved: Floats) -> tuple[float, Floats, Largest]:
        self._recall(theta)
        change = self._probabilities.copy()
        loss, gradient = self.loss_and_gradient(moved)
        change -= self._probabilities
        return loss, gradient, Largest(float(np.abs(change, out=change)[:, : len(self)].max(initial=0)))

    def vanishing_curvature(self, theta: Floats, moved: Floats) -> float:
        if not self._has_leverage:
            self._measure_leverage(theta)
        self._recall(theta)
        before = self._probabilities.copy()
        self._pass(moved)
        before *= self._probabilities < _VANISHING * before
        vanishing = before[:, : len(self)].sum(axis=0, dtype=np.float64)
        rows = np.flatnonzero(vanishing)
        return self._factor * float((vanishing[rows] * self._leverage[rows] * self._row_weights[rows]).sum())

    def loss_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        if not (self._sparse or self._has_leverage):
            return self._with_moments(theta)[:2]
        gradient = np.empty_like(theta)
        loss = self._pass(theta, gradient)
        if self._residuals is not None:
            self._sum_sparse(self._residuals, gradient, squared=False)
        return loss, gradient

    def with_moments(self, theta: Floats) -> tuple[float, Floats, Moments]:
        loss, gradient, sums = self._with_moments(theta)
        means = sums[:-1] / theta.dtype.type(self._factor * len(self) or 1)
        return loss, gradient, _moments(self._total_weight(), means, self._center, self._scale)

    def _with_moments(self, theta: Floats) -> tuple[float, Floats, Floats]:
        gradient, sums = np.empty_like(theta), np.empty((len(theta), 2), theta.dtype)
        loss = self._pass(theta, gradient, sums)
        self._has_leverage = True
        return loss, gradient, sums

    def _pass(self, theta: Floats, gradient: Floats | None = None, moments: Floats | None = None) -> float:
        assert theta.dtype == self._prior.dtype
        self._theta = None
        loss = self._native.loss(theta, self._prior, self._factor, gradient, self._residuals, moments)
        self._theta = theta
        return loss

    def _sum_sparse(self, table: Floats, out: Floats, *, squared: bool) -> None:
        linear.sparse_product(self._transposed(), self._scale, table, self._factor, out, True, squared)

    def _recall(self, theta: Floats) -> None:
        """See that the probabilities are those of `theta`."""
        if self._theta is not theta and (self._theta is None or not np.array_equal(self._theta, theta)):
            self._pass(theta)

    def curvature_sums(self, theta: Floats) -> tuple[Floats, Floats]:
        self._recall(theta)
        if self._residuals is None:
            sums = np.empty((len(theta), 2, theta.shape[1]), theta.dtype)
            self._native.curvature_sums(self._factor, sums, None)
            return sums[:, 0], sums[:, 1]
        first, second = np.empty_like(theta), np.empty_like(theta)
        self._native.curvature_sums(self._factor, first[-1], self._residuals)
        self._sum_sparse(self._residuals, first, squared=False)
        self._sum_sparse(self._residuals, second, squared=True)
        second[-1] = first[-1]
        return first, second

    def hessian(self, theta: Floats, share: float, coupled: bool) -> Floats:
        if not self._has_leverage:
            self._measure_leverage(theta)
        self._recall(theta)
        size = padded_length(theta.size if coupled else len(theta))
        blocks = np.empty((1 if coupled else theta.shape[1], size, size), theta.dtype)
        self._native.sampled_hessian(math.ceil(share * len(self)), coupled, self._factor, blocks)
        return blocks

    def _measure_leverage(self, theta: Floats) -> None:
        if not self._sparse:
            self._with_moments(theta)
            return
        ones, norms = np.ones((len(theta), 1), theta.dtype), np.empty(self._X.shape[0], theta.dtype)
        linear.sparse_product(self._X, self._scale, ones, 1, norms, False, True)
        self._leverage[: len(self)] = 2 + (norms if self._selected is None else norms[self._selected])
        self._has_leverage = True


def _safe_scale(size: Doubles) -> Doubles:
    """Return factors under which the squares of values of this size neither overflow nor vanish."""
    return 1 / np.where(((size > _HUGE) & (size < np.inf)) | ((size < _TINY) & (size > 1e-300)), size, 1)


def _moments(weight: float, means: Floats, center: Floats | float, scale: Floats | float) -> Moments:
    """From the means of `z` and `z**2` in two columns. A variance within their rounding is 0."""
    if not np.isfinite(means).all():
        raise FloatingPointError
    first, second = means.T.astype(np.float64)
    variance = second - first * first
    variance[variance <= 256 * np.finfo(means.dtype).eps * second] = 0
    return Moments(weight, center + first / scale, np.sqrt(variance) / scale)
