"""Soft-kNN's leave-one-out cross-entropy as a function of a linear map, on samples of rows."""

from typing import NamedTuple

import numpy as np

from fastprob._native.blas import gemm
from fastprob._native.metric import metric_loss
from fastprob._validation.checks import Floats, Indices

# Added to each share, so that a row among another class's rows, which may be mislabelled, stops pulling.
FLOOR = 3e-3
# In one call of the kernel, whose work space has a value for each query and key.
_MOST_QUERIES = 256


class Rows(NamedTuple):
    """Standardised rows, as queries or as keys. The floats are of one type."""

    X: Floats
    labels: np.ndarray  # int32, as are the groups.
    groups: np.ndarray  # Copies of a row share a number.
    weights: Floats
    own_shares: Floats  # The part of its own group's vote that a query hears: 0, unless it is a count.

    def take(self, rows: Indices, weights: np.ndarray) -> "Rows":
        X, labels, groups, own_shares = (
            values.take(rows, axis=0) for values in (self.X, self.labels, self.groups, self.own_shares)
        )
        return Rows(X, labels, groups, weights.astype(X.dtype, copy=False), own_shares)


def average_loss(W: Floats, queries: Rows, keys: Rows) -> float:
    """Return the queries' weighted mean loss when rows are mapped to ``X @ W``."""
    mapped_keys, shares = gemm(keys.X, W), []
    for start in range(0, len(queries.X), _MOST_QUERIES):
        some = Rows._make(values[start : start + _MOST_QUERIES] for values in queries)
        shares.append(metric_loss(gemm(some.X, W), some, mapped_keys, keys, FLOOR, False)[0])
    return -float(np.average(np.log(np.concatenate(shares) + FLOOR), weights=queries.weights))


def gradient(W: Floats, queries: Rows, keys: Rows) -> Floats:
    """Return the derivative by W of `average_loss` times the queries' total weight."""
    _, d_queries, d_keys = metric_loss(gemm(queries.X, W), queries, gemm(keys.X, W), keys, FLOOR, True)
    return gemm(queries.X.T, d_queries) + gemm(keys.X.T, d_keys)
