"""The largest scores of each row."""

import numpy as np
from numpy.typing import ArrayLike

from fastprob._native import kernels
from fastprob._validation.checks import Floats, Indices, check_integer
from fastprob._validation.halves import as_any_floats, computed_type


def top_k(scores: ArrayLike, k: int) -> tuple[Floats, Indices]:
    """Find the k largest scores on the last axis, largest first.

    Ties go to the lower index, and NaN comes last.

    Parameters
    ----------
    scores : array_like of shape (..., n)
    k : int
        From 1 to n.

    Returns
    -------
    values : ndarray of shape (..., k)
        float32 for half-precision scores.
    indices : ndarray of shape (..., k), int64
    """
    scores = as_any_floats(scores, "scores")
    if not scores.ndim:
        raise ValueError("scores must have at least one axis, but is a single number.")
    shape = (*scores.shape[:-1], check_integer(k, "k", low=1, high=scores.shape[-1]))
    values, indices = np.empty(shape, computed_type(scores)), np.empty(shape, np.int64)
    kernels.top_k(np.ascontiguousarray(scores), values, indices)
    return values, indices
