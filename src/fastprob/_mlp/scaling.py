"""The standardisation inside a network."""

from typing import Any

import numpy as np

from fastprob._checks import Doubles
from fastprob._native import mlp as native

# A column that is nearly always the same has a tiny deviation, which would blow up its rare other values.
_LARGEST_VALUE = 5
_LARGEST_OFFSET = 1.5
_PART_ROWS, _MOST_PARTS = 1024, 32


def standardization(X: Any) -> tuple[Doubles, Doubles]:
    """Return each column's center and factor. A column that never varies gets 0 for both."""
    with np.errstate(all="ignore"):
        centers, scales = _dense_scaling(X) if isinstance(X, np.ndarray) else _sparse_scaling(X)
        factors = np.maximum(1 / scales, np.finfo(float).tiny)  # The network flushes subnormals.
    varies = np.isfinite(factors)
    return np.where(varies, centers, 0), np.where(varies, factors, 0)


def _dense_scaling(X: np.ndarray) -> tuple[Doubles, Doubles]:
    parts = native.summarize_columns(X, min(_MOST_PARTS, 1 + len(X) // _PART_ROWS))
    shift, square = parts[:, :2].sum(axis=0) / len(X)
    least, greatest = parts[:, 2].min(axis=0), parts[:, 3].max(axis=0)
    # Where the sums overflow or underflow, the range still gives the scale.
    centers = np.where(np.isfinite(shift), X[0] + shift, least / 2 + greatest / 2)
    deviations = np.fmin(np.sqrt(square - shift**2), greatest / 2 - least / 2)
    reach = np.maximum(
        greatest / _LARGEST_VALUE - centers / _LARGEST_VALUE,
        centers / _LARGEST_VALUE - least / _LARGEST_VALUE,
    )
    scales = np.maximum(deviations, reach)
    # Blank pixels, zero counts and one-hot columns crowd at their least value. As zeros, products skip them.
    return np.where(centers - least <= _LARGEST_OFFSET * scales, least, centers), scales


def _sparse_scaling(X: Any) -> tuple[Doubles, Doubles]:
    reach = np.zeros(X.shape[1], X.dtype)
    np.maximum.at(reach, X.indices, np.abs(X.data))
    return np.zeros(X.shape[1]), reach.astype(np.float64)
