import numpy as np
import pytest
from neighbor_cases import KINDS, TRANSFORMS, all_rdists, hostile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, logsumexp, softmax

import fastprob as fp
from fastprob._index import METRICS, planner

TOLERANCE = {"f4": 1e-4, "f8": 1e-9}


@pytest.fixture(autouse=True)
def _every_row_is_a_term():
    """Equal rows test the error budget hardest, so they are not grouped here. test_repeats.py groups them."""
    with planner.force(group_repeats=False):
        yield


@pytest.fixture(params=["brute force", "batched scan"])
def strategy(request):
    with planner.force(strategy=request.param):
        yield


def squares_of(X, Q, metric):
    return all_rdists(X, Q, metric) ** (2 if metric == "manhattan" else 1)


def smoothed(log_sums, floor):
    return np.logaddexp(log_softmax(log_sums, axis=1), np.log(floor) if floor else -np.inf)


def assert_within_the_bound(index, squares, Q, bandwidth, labels, log_weights, floor, tolerance):
    nearest = squares.min(axis=1, keepdims=True)
    logits = (nearest - squares) / bandwidth**2 + (0 if log_weights is None else log_weights)
    classes = range(max(4, labels.max() + 1))
    wanted = smoothed(np.stack([logsumexp(logits[:, labels == c], axis=1) for c in classes], axis=1), floor)
    log_sums, _ = index._segments.class_log_sums(
        Q, bandwidth, labels=labels, n_classes=len(classes), log_weights=log_weights, floor=floor
    )
    allowed = tolerance * np.maximum(1, -wanted) + 1e-14 * nearest / bandwidth**2
    assert (np.abs(smoothed(log_sums, floor) - wanted) <= allowed).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_transform_on_hostile_data(tier, kind, metric):
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 600, p=[0.6, 0.3, 0.08, 0.02]).astype(np.int32)
    for d, dtype, transform in zip(
        (70, 3, 20, 70), rng.permutation(["f4", "f8"] * 2), TRANSFORMS, strict=True
    ):
        X, Q = hostile(kind, d, 600, 21, d, dtype)
        index, squares = fp.NeighborIndex(X, metric=metric), squares_of(X, Q, metric)
        typical = np.sqrt(np.median(np.sort(squares)[:, 20])) or 1.0
        for share, log_weights, floor in (
            (1e-3, None, 0),
            (0.2, None, 1e-5),
            (0.4, rng.normal(0, 9, 600), 0),
            (5, None, 0.1),
        ):
            with planner.force(transform=TRANSFORMS[transform]):
                assert_within_the_bound(
                    index, squares, Q, share * typical, labels, log_weights, floor, TOLERANCE[dtype]
                )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_few_queries_take_approx_rdists(tier, kind, metric, dtype):
    labels = (np.arange(300) % 4).astype(np.int32)
    X, Q = hostile(kind, 0, 300, 3, 203, dtype)
    index, squares = fp.NeighborIndex(X, metric=metric), squares_of(X, Q, metric)
    typical = np.sqrt(np.median(np.sort(squares)[:, 20])) or 1.0
    for share in 1e-3, 0.1, 0.3, 5:
        with planner.force(strategy="batched scan"):
            assert_within_the_bound(index, squares, Q, share * typical, labels, None, 0, TOLERANCE[dtype])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("d", "dtype"), [(256, "f4"), (405, "f4"), (203, "f8")])
def test_few_long_queries_want_every_row(tier, metric, d, dtype):
    """Too few for a tile and too many to stream: with AVX-512, their distances are summed in slices."""
    labels = (np.arange(500) % 4).astype(np.int32)
    X, Q = hostile("gaussian", 0, 500, 5, d, dtype)
    index, squares = fp.NeighborIndex(X, metric=metric), squares_of(X, Q, metric)
    with planner.force(strategy="batched scan"):
        bandwidth = 0.3 * np.sqrt(np.median(squares))
        assert_within_the_bound(index, squares, Q, bandwidth, labels, None, 0, TOLERANCE[dtype])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_brute_force_on_hostile_data(tier, kind, metric):
    rng = np.random.default_rng(0)
    for m, d, n_classes, dtype in (1, 203, 4, "f4"), (7, 3, 40, "f4"), (6, 70, 40, "f8"):
        labels = rng.integers(n_classes, size=531, dtype=np.int32)
        X, Q = hostile(kind, d, 531, m, d, dtype)
        index, squares = fp.NeighborIndex(X, metric=metric), squares_of(X, Q, metric)
        typical = np.sqrt(np.median(np.sort(squares)[:, 20])) or 1.0
        for share, log_weights, floor in (1e-3, None, 0), (0.1, None, 1e-9), (0.4, rng.normal(0, 40, 531), 0):
            assert_within_the_bound(
                index, squares, Q, share * typical, labels, log_weights, floor, TOLERANCE[dtype]
            )


