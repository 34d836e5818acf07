"""What a mean and a deviation miss in a column: its spread without outliers, its rounding, and its mode."""

from dataclasses import dataclass

import numpy as np

from fastprob._models.linear.rows import DataStatistics, Rows
from fastprob._validation.checks import Doubles, Floats, Indices

OUTLIER_RATIO = 4  # A column whose deviation is this many times its bulk's owes it to outliers.
_FIRST_ROWS, _GROWTH, _ENOUGH_VALUES = 128, 16, 16  # A sample grows while it shows too little of a column.
_NORMAL_SPREAD = 2.4  # The median gap times the number of gaps, in a standard normal sample.
_ROUNDING_STEPS = 4  # A sum of a few rounded terms is off by about this many epsilons.
# Among so many columns, a glance settles those that have no ties and a deviation within that ratio.
_WIDE, _GLANCE_ROWS, _PLAIN_RATIO = 256, 24, 2
_BLOCK_ENTRIES = 1 << 15  # The temporary arrays of a block stay in the L2 cache.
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

    def exceeded(self, deviation: Doubles, factor: float) -> Indices:
        """Return the columns whose `deviation` is over `factor` times their spread."""
        return np.flatnonzero((deviation / factor > self.spread) & (self.spread > 0))


def measure_bulk(rows: Rows, stats: DataStatistics, deviation: Doubles) -> Bulk:
    """Describe the columns, on as few rows as explain their `deviation`. Those with none get a glance."""
    table, columns = np.zeros((6, stats.n_columns)), np.arange(stats.n_columns)
    if stats.sparse:
        columns = _describe_sparse(rows, stats, table)
    elif stats.n_columns >= _WIDE and stats.n_rows > _GLANCE_ROWS:
        table = _describe(rows.sample(stats.n_rows, _GLANCE_ROWS, columns, False))
        columns = columns[(table[0] < _GLANCE_ROWS - 1) | (deviation / _PLAIN_RATIO > table[2])]
    count = _FIRST_ROWS
    while len(columns):
        first = count == _FIRST_ROWS
        n_fields = 6 if first else 4  # The later samples leave out the ties.
        table[:n_fields, columns] = _describe(rows.sample(stats.n_rows, count, columns, not first))[:n_fields]
        n_gaps, _, spread = table[:3, columns]
        unclear = (n_gaps < _ENOUGH_VALUES) & (deviation[columns] / OUTLIER_RATIO > spread)
        columns, count = columns[unclear & (count < stats.n_rows)], count * _GROWTH
    return Bulk(*table)


def _describe(samples: list[Floats]) -> Doubles:
    """Return the fields of `Bulk`, one in each row."""
    sample = np.concatenate(samples) if len(samples) > 1 else samples[0]
    width = max(1, _BLOCK_ENTRIES // len(sample))
    return np.hstack([_describe_block(sample[:, j : j + width]) for j in range(0, sample.shape[1], width)])


def _describe_block(sample: Floats) -> Doubles:
    values = np.array(sample.T, np.float64, order="C")
    values.sort(axis=1)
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


def _describe_sparse(rows: Rows, stats: DataStatistics, table: Doubles) -> Indices:
    """Fill in the columns that are mostly 0, from the geometric mean of their entries. Return the others."""
    counts, sums, highest, minus_lowest = rows.log_sizes(None)
    means = sums / counts.clip(1)
    if highest.value + minus_lowest.value > np.log(_GROWTH**2):
        # Sentinels pull even that mean up, so take it again over the entries that are not far above it.
        for _ in range(3):
            n_low, sums, _, _ = rows.log_sizes(means + np.log(_GROWTH))
            means = sums / n_low.clip(1)
    table[0], table[2] = counts.clip(max=_FIRST_ROWS), np.exp(means) / _NORMAL_SPREAD * (counts > 0)
    table[4] = min(stats.n_rows, _FIRST_ROWS)
    return np.flatnonzero(2 * counts > stats.n_rows)
