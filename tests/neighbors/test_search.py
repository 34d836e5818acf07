import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from neighbor_cases import KINDS, TRANSFORMS, all_rdists, assert_same, hostile, plain_scan, plans_for
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import hadamard

import fastprob as fp
from fastprob._index import METRICS, layout, planner, transform
from fastprob._index.cache import SearchCache
from fastprob._index.nearest import empty_nearest, find_nearest
from fastprob._index.structs import EUCLIDEAN, INDEX_METRICS, Rows, Transform
from fastprob._native import neighbors as native


def assert_every_strategy_agrees(X, Q, k, metric):
    wanted = plain_scan(X, Q, k, metric)
    for plan in plans_for(X.shape[1]):
        with planner.force(**plan, group_repeats=False):
            assert_same(fp.NeighborIndex(X, metric=metric).search(Q, k), wanted)


@pytest.mark.parametrize("metric", INDEX_METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_strategy_on_hostile_data(tier, kind, metric):
    for d, dtype, k in (3, "f4", 5), (17, "f8", 40), (45, "f8", 1), (150, "f4", 6):
        assert_every_strategy_agrees(*hostile(kind, d, 700, 37, d, dtype), k, metric)


@settings(max_examples=120)
@given(
    st.sampled_from(list(KINDS)),
    st.sampled_from(INDEX_METRICS),
    st.integers(1, 400),
    st.integers(1, 70),
    st.integers(1, 70),
    st.floats(0, 1),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from(["f4", "f8"]),
    st.integers(1, 3),
)
def test_any_shape(kind, metric, n, m, d, share, row_type, query_type, n_threads):
    fp.set_num_threads(n_threads)
    X, Q = hostile(kind, n, n, m, d, "f8")
    assert_every_strategy_agrees(X.astype(row_type), Q.astype(query_type), max(1, int(share**3 * n)), metric)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("scale", [1e-320, 1e-165, 1e-160, 1e-150, 1e150, 1e153, 1e200, 1e306])
@pytest.mark.filterwarnings("ignore:.*overflow")
def test_the_ends_of_the_range(scale, metric):
    for d in 2, 40:
        X, Q = hostile("gaussian", 0, 400, 20, d, "f8")
        assert_every_strategy_agrees(X * scale, Q * (scale / 4), 4, metric)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_cosine_ignores_any_length(scale):
    X, Q = hostile("gaussian", 0, 300, 20, 9, "f8")
    distances, ids = fp.NeighborIndex(X * scale, metric="cosine").search(Q / scale, 3)
    wanted = plain_scan(X, Q, 3, "cosine")
    assert_array_equal(ids, wanted[1])
    assert_allclose(distances, wanted[0], atol=1e-15)


def test_cosine_of_zero_orthogonal_and_nearly_parallel_rows():
    index = fp.NeighborIndex([[0, 3], [0, 0], [0, -7], [1, 1e-9], [-2, 0]], metric="cosine")
    distances, ids = index.search([[5, 0], [0, 0]], 5)
    assert_array_equal(ids, [[3, 0, 1, 2, 4], [0, 1, 2, 3, 4]])
    assert_allclose(distances, [[5e-19, 1, 1, 1, 2], [1] * 5], rtol=1e-14)


def test_overflow_is_not_silent():
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert fp.NeighborIndex([[1e200], [0.0]]).search([[0.0]], 2)[0].tolist() == [[0, np.inf]]


@pytest.mark.parametrize(
    ("kind", "d"), [("gaussian", 3), ("gaussian", 20), ("low rank", 12), ("low rank", 200)]
)
def test_the_strategies_that_the_index_picks_as_queries_mount(threads, kind, d):
    X, Q = hostile(kind, 1, 5000, 600, d, "f4")
    index, (distances, ids) = fp.NeighborIndex(X), plain_scan(X, Q[:40], 7)
    for m in 1, 3, 40, 600, 1, 17:
        found = index.search(Q[:m], 7)
        assert_same((found[0][:40], found[1][:40]), (distances[:m], ids[:m]))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["gaussian", "duplicates"])
def test_each_row_leaves_itself_out(kind, metric):
    X = hostile(kind, 0, 150, 1, 5, "f8")[0]
    for k in 1, 30, 149:
        assert_same(fp.NeighborIndex(X, metric=metric).search(None, k), plain_scan(X, None, k, metric))


