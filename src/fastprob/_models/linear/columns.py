"""What a mean and a deviation miss in a column: its spread without outliers, its rounding, and its mode."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fastprob._utils.sampling import even_fractions
from fastprob._validation.checks import Doubles, Floats, Indices

OUTLIER_RATIO = 4  # A column whose deviation is this many times its bulk's owes it to outliers.
_FIRST_ROWS, _GROWTH, _ENOUGH_VALUES = 128, 16, 16  # A sample grows while it shows too little of a column.
_NORMAL_SPREAD = 2.4  # The median gap times the number of gaps, in a standard normal sample.
_ROUNDING_STEPS = 4  # A sum of a few rounded terms is off by about this many epsilons.
_BLOCK_ENTRIES = 1 << 18
_EPS32, _EPS64 = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Bulk:
    """Where each column's distinct values lie. No share of rows that hold one sentinel changes that."""

    n_gaps: Doubles  # Between the distinct values that were seen. 0: the spread is unknown.
    center: Doubles
    spread: Doubles  # The deviation of a normal column with such gaps.
    rounding: Doubles  # As a share of a value.
    n_ties: Doubles  # How often the median was seen,
    median: Doubles  # which is the mode if most rows have one value.

    def __add__(self, other: "Bulk") -> "Bulk":
        ours = self.n_gaps >= other.n_gaps
        return Bulk(
            np.maximum(self.n_gaps, other.n_gaps),
            np.where(ours, self.center, other.center),
            np.where(ours, self.spread, other.spread),
            np.maximum(self.rounding, other.rounding),
            np.maximum(self.n_ties, other.n_ties),
            np.where(self.n_ties >= other.n_ties, self.median, other.median),
        )

    def exceeded(self, deviation: Doubles, factor: float) -> Indices:
        """Return the columns whose `deviation` is over `factor` times their spread."""
        return np.flatnonzero((deviation / factor > self.spread) & (self.spread > 0))


def sample_of(rows: Indices, count: int) -> Indices:
    """Return `count` of the rows, evenly spread, or all of them."""
    if len(rows) <= count:
        return rows
    return rows[((np.arange(count) + even_fractions(count)) * (len(rows) / count)).astype(np.int64)]


def measure_bulk(X: Any, rows: Indices, deviation: Doubles) -> Bulk:
    """Describe the columns of some `rows` of X. Those with a `deviation` of 0 get only a glance."""
    table, columns = np.zeros((6, X.shape[1])), np.arange(X.shape[1])
    if not len(rows):
        return Bulk(*table)
    if not isinstance(X, np.ndarray):
        columns = _describe_sparse(X if len(rows) == X.shape[0] else X[rows], table)
    count = _FIRST_ROWS
    while len(columns):
        sample = sample_of(rows, count)
        width = max(1, _BLOCK_ENTRIES // len(sample))
        for start in range(0, len(columns), width):
            part = columns[start : start + width]
            described = _describe(_dense(X, sample, part))
            if count == _FIRST_ROWS:
                table[:, part] = described
            else:
                table[:4, part] = described[:4]
        n_gaps, _, spread = table[:3, columns]
        unclear = (n_gaps < _ENOUGH_VALUES) & (deviation[columns] / OUTLIER_RATIO > spread)
        columns, count = columns[unclear & (len(sample) < len(rows))], count * _GROWTH
    return Bulk(*table)


def weight_at(X: Any, rows: Indices, weights: Doubles, values: Doubles) -> Doubles:
    """Return the weight of the `rows` in which each column has its entry of `values`."""
    totals, columns = np.zeros(X.shape[1]), np.flatnonzero(~np.isnan(values))
    if not isinstance(X, np.ndarray):
        stored = X if len(rows) == X.shape[0] else X[rows]
        entry_weights = np.repeat(weights, np.diff(stored.indptr))
        at_zero = weights.sum() - np.bincount(stored.indices, entry_weights * (stored.data != 0), len(totals))
        entry_weights *= stored.data == values[stored.indices]
        return np.where(values == 0, at_zero, np.bincount(stored.indices, entry_weights, len(totals)))
    height, wanted = max(1, _BLOCK_ENTRIES // len(totals)), values.astype(X.dtype)
    for start in range(0, len(rows) if len(columns) else 0, height):
        part = slice(start, start + height)
        totals += np.einsum("i,ij->j", weights[part], X[rows[part]] == wanted)
    return totals


def largest_sizes(X: Floats, rows: Indices) -> Doubles:
    parts = np.array_split(rows, min(len(rows), len(rows) * X.shape[1] // _BLOCK_ENTRIES + 1))
    return reduce(np.maximum, (np.abs(X[part]).max(axis=0) for part in parts)).astype(np.float64)


def _dense(X: Any, rows: Indices, columns: Indices) -> Floats:
    if not isinstance(X, np.ndarray):
        return X[rows][:, columns].toarray()
    return X[rows] if len(columns) == X.shape[1] else X[rows[:, None], columns]


def _describe(sample: Floats) -> Doubles:
    """Return the fields of `Bulk`, one in each row."""
    values = np.sort(np.ascontiguousarray(sample.T), axis=1).astype(np.float64, copy=False)
    each, median = np.arange(len(values)), values[:, values.shape[1] // 2]
    with np.errstate(over="ignore", invalid="ignore"):
        # Whole numbers are exact. Others may have passed through float32, whatever their type is.
        float32 = (values.astype(np.float32) == values).all(axis=1) & (values != np.floor(values)).any(axis=1)
        rounding = _ROUNDING_STEPS * np.where(float32, _EPS32, _EPS64)
        gaps = np.diff(values, axis=1, append=values[:, -1:])
        real = gaps > rounding[:, None] * np.abs(values)
        n_gaps = real.sum(axis=1)
        gaps[~real] = np.inf
        middle_gap = np.sort(gaps, axis=1)[each, np.maximum(n_gaps - 1, 0) // 2]
        spread = np.where(n_gaps > 0, middle_gap, 0) * (n_gaps / _NORMAL_SPREAD)
    center = values[each, (real.cumsum(axis=1) > (n_gaps // 2)[:, None]).argmax(axis=1)]
    return np.array([n_gaps, center, spread, rounding, (values == median[:, None]).sum(axis=1), median])


def _describe_sparse(X: Any, table: Doubles) -> Indices:
    """Fill in the columns that are mostly 0, from the geometric mean of their entries. Return the others."""
    sizes, d = np.abs(X.data), X.shape[1]
    columns = X.indices
    if not sizes.all():
        sizes, columns = sizes[sizes > 0], columns[sizes > 0]
    counts, logs = np.bincount(columns, minlength=d), np.log(sizes)
    means = np.bincount(columns, logs, d) / counts.clip(1)
    if len(logs) and np.ptp(logs) > np.log(_GROWTH**2):
        # Sentinels pull even that mean up, so take it again over the entries that are not far above it.
        for _ in range(3):
            low = logs <= means[columns] + np.log(_GROWTH)
            means = np.bincount(columns, logs * low, d) / np.bincount(columns, low, d).clip(1)
    table[0], table[2] = counts.clip(max=_FIRST_ROWS), np.exp(means) / _NORMAL_SPREAD * (counts > 0)
    table[4] = min(X.shape[0], _FIRST_ROWS)
    return np.flatnonzero(2 * counts > X.shape[0])
