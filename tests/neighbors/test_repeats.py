"""Equal rows, multiples under cosine, and ties."""

import numpy as np
import pytest
from neighbor_cases import all_rdists, hostile, plain_scan
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

import fastprob as fp
from fastprob._index import METRICS, planner, repeats
from fastprob._index.structs import COSINE, EUCLIDEAN, Rows

KINDS = [("ties", 4), ("duplicates", 26), ("constant", 2), ("sparse", 5), ("gaussian", 1)]


@pytest.fixture(params=[True, False], ids=["grouped", "row by row"])
def _either_way(request):
    with planner.force(group_repeats=request.param):
        yield


def in_two_segments(X, metric):
    index = fp.NeighborIndex(X[:200], metric=metric, copy=False)
    index.add(X[200:])
    return index


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("kind", "d"), KINDS)
class TestAgainstAPlainScan:
    def test_search(self, kind, d, metric, monkeypatch):
        monkeypatch.setattr(repeats, "queries_per_chunk", lambda d, result: 128)
        X, Q = hostile(kind, 0, 300, 30, d, "f4")
        for queries, k in (Q, 1), (Q.astype(float) / 3, 40), (Q, 300), (None, 6):
            wanted = plain_scan(X, queries, k, metric)
            for index in fp.NeighborIndex(X, metric=metric), in_two_segments(X, metric):
                assert_array_equal(index.search(queries, k), wanted)

    def test_tied_rows(self, kind, d, metric):
        (X, Q), rng = hostile(kind, 0, 300, 30, d, "f8"), np.random.default_rng(0)
        labels, all_of = rng.integers(4, size=300, dtype=np.int32), all_rdists(X, Q, metric)
        rdists = np.sort(all_of)[np.arange(30), rng.choice([0, 4, 100, 299], 30)]
        rdists[-1] += 1e-3  # No row is there.
        is_tied, segments = all_of == rdists[:, None], in_two_segments(X, metric)._segments
        for weights in None, rng.random(300):
            tied = segments.tied(Q, rdists, 5, labels=labels, n_classes=5, weights=weights)
            assert_array_equal(tied.counts, is_tied.sum(axis=1))
            assert_allclose(
                tied.class_weights, is_tied * (1 if weights is None else weights) @ np.eye(5)[labels]
            )
        assert segments.tied(Q[:0], rdists[:0], 5, labels=labels, n_classes=5).class_weights.shape == (0, 5)

    def test_soft_sums(self, kind, d, metric):
        (X, Q), rng = hostile(kind, 0, 300, 5, d, "f8"), np.random.default_rng(0)
        labels, power = rng.integers(3, size=300, dtype=np.int32), 2 if metric == "manhattan" else 1
        index, logits = in_two_segments(X, metric), all_rdists(X, Q, metric) ** power / -0.25
        for log_weights in None, rng.normal(0, 200, 300):
            sums, shift = index._segments.class_log_sums(
                Q, 0.5, labels=labels, n_classes=3, log_weights=log_weights
            )
            terms = logits + (0 if log_weights is None else log_weights)
            wanted = np.stack([logsumexp(terms[:, labels == c], axis=1) for c in range(3)], axis=1)
            assert_allclose(sums - shift[:, None] / 0.25, wanted, rtol=1e-9, atol=1e-9)

        squares = all_rdists(X, X, metric) ** power
        np.fill_diagonal(squares, np.inf)
        for bandwidth in 1e-3, 2:
            weights, ids = index.soft_search(None, 3, bandwidth=bandwidth)
            wanted = softmax((squares.min(axis=1, keepdims=True) - squares) / bandwidth**2, axis=1)
            assert_allclose(weights, np.take_along_axis(wanted, ids, axis=1), rtol=1e-8, atol=1e-300)


@pytest.mark.parametrize("d", [3, 40])
def test_repeats_are_noticed_in_any_order_and_only_if_there_are_many(d):
    X = np.random.default_rng(0).standard_normal((20_000, d))
    clump = np.where(np.arange(20_000)[:, None] % 10, X, 0)
    for values, many in (
        (X, False),
        (X[:10_000].repeat(2, 0), False),
        (X[:200].repeat(100, 0), True),
        (clump, True),
    ):
        assert repeats.has_many_repeats(Rows.of(values, EUCLIDEAN)) == many


def test_the_index_searches_only_the_distinct_rows(threads):
    X = np.random.default_rng(0).integers(2, size=(20_000, 3)) * np.resize([1.0, -1.0], (20_000, 1))
    index = fp.NeighborIndex(X)
    distances, ids = index.search(None, 5)
    distinct = index._segments.parts[0].block.repeats.distinct
    assert distinct.seen
    assert len(distinct.rows.values) == 15  # -0 equals 0.
    assert not distances.any()
    assert_array_equal(ids[-50:], plain_scan(X, X[-50:], 5)[1])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("d", [1, 3, 20, 200])
def test_exact_multiples_tie_from_anywhere_under_cosine(tier, d, dtype):
    rng = np.random.default_rng(d)
    extremes = [2.0**-1070, 2.0**1000] if dtype == "f8" else [2.0**-140, 2.0**100]
    factors = np.concatenate([np.arange(1, 60), 3 * np.array(extremes), [7 / 64]])
    X = (factors[:, None] * np.append(rng.integers(-99, 99, d - 1), 7)).astype(dtype)
    index = fp.NeighborIndex(X, metric="cosine")
    assert not index.search(X, len(X))[0].any()
    distances, ids = index.search(np.vstack([rng.standard_normal((9, d)), X[0] + rng.random((9, d))]), len(X))
    assert (distances == distances[:, :1]).all()
    assert (ids == np.arange(len(X))).all()
    assert not repeats.Groups.of(Rows.of(X, COSINE)).numbers.any()


@pytest.mark.parametrize("d", [2, 20, 2000])
def test_rounded_multiples_are_at_distance_zero_under_cosine(d):
    rng = np.random.default_rng(d)
    X = rng.lognormal(0, 20, (100, 1)) * rng.standard_normal(d)
    distances, ids = fp.NeighborIndex(X, metric="cosine").search(X, 4)
    assert not distances.any()
    assert (ids == np.arange(4)).all()