@pytest.mark.parametrize("metric", METRICS)
def test_added_rows_are_found_and_never_narrowed(metric):
    X, Q = hostile("gaussian", 0, 1500, 30, 100, "f8")
    X[:1100] = X[:1100].astype("f4")
    index = fp.NeighborIndex(X[:1100].astype("f4"), metric=metric)
    for part in np.array_split(X[1100:], 50):
        index.add(part)
    assert 1 < len(index._segments.parts) < 5
    for restored in index, pickle.loads(pickle.dumps(index)):
        assert_same(restored.search(Q, 60), plain_scan(X, Q, 60, metric))
    assert_array_equal(index.search(None, 1)[1][-9:, 0], plain_scan(X, X[-9:], 2, metric)[1][:, 1])


def test_many_queries_go_in_chunks(monkeypatch):
    monkeypatch.setattr("fastprob._index.segments.queries_per_chunk", lambda d, result: 7)
    monkeypatch.setattr("fastprob._index.planner.MAX_ROWS", 64)
    X, Q = hostile("ties", 0, 200, 30, 4, "f4")
    assert_same(fp.NeighborIndex(X).search(Q, 70), plain_scan(X, Q, 70))
    assert_same(fp.NeighborIndex(X).search(None, 3), plain_scan(X, None, 3))


@pytest.mark.parametrize("copy", [True, False])
def test_an_index_may_start_empty(copy):
    index = fp.NeighborIndex(np.empty((0, 2)), copy=copy)
    index.add([[1, 0], [0, 0]])
    assert index.search([[0, 0]], 2)[1].tolist() == [[1, 0]]
    assert index.search(np.empty((0, 2)), 1)[1].shape == (0, 1)


def test_the_index_keeps_its_own_copy_unless_told_to_borrow():
    X = np.array([[0.0], [1.0]])
    own, borrowed = fp.NeighborIndex(X), fp.NeighborIndex(X, copy=False)
    borrowed.add(X)
    assert np.shares_memory(borrowed._segments.parts[0].values, X)
    X[0] = 9
    assert own.search([[0.0]], 1)[1] == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda index: index.search([[0, 0]], 4), ValueError, "k is 4, but the index has only 3 rows"),
        (lambda index: index.search(None, 3), ValueError, "leaves itself out"),
        (lambda index: index.search([[0, 0]], 0), ValueError, "k must be at least 1"),
        (lambda index: index.search([[0, 0]], 1.5), TypeError, "k must be an integer"),
        (lambda index: index.search([[0]], 1), ValueError, "Q has 1 features, but the index has 2"),
        (lambda index: index.search([0, 0], 1), ValueError, "Q must be 2-D"),
        (lambda index: index.search([[0, np.nan]], 1), ValueError, "Q has a gap"),
        (lambda index: index.add([[0, np.inf]]), ValueError, "X has infinity"),
        (lambda index: index.add([[0, 0, 0]]), ValueError, "X has 3 features"),
        (lambda index: index.soft_search([[0, 0]], 1, bandwidth=0), ValueError, "bandwidth"),
        (lambda index: fp.NeighborIndex([[0]], metric="l2"), ValueError, "metric must be one of"),
    ],
)
def test_bad_input(call, error, message):
    index = fp.NeighborIndex(np.zeros((3, 2)))
    with pytest.raises(error, match=message):
        call(index)
    assert len(index) == 3


def test_rows_too_wide_for_a_32_bit_dot_product():
    X = np.zeros((4, 4_600_000), "f4")
    X[0], X[1], X[3] = 0.9, -2, 1.1
    rows, (rdists, ids) = Rows.of(X, EUCLIDEAN), empty_nearest(1, 1)
    whole = transform.with_quantized(Transform(np.zeros(X.shape[1])), rows)
    # One row a leaf, so that the last meets a finite radius.
    leaves = layout.build_leaves(rows, whole).leaves._replace(starts=np.arange(5, dtype=np.int32))
    search = layout.Layout(whole, leaves).prepare(rows, rows.as_queries(X[3:]), 1)
    native.batched_nearest(search, rdists, ids)
    assert ids == 3


