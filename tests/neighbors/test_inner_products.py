"""What is particular to inner products. The tests of every strategy cover them too."""

import numpy as np
import pytest
from neighbor_cases import assert_same, hostile, plain_scan, plans_for

import fastprob as fp
from fastprob._index import planner


@pytest.mark.parametrize(
    ("dtype", "row_scale", "query_scale"),
    [
        ("f4", 1, 1e-6),
        ("f4", 1e-12, 1e12),
        ("f8", 1e-170, 1e-150),
        ("f8", 1e200, 1e-200),
        ("f8", 1e150, 1e150),
    ],
)
def test_norms_of_any_size(dtype, row_scale, query_scale):
    X, Q = hostile("low rank", 0, 2500, 40, 30, "f8")
    X, Q = (
        (X * np.geomspace(0.1, 10, 2500)[:, None] * row_scale).astype(dtype),
        (Q * query_scale).astype(dtype),
    )
    Q[0, 1:], Q[2] = 1e-42, 0
    wanted = plain_scan(X, Q, 21, "inner_product")
    for plan in plans_for(30):
        with planner.force(**plan):
            assert_same(fp.NeighborIndex(X, metric="inner_product").search(Q, 21), wanted)


def test_products_that_overflow_tie_at_infinity_with_a_warning():
    index = fp.NeighborIndex([[1e300, -1e300], [1, 1], [1e300, 0]], metric="inner_product")
    with pytest.warns(RuntimeWarning, match="overflow"):
        distances, numbers = index.search([[1e10, 1e10]], 3)
    assert (distances.tolist(), numbers.tolist()) == ([[-np.inf, -2e10, np.inf]], [[2, 1, 0]])


def test_what_needs_a_distance_refuses_it():
    with pytest.raises(ValueError, match="needs a distance"):
        fp.NeighborIndex(np.eye(3), metric="inner_product").soft_search(np.eye(3), 1, bandwidth=1)
    with pytest.raises(ValueError, match="metric"):
        fp.KNNClassifier(1, metric="inner_product").fit(np.eye(3), [0, 1, 1])
