"""Searches among some of the rows: those that a mask allows, and those that are not removed."""

import copy
import pickle

import numpy as np
import pytest
from neighbor_cases import all_rdists, assert_same, hostile, plain_scan, plans_for, scan_among
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import fastprob as fp
from fastprob._index import planner, segments_of, without_rows
from fastprob._index.structs import INDEX_METRICS


@pytest.mark.parametrize("metric", INDEX_METRICS)
@pytest.mark.parametrize(("kind", "d", "k"), [("low rank", 45, 3), ("ties", 5, 25), ("duplicates", 9, 4)])
def test_a_filter_is_exact_on_every_strategy(tier, metric, kind, d, k):
    X, Q = hostile(kind, 0, 2100, 33, d, "f4")
    draws = np.random.default_rng(0).random(len(X))
    for allowed in draws < 0.03, draws < 0.7, np.arange(len(X)) >= len(X) - k:
        wanted = scan_among(X, np.flatnonzero(allowed), Q, k, metric)
        for plan in *plans_for(d), {}, {"group_repeats": True}:
            with planner.force(**plan):
                index = fp.NeighborIndex(X, metric=metric)
                assert_same(index.search(Q, k, allowed=allowed), wanted)
                assert_same(index.search(Q[:1], k, allowed=allowed), [part[:1] for part in wanted])


def test_a_filter_is_shared_out_among_threads(threads):
    X, Q = hostile("gaussian", 0, 20_000, 2, 30, "f4")
    allowed = np.arange(len(X)) % 11 == 0
    found = fp.NeighborIndex(X).search(Q.astype("f8"), 5, allowed=allowed)
    assert_same(found, scan_among(X, np.flatnonzero(allowed), Q, 5))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["low rank", "outliers"])
def test_a_tight_filter_reads_quantized_vectors(tier, threads, metric, kind, monkeypatch):
    X, Q = hostile(kind, 0, 9000, 20, 70, "f4")
    index = fp.NeighborIndex(X, metric=metric)
    index.prepare()
    monkeypatch.setattr(planner, "repays_gathering", lambda *sizes: True)
    monkeypatch.delattr("fastprob._index.nearest.brute_force")
    for allowed in np.arange(len(X)) % 9 == 0, np.arange(len(X)) >= len(X) - 128, np.arange(len(X)) < 40:
        for m, k in (1, 40), (3, 1), (20, 5):
            wanted = scan_among(X, np.flatnonzero(allowed), Q[:m], k, metric)
            assert_same(index.search(Q[:m], k, allowed=allowed), wanted)


def test_stored_rows_as_queries_are_the_live_ones_and_find_the_allowed_ones():
    X = hostile("ties", 0, 300, 1, 4, "f8")[0]
    index, allowed = fp.NeighborIndex(X), np.arange(300) % 2 == 0
    index.remove(np.arange(0, 300, 5))
    live = np.setdiff1d(np.arange(300), np.arange(0, 300, 5))
    assert_array_equal(index.numbers, live)
    assert_same(index.search(None, 3), scan_among(X, live, None, 3))
    for own, found in zip(live, index.search(None, 3, allowed=allowed)[1], strict=True):
        assert_array_equal(found, scan_among(X, live[allowed[live] & (live != own)], X[[own]], 3)[1][0])


@pytest.mark.parametrize("kind", ["low rank", "duplicates"])
@pytest.mark.parametrize("step", [2, 7])
def test_soft_weights_are_over_the_live_rows(tier, kind, step):
    X, Q = hostile(kind, 0, 1300, 20, 40, "f8")
    index = fp.NeighborIndex(X[:1000])
    index.add(X[1000:])
    index.remove(np.arange(0, 1300, step))
    live = index.numbers
    for queries in Q, None:
        rdists = all_rdists(X[live], X[live] if queries is None else queries, "euclidean")
        if queries is None:
            np.fill_diagonal(rdists, np.inf)
        weights, numbers = index.soft_search(queries, 3, bandwidth=4.0)
        assert_array_equal(numbers, scan_among(X, live, queries, 3)[1])
        assert_allclose(weights, -np.sort(-softmax(-rdists / 16, axis=1))[:, :3], rtol=1e-7)