@pytest.mark.filterwarnings("ignore:.*overflow")
def test_rows_whose_distance_from_the_centre_overflows():
    X = np.append(np.linspace(-1.01, -0.99, 900), np.linspace(0.7, 0.9, 100))[:, None] * 1e308
    assert_every_strategy_agrees(X, X[900:], 9, "manhattan")


def test_a_projected_quantized_owns_up_to_the_cancellation_in_its_missed_norm(tier):
    rng = np.random.default_rng(0)
    rows = Rows.of(rng.standard_normal((200, 3)) @ rng.standard_normal((3, 80)), EUCLIDEAN)
    projected = TRANSFORMS["principal components"](rows)
    y = (rows.values - projected.centre) * projected.scale
    axes = projected.axes.transpose(0, 2, 1).reshape(32, 80).astype(float)
    images = y @ axes.T
    images[:, -1] = np.linalg.norm(y - images @ axes, axis=1)
    quantized = layout.sketch_rows(rows, projected).quantized[0][:200]
    step, _, residual, _ = quantized[:, 32:].view("f4").T
    misses = (quantized[:, :32] - 128.0) * step[:, None] - images @ hadamard(32) / np.sqrt(32)
    assert (np.linalg.norm(misses, axis=1) <= residual).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["gaussian", "ties", "constant", "outliers"])
def test_many_neighbors_start_from_a_guess(threads, kind, metric):
    X, Q = hostile(kind, 0, 2500, 40, 30, "f4")
    assert_same(fp.NeighborIndex(X, metric=metric).search(Q, 100), plain_scan(X, Q, 100, metric))


def test_a_guess_that_is_too_low_costs_no_neighbor():
    X, Q = hostile("gaussian", 0, 2500, 40, 30, "f4")
    index = fp.NeighborIndex(X)
    cache = index._segments.parts[0].cache
    cache.sample = SearchCache(Rows.of(np.repeat(Q[::2], 20, axis=0), EUCLIDEAN))
    assert not find_nearest(cache.sample, Q, planner.guess_rank(2500, 40, 50))[0][::2].any()
    assert_same(index.search(Q, 50), plain_scan(X, Q, 50))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [1e-44, 1e-23, 1e-19, 1e-10, 1e10, 1e18, 1e19, 1e36])
def test_the_ends_of_float32(tier, scale, metric):
    X, Q = hostile("gaussian", 0, 200, 20, 21, "f8")
    assert_every_strategy_agrees((X * scale).astype("f4"), (Q * scale / 4).astype("f4"), 4, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("d", [2, 5, 40])
def test_no_bound_rejects_a_row_at_the_very_radius(tier, metric, name, d):
    X, Q = hostile("gaussian", 0, 120, 600, d, "f4")
    rows, ranks = Rows.of(X, METRICS.index(metric)), np.arange(600) % 120
    limits = np.sort(all_rdists(X, Q, metric))[np.arange(600), ranks]
    search = layout.build_leaves(rows, TRANSFORMS[name](rows)).prepare(rows, rows.as_queries(Q), 64)
    rdists, ids = np.empty((600, 120)), np.empty((600, 120), np.int64)
    native.batched_nearest(search, rdists, ids, limits)
    assert_array_equal(rdists[np.arange(600), ranks], limits)


@pytest.mark.parametrize(
    ("n", "d", "m", "k", "seen", "strategy"),
    [
        (100_000, 100, 1, 5, 9, "brute force"),
        (100_000, 100, 1, 5, 1000, "batched scan"),
        (100_000, 100, 1000, 25_000, 1008, "brute force"),
        (100_000, 3, 1000, 5, 1008, "kd-tree"),
        (100_000, 12, 1000, 5, 1008, None),
    ],
)
def test_the_planner(n, d, m, k, seen, strategy):
    assert planner.choose_strategy(n, d, m, k, seen) == strategy
    costly = planner.Costs(first_set_up=planner.NEVER)
    assert planner.choose_strategy(n, d, m, k, seen, costly) == "brute force"


def test_a_forced_strategy_runs_until_the_door_closes():
    index = fp.NeighborIndex(np.eye(3))
    with planner.force(strategy="kd-tree"):
        index.search(np.eye(3), 1)
    assert "tree" in vars(index._segments.parts[0].cache)
    assert planner.forced == planner.Forced()
