import itertools

import numpy as np
import pytest
from neighbor_cases import assert_same, hostile, plain_scan, plans_for, scan_within

import fastprob as fp
from fastprob._index import planner
from fastprob._index.structs import INDEX_METRICS


@pytest.mark.parametrize("metric", INDEX_METRICS)
@pytest.mark.parametrize(("kind", "d"), [("low rank", 40), ("ties", 4), ("duplicates", 9), ("sparse", 12)])
def test_every_strategy_finds_the_rows_up_to_the_edge(tier, metric, kind, d):
    X, Q = hostile(kind, 0, 900, 20, d, "f4")
    distances, allowed = plain_scan(X, Q[:1], 900, metric)[0][0], np.arange(900) % 3 > 0
    for radius, mask in (distances[3], None), (distances[400], allowed):
        wanted = scan_within(X, np.arange(900) if mask is None else np.flatnonzero(mask), Q, radius, metric)
        for plan in *plans_for(d), {"group_repeats": True}:
            with planner.force(**plan):
                assert_same(fp.NeighborIndex(X, metric=metric).radius_search(Q, radius, allowed=mask), wanted)


def test_the_edge_is_the_distance_that_search_returns():
    X, Q = hostile("gaussian", 0, 200, 1, 3, "f8")
    index = fp.NeighborIndex(X)
    for rank, radius in enumerate(index.search(Q, 200)[0][0]):
        assert index.radius_search(Q, radius)[2][1] == rank + 1
        assert index.radius_search(Q, np.nextafter(radius, 0))[2][1] == rank


def test_stored_rows_leave_out_themselves_but_not_their_copies():
    X = hostile("ties", 0, 1200, 1, 40, "f8")[0]
    X[1::2] = X[::2]
    index = fp.NeighborIndex(X[:1000])
    index.add(X[1000:])
    index.remove(np.arange(0, 1200, 7))
    _, numbers, starts = index.radius_search(None, -0.0)
    found = [numbers[start:end].tolist() for start, end in itertools.pairwise(starts)]
    assert found == [[own ^ 1] * bool((own ^ 1) % 7) for own in index.numbers]


def test_all_rows_and_none():
    index = fp.NeighborIndex(np.eye(50))
    assert index.radius_search(np.eye(50)[:2], np.inf)[2].tolist() == [0, 50, 100]
    assert index.radius_search(np.eye(50)[:2], 9, allowed=np.zeros(50, bool))[2].tolist() == [0, 0, 0]
    assert index.radius_search(np.empty((0, 50)), 9)[2].tolist() == [0]
    index.remove(index.numbers)
    assert [part.tolist() for part in index.radius_search(None, 9)] == [[], [], [0]]


@pytest.mark.parametrize("radius", [-1, np.nan, "1", None])
def test_a_wrong_radius_is_refused(radius):
    with pytest.raises((TypeError, ValueError), match="radius"):
        fp.NeighborIndex(np.eye(2)).radius_search(np.eye(2), radius)