def test_numbers_are_never_used_again():
    index = fp.NeighborIndex([[0.0], [1.0], [2.0]])
    index.remove({0, 1, 2})
    for each in index, pickle.loads(pickle.dumps(index)):
        assert (len(each), each.n_features, each.next_number) == (0, 1, 3)
        with pytest.raises(ValueError, match="only 0 rows"):
            each.search([[0.0]], 1)
        assert_array_equal(copy.copy(each).add([[5.0], [6.0]]), [3, 4], strict=False)
    assert index.add(np.empty((0, 1))).shape == (0,)


def test_removed_rows_leave_a_pickle_at_once_and_memory_in_time():
    X = hostile("gaussian", 0, 1000, 1, 8, "f8")[0]
    index = fp.NeighborIndex(X)
    index.remove(7)
    assert X[7].tobytes() not in pickle.dumps(index)
    assert X[8].tobytes() in pickle.dumps(index)
    for number in range(8, 900):
        index.remove([number, number])
        assert sum(len(part.values) for part in segments_of(index).parts) <= 4 / 3 * len(index)


@pytest.mark.parametrize(
    ("numbers", "error", "message"),
    [
        ([1, 2], ValueError, "2, a row that has been removed"),
        ([1, 9], ValueError, "9, a row that was never added"),
        ([-1], ValueError, "never added"),
        ([2**63], ValueError, "never added"),
        ([1.0], TypeError, "integers"),
        ([True] * 9, TypeError, "flatnonzero"),
    ],
)
def test_a_wrong_number_removes_nothing(numbers, error, message):
    index = fp.NeighborIndex(np.eye(9))
    index.remove([2])
    index.remove([])
    with pytest.raises(error, match=message):
        index.remove(numbers)
    assert len(index) == 8


def test_a_wrong_mask_is_refused():
    index = fp.NeighborIndex(np.eye(4))
    index.remove(0)
    with pytest.raises(TypeError, match="Boolean"):
        index.search(np.eye(4), 1, allowed=[0, 1, 2, 3])
    with pytest.raises(ValueError, match=r"shape \(4,\)"):
        index.search(np.eye(4), 1, allowed=[True] * 3)
    with pytest.raises(ValueError, match="only 1 allowed rows"):
        index.search(np.eye(4), 2, allowed=[True, True, False, False])


def test_without_rows_closes_the_gaps_in_a_new_index():
    X, Q = hostile("gaussian", 0, 1300, 5, 40, "f4")
    index = fp.NeighborIndex(X[:1000])
    index.add(X[1000:])
    fewer = without_rows(index, np.array([3, 500]))
    assert (len(index), len(fewer), fewer.next_number) == (1300, 1298, 1298)
    assert_same(fewer.search(Q, 9), plain_scan(np.delete(X, [3, 500], axis=0), Q, 9))
    assert [part.block for part in segments_of(fewer).parts] == [
        part.block for part in segments_of(index).parts
    ]


@pytest.mark.parametrize("kind", ["gaussian", "duplicates"])
def test_renumbering_again_and_again(kind):
    X, Q = hostile(kind, 0, 1300, 5, 40, "f4")
    index = fp.NeighborIndex(X)
    for gone in [0, 1, 1299], [0], [7, 8, 1295], range(0, 1200, 3), [2]:
        index, X = without_rows(index, np.array(gone)), np.delete(X, gone, axis=0)
        assert_array_equal(segments_of(index).take(np.arange(len(X))), X)
        index.add(Q[:1] + 1)
        X = np.concatenate([X, Q[:1] + 1])
        for each in index, pickle.loads(pickle.dumps(index)):
            assert_same(each.search(Q, 9), plain_scan(X, Q, 9))
