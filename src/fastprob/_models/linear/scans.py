"""What a shard reads from its matrix to describe the columns."""

from functools import reduce
from typing import Any

import numpy as np

from fastprob._utils.sampling import even_fractions
from fastprob._validation.checks import Doubles, Floats, Indices

_BLOCK_ENTRIES = 1 << 18


def sample_of(rows: Indices, count: int, first_row: int = 0, n_rows: int | None = None) -> Indices:
    """Of `count` evenly spread rows out of `n_rows`, return those in `rows`, which start at `first_row`."""
    n_rows = len(rows) if n_rows is None else n_rows
    if n_rows <= count:
        return rows
    start, end = first_row * count // n_rows, min((first_row + len(rows)) * count // n_rows + 1, count)
    drawn = (np.arange(start, end) + even_fractions(end - start, start)) * (n_rows / count)
    own = drawn.astype(np.int64) - first_row
    return rows[own[(own >= 0) & (own < len(rows))]]


def dense_part(X: Any, rows: Indices, columns: Indices) -> Floats:
    if not isinstance(X, np.ndarray):
        return X[rows][:, columns].toarray()
    return X[rows] if len(columns) == X.shape[1] else X[rows[:, None], columns]


def distinct_values(X: Any, rows: Indices, columns: Indices) -> Floats:
    """Return each column's distinct values in some `rows`. A column with fewer than another repeats them."""
    parts = np.array_split(columns, min(len(columns), len(rows) * len(columns) // _BLOCK_ENTRIES + 1))
    values = [np.unique(column) for part in parts for column in dense_part(X, rows, part).T]
    longest = max(map(len, values))
    return np.column_stack([column.take(np.arange(longest), mode="clip") for column in values])


def log_sizes(X: Any, limits: Doubles | None) -> tuple[Doubles, Doubles, float, float]:
    """See `Rows.log_sizes`."""
    sizes, columns, d = np.abs(X.data), X.indices.astype(np.intp), X.shape[1]
    if not sizes.all():
        sizes, columns = sizes[sizes > 0], columns[sizes > 0]
    logs = np.log(sizes, out=sizes)
    if limits is not None:
        low = logs <= limits[columns]
        logs, columns = logs[low], columns[low]
    counts, sums = (np.bincount(columns, terms, d).astype(np.float64) for terms in (None, logs))
    return counts, sums, logs.max(initial=-np.inf), -logs.min(initial=np.inf)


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