@pytest.mark.parametrize("floor", [0, 1e-12])
def test_brute_force_fills_many_classes_in_order(tier, floor):
    rng = np.random.default_rng(0)
    X, Q = hostile("gaussian", 0, 5000, 200, 5, "f4")
    labels, shape = rng.permutation(5000).astype(np.int32) // 2, (200, 2500, 2)
    logits = -25 * squares_of(X[labels.argsort()], Q, "euclidean").reshape(shape)
    wanted = smoothed(np.logaddexp(logits[..., 0], logits[..., 1]), floor)
    with planner.force(strategy="brute force"):
        segments = fp.NeighborIndex(X)._segments
        log_sums, _ = segments.class_log_sums(Q, 0.2, labels=labels, n_classes=2500, floor=floor)
    assert_allclose(smoothed(log_sums, floor), wanted, rtol=5e-5, atol=5e-5)


@pytest.mark.parametrize("spread", [1, 30, 1e3])
@pytest.mark.parametrize("weighted", [False, True])
def test_wide_rows_far_from_the_origin_of_a_tile(tier, spread, weighted):
    """The tile's estimates of the near rows are not trusted, and their approximate distances are."""
    rng = np.random.default_rng(0)
    centres = spread * rng.standard_normal((60, 500))
    X, Q = (np.float32(centres[np.arange(n) % 60] + rng.normal(0, 0.1, (n, 500))) for n in (1200, 64))
    labels = rng.choice(40, 1200, p=[0.22] * 2 + [0.56 / 38] * 38).astype(np.int32)
    log_weights, squares = rng.normal(size=1200) if weighted else None, cdist(Q, X, "sqeuclidean")
    assert_within_the_bound(fp.NeighborIndex(X), squares, Q, 1.0, labels, log_weights, 0, TOLERANCE["f4"])


@pytest.mark.parametrize("m", [5, 300])
def test_float32_with_large_and_like_energies_is_summed_in_float64(tier, strategy, m):
    rng = np.random.default_rng(0)
    X, Q = (rng.standard_normal((n, 600), np.float32) for n in (900, m))
    labels = (np.arange(900) % 4).astype(np.int32)
    squares = cdist(Q, X, "sqeuclidean")
    assert_within_the_bound(fp.NeighborIndex(X), squares, Q, 4.0, labels, None, 0, TOLERANCE["f8"])


@pytest.mark.parametrize("m", [40, 300])
@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_a_prepared_index_sums_over_the_leaves_that_it_has(monkeypatch, m, dtype):
    X, Q = (np.clip(9 * rows, -127, 127).astype(dtype) for rows in hostile("low rank", 0, 6000, m, 80, "f4"))
    index = fp.NeighborIndex(X)
    index.prepare()
    index.remove([0])
    monkeypatch.delattr("fastprob._index.soft.build_leaves")
    weights, ids = index.soft_search(Q, 3, bandwidth=30)
    wanted = softmax(cdist(Q, X[1:], "sqeuclidean") / -900, axis=1)
    assert_allclose(weights, np.take_along_axis(wanted, ids - 1, axis=1), rtol=1e-4)


def test_a_few_soft_queries_build_nothing():
    X, Q = hostile("gaussian", 0, 2000, 5, 8, "f4")
    index = fp.NeighborIndex(X)
    index.soft_search(Q, 3, bandwidth=1)
    summer = index._segments.parts[0].summer(None, 1)
    assert not summer._layouts
    assert "_by_class" not in vars(summer)


@pytest.mark.parametrize("m", [1, 20, 300])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_small_classes_share_leaves(tier, m, dtype):
    rng = np.random.default_rng(0)
    sizes = rng.choice([0, 1, 2, 7, 24, 25, 200], 150, p=[0.1, 0.3, 0.2, 0.2, 0.12, 0.05, 0.03])
    labels = rng.permutation(np.repeat(np.arange(150, dtype=np.int32), sizes))
    X, Q = hostile("low rank", 0, len(labels), m, 40, dtype)
    index, squares = fp.NeighborIndex(X), squares_of(X, Q, "euclidean")
    for bandwidth, log_weights, floor in (
        (0.01, None, 1e-9),
        (1, None, 1e-6),
        (3, rng.normal(0, 3, len(X)), 1e-30),
    ):
        with planner.force(strategy="batched scan"):
            assert_within_the_bound(
                index, squares, Q, bandwidth, labels, log_weights, floor, TOLERANCE[dtype]
            )


