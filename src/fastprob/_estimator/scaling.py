"""The standardisation inside a network or a learned metric."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastprob._native.data import column_moments
from fastprob._utils.sampling import even_fractions
from fastprob._validation.checks import Doubles, Floats

# A column that is nearly always the same has a tiny deviation, which would blow up its rare other values.
_LARGEST_VALUE = 5
_LARGEST_OFFSET = 1.5
# In median absolute deviations of the distinct values, which for a normal column are 0.67 of its standard
# deviation. A column that reaches past _WILD is scaled by the values inside _FENCE alone.
_WILD, _FENCE = 30, 8
_SAMPLED_ROWS = 256
# A column whose range is at most this many units in the last place is constant but for rounding. float64
# has digits to spare, and float32 has not.
_ROUNDING_ULPS = {4: 4, 8: 256}


class Scaling(NamedTuple):
    """Inputs become ``(X - centers) * factors``, and grow only very slowly beyond the knee."""

    centers: Doubles
    factors: Doubles
    knee: float


def standardization(X: Any) -> Scaling:
    """Return the scaling. A column that never varies gets 0 for its center and its factor."""
    with np.errstate(all="ignore"):
        centers, scales, wild = _dense_scaling(X) if isinstance(X, np.ndarray) else _sparse_scaling(X)
        factors = np.maximum(1 / scales, np.finfo(float).tiny)
    varies = np.isfinite(factors)
    knee = _LARGEST_VALUE if wild else math.inf
    return Scaling(np.where(varies, centers, 0), np.where(varies, factors, 0), knee)


def with_centred_columns(X: Any, centers: Doubles) -> Any:
    """Return CSR rows that store their zeros in the centred columns, where a zero is not an input of 0."""
    columns, entries = np.flatnonzero(centers), X.tocoo()
    rows = np.r_[entries.row, np.arange(X.shape[0]).repeat(len(columns))]
    values = np.pad(entries.data, (0, len(rows) - entries.nnz))
    return sparse.csr_array((values, (rows, np.r_[entries.col, np.tile(columns, X.shape[0])])), X.shape)


def _dense_scaling(X: np.ndarray) -> tuple[Doubles, Doubles, bool]:
    centers, scales, least, greatest = _plain_scaling(X)
    sample = X[(even_fractions(_SAMPLED_ROWS) * len(X)).astype(np.int64)] if len(X) > _SAMPLED_ROWS else X
    middle, spread = _robust_spread(sample)
    # With half the limit, since a sample only estimates the spread.
    suspect = (scales > 0) & (np.maximum(greatest - middle, middle - least) > _WILD / 2 * spread)
    wild = False
    for column in np.flatnonzero(suspect):
        if (bulk := _without_outliers(np.ascontiguousarray(X[:, column]))) is not None:
            (centers[column],), (scales[column],), _, _ = _plain_scaling(bulk[:, None])
            wild = True
    return centers, scales, wild


def _plain_scaling(X: np.ndarray) -> tuple[Doubles, Doubles, Doubles, Doubles]:
    """Return each column's center, scale, least and greatest value."""
    moments = column_moments(X, X[0].astype(np.float64), np.ones(X.shape[1]))
    (shift, square), (least, greatest) = moments[:2] / len(X), moments[2:]
    # Where the sums overflow or underflow, the range still gives the scale.
    centers = np.where(np.isfinite(shift), X[0] + shift, least / 2 + greatest / 2)
    deviations = np.fmin(np.sqrt(square - shift**2), greatest / 2 - least / 2)
    extent = np.maximum(
        greatest / _LARGEST_VALUE - centers / _LARGEST_VALUE,
        centers / _LARGEST_VALUE - least / _LARGEST_VALUE,
    )
    scales = np.where(_is_constant(least, greatest, X.dtype), 0, np.maximum(deviations, extent))
    # Blank pixels, zero counts and one-hot columns crowd at their least value. As zeros, products skip them.
    return np.where(centers - least <= _LARGEST_OFFSET * scales, least, centers), scales, least, greatest


def _is_constant(least: Doubles, greatest: Doubles, dtype: np.dtype) -> np.ndarray:
    rounding = _ROUNDING_ULPS[dtype.itemsize] * float(np.finfo(dtype).eps)
    return greatest - least <= rounding * np.maximum(greatest, -least)


def _sparse_scaling(X: Any) -> tuple[Doubles, Doubles, bool]:
    n_rows, n_columns = X.shape
    nonzero = X.data != 0
    columns, magnitudes = X.indices[nonzero], np.abs(X.data[nonzero], dtype=np.float64)
    centers, scales, counts = np.zeros(n_columns), np.zeros(n_columns), np.bincount(columns, None, n_columns)
    np.maximum.at(scales, columns, magnitudes)
    typical = np.exp(np.bincount(columns, np.log(magnitudes), n_columns) / counts)
    special = np.flatnonzero((counts == n_rows) | (scales > _WILD / 2 * typical))
    by_column, wild = X[:, special].tocsc(), False
    for column, values in zip(special, np.split(by_column.data, by_column.indptr[1:-1]), strict=False):
        if counts[column] == n_rows:  # It is a dense column, and may lie far from 0.
            (centers[column],), (scales[column],), is_wild = _dense_scaling(values[:, None])
            wild |= is_wild
        elif (bulk := _without_outliers(np.append(values, values.dtype.type(0)))) is not None and 0 in bulk:
            scales[column], wild = np.abs(bulk).max() / _LARGEST_VALUE, True
    return centers, scales, wild


def _without_outliers(values: Floats) -> Floats | None:
    """Return the bulk of a wild column's values, and None for any other column."""
    (middle,), (spread,) = _robust_spread(values[:, None])
    distances = np.abs(values - middle)
    if not distances.max() > _WILD * spread or _is_constant(middle - spread, middle + spread, values.dtype):
        return None
    return values[distances <= _FENCE * spread]


def _robust_spread(X: np.ndarray) -> tuple[Doubles, Doubles]:
    """Return the median and the median absolute deviation of each column's distinct values.

    A value counts once however often it occurs, so neither many zeros nor many sentinels move them.
    """
    values = np.sort(X.T.astype(np.float64, order="C"), axis=1)
    values[:, 1:][values[:, 1:] == values[:, :-1]] = np.inf
    counts, columns = np.isfinite(values).sum(axis=1), np.arange(len(values))
    middle = np.sort(values, axis=1)[columns, (counts - 1) // 2]
    return middle, np.sort(np.abs(values - middle[:, None]), axis=1)[columns, counts // 2]
