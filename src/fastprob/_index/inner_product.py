"""Search by inner product through euclidean bounds.

Since |q - x|**2 = |q|**2 + |x|**2 - 2 q.x, a row of a leaf whose norms are at most M has -q.x <= r only if it
lies within sqrt(|q|**2 + M**2 + 2 r) of q. That is tight where a leaf's norms are alike (as in the buckets of
LEMP: Teflioudi, Gemulla and Mykytiuk, 2015), and where |q| is near M.
"""

import numpy as np

from fastprob._index.structs import Leaves, Rows

_BUCKETS_PER_DOUBLING = 64  # Of the norm. The squares in a bucket then differ by 2%.
_TYPICAL_WINNER = 0.9  # The quantile of the leaves' norms that queries are scaled to.
_SAFE_SQUARES = 2.0**-100, 2.0**100  # Between these, scaling a query brings no product near float64's limits.


def squared_norms(rows: Rows) -> np.ndarray:
    assert rows.lengths is not None
    with np.errstate(over="ignore", under="ignore"):
        return np.square(rows.lengths[:, 2] / rows.lengths[:, 0])


def norm_buckets(rows: Rows) -> np.ndarray:
    """Return labels that rise with the norm."""
    with np.errstate(divide="ignore"):
        steps = np.rint(np.log2(squared_norms(rows)) * (_BUCKETS_PER_DOUBLING / 2))
    return np.unique(steps, return_inverse=True)[1]


def with_largest_squares(leaves: Leaves, rows: Rows) -> Leaves:
    squares = np.maximum.reduceat(squared_norms(rows)[leaves.order], leaves.starts[:-1])
    return leaves._replace(largest_squares=squares)


def scaled_to(leaves: Leaves, queries: Rows) -> tuple[Rows, np.ndarray]:
    """Return the queries times powers of two that bring their norms near the rows', and those factors."""
    assert leaves.largest_squares is not None
    target = leaves.largest_squares[int(_TYPICAL_WINNER * len(leaves.largest_squares))]
    squares, (low, high) = squared_norms(queries), _SAFE_SQUARES
    with np.errstate(all="ignore"):
        is_safe = (squares > low) & (squares < high) & (low < target < high)
        factors = np.where(is_safe, np.exp2(np.rint(np.log2(target / squares) / 2)), 1)
        if (factors == 1).all():
            return queries, factors
        column = factors.astype(queries.values.dtype)[:, None]
        is_exact = (queries.values * column / column == queries.values).all(axis=1)
    factors[~is_exact] = column[~is_exact] = 1
    return Rows.of(queries.values * column, queries.metric), factors