@pytest.mark.parametrize("m", [1, 2, 40, 300])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_parts_and_segments_add_up_whatever_the_threads(m, dtype):
    X, Q = hostile("low rank", 0, 6000, m, 128, dtype)
    labels = (np.arange(6000) // 1500).astype(np.int32)
    index = fp.NeighborIndex(X[:5000])
    index.add(X[5000:])
    assert_within_the_bound(index, squares_of(X, Q, "euclidean"), Q, 2.0, labels, None, 0, TOLERANCE[dtype])
    results = []
    for n_threads in 1, 3:
        fp.set_num_threads(n_threads)
        results.append(index._segments.class_log_sums(Q, 2.0, labels=labels, n_classes=4)[0])
    assert_array_equal(*results)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("bandwidth", [1e-9, 0.3, 10])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_soft_search_weighs_against_all_rows(strategy, metric, bandwidth, leave_one_out):
    X, Q = hostile("gaussian", 0, 300, 30, 6, "f8")
    index = fp.NeighborIndex(X[:200], metric=metric, copy=False)
    index.add(X[200:])
    squares = squares_of(X, X if leave_one_out else Q, metric)
    if leave_one_out:
        np.fill_diagonal(squares, np.inf)
    weights, ids = index.soft_search(None if leave_one_out else Q, 5, bandwidth=bandwidth)
    assert_array_equal(ids, np.argsort(squares, axis=1, kind="stable")[:, :5])
    wanted = softmax((squares.min(axis=1, keepdims=True) - squares) / bandwidth**2, axis=1)
    assert_allclose(weights, np.take_along_axis(wanted, ids, axis=1), rtol=1e-9, atol=1e-300)


def test_a_query_beyond_float64_is_refused(strategy):
    with pytest.raises(ValueError, match="overflow"):
        fp.NeighborIndex([[0.0], [1.0]]).soft_search([[1e200]], 1, bandwidth=1)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("n_queries", [1, 20])
def test_an_outlier_does_not_round_away_a_far_querys_estimates(strategy, metric, n_queries):
    model = fp.SoftKNNClassifier(1.0, metric=metric, smoothing=0).fit([[1e9], [120.0], [120.004]], [0, 1, 2])
    log_probs = model.predict_log_proba(np.zeros((n_queries, 1)))
    assert_allclose(log_probs[0, 1:], log_softmax([0, 120**2 - 120.004**2]), rtol=0, atol=1e-9)


def test_many_small_exact_terms_count_beside_a_far_heavier_row(strategy):
    n = 60_000
    X = np.zeros((n + 3, 1))
    X[2:-1], X[-1] = np.sqrt(30.6), 1e3
    labels, log_weights = np.zeros(n + 3, np.int32), np.zeros(n + 3)
    labels[0], log_weights[-1] = 1, 600
    # Every second query draws the estimates' origin away, so that every term is exact.
    log_sums, _ = fp.NeighborIndex(X)._segments.class_log_sums(
        np.array([[0.0], [1e9]] * 8), 1.0, labels=labels, n_classes=2, log_weights=log_weights
    )
    assert log_sums[0, 0] - log_sums[0, 1] == pytest.approx(n * np.exp(-30.6), abs=1e-10)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("gap", [0.5, 7.0])
@pytest.mark.parametrize("n_queries", [2, 16], ids=["rough keys", "tiles"])
def test_estimates_that_all_round_the_same_way(tier, strategy, dtype, gap, n_queries):
    """Each class is one point many times over, so errors cannot average out. They grow with the offset."""
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(4, dtype=np.int32), [1, 400, 400, 400])
    for offset in np.geomspace(3, 300, 30) * (1 if dtype == "f4" else 100):
        points = offset + np.sqrt([[0], [gap], [gap], [gap]]) * rng.uniform(0.95, 1.05, (4, 1))
        X, Q = points[labels].astype(dtype), (offset * np.resize([1, -1], (n_queries, 1))).astype(dtype)
        squares = squares_of(X, Q, "euclidean")
        assert_within_the_bound(fp.NeighborIndex(X), squares, Q, 1.0, labels, None, 0, TOLERANCE[dtype])


def test_soft_search_takes_its_totals_in_chunks(monkeypatch):
    monkeypatch.setattr("fastprob._index.index._TOTALS_AT_ONCE", 7)
    X, Q = hostile("gaussian", 0, 50, 30, 3, "f8")
    weights, _ = fp.NeighborIndex(X).soft_search(Q, 50, bandwidth=9)
    assert_allclose(weights, softmax(np.sort(squares_of(X, Q, "euclidean")) / -81, axis=1), rtol=1e-9)
