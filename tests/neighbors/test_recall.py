"""Approximate search: the recall asked for holds on queries that the index has not seen."""

import pickle

import numpy as np
import pytest
from neighbor_cases import KINDS, assert_same, hostile
from numpy.testing import assert_allclose

import fastprob as fp
from fastprob._index import planner
from fastprob._index.probing import Prober

N, D = 6000, 48


@pytest.fixture(autouse=True)
def inverted():
    """These indexes are so small that the planner would keep them exact."""
    with planner.force(strategy="inverted file"):
        yield


def topics(n, seed):
    """Each row mixes two of 60 topics, so its neighbours lie in several lists."""
    centres, rng = np.random.default_rng(0).standard_normal((60, D)), np.random.default_rng(seed)
    first, second = rng.integers(60, size=(2, n))
    X = centres[first] + 0.7 * centres[second] + 0.8 * rng.standard_normal((n, D))
    return (X * np.geomspace(1, 0.2, D)).astype("f4"), first


(X, TOPIC), Q = topics(N, 1), topics(250, 2)[0]


def recall_of(index, Q, k, recall, **options):
    distances, found = index.search(Q, k, recall=recall, **options)
    assert (np.diff(np.sort(found)) > 0).all()
    assert (np.diff(distances) >= 0).all()
    return np.mean(distances <= index.search(Q, k, **options)[0][:, -1:])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_the_recall_holds_for_any_k(metric):
    index, Q = fp.NeighborIndex(X, metric=metric), topics(1000, 2)[0]  # With fewer, chance decides.
    for recall in 0.9, 0.99:
        measured = index.prepare(recall=recall)
        assert recall <= measured.recall < 1
        assert measured.n_queries >= 300
        assert measured.scanned < 0.9
        for k in 1, 3, 10, 37, 128:
            assert recall <= recall_of(index, Q, k, recall) <= recall + 0.15
    assert recall_of(index, Q[:20], 129, 0.8) == 1


def test_distances_are_exact_and_no_bit_depends_on_threads_or_on_the_other_queries():
    results = []
    before = fp.get_num_threads()
    for count in 1, 3:
        fp.set_num_threads(count)
        try:
            index = fp.NeighborIndex(X)
            results.append(index.search(Q, 10, recall=0.8))
        finally:
            fp.set_num_threads(before)
    assert_same(*results)
    distances, found = results[0]
    assert_allclose(distances, np.linalg.norm(X[found].astype(float) - Q[:, None], axis=2), rtol=1e-14)
    for i in range(40):
        assert_same(index.search(Q[i : i + 1], 10, recall=0.8), (distances[i : i + 1], found[i : i + 1]))


@pytest.mark.parametrize("allowed", [np.arange(N) % 4 == 0, TOPIC < 20, TOPIC > 3, X[:, 0] > 1])
def test_the_recall_holds_under_a_filter_and_after_removal(allowed):
    index = fp.NeighborIndex(X)
    index.prepare(recall=0.95)
    assert allowed[index.search(Q, 10, allowed=allowed, recall=0.95)[1]].all()
    assert recall_of(index, Q, 10, 0.95, allowed=allowed) >= 0.95
    index.remove(np.flatnonzero(~allowed))
    assert recall_of(index, Q, 10, 0.95) >= 0.95


def test_given_queries_also_serve_rows_that_are_added_later():
    """Each row has near copies, so the rows themselves would need far less effort than the queries do."""
    rows = np.repeat(X[:500], 12, axis=0) + 0.01 * np.random.default_rng(3).standard_normal((N, D), "f4")
    index = fp.NeighborIndex(rows[:2000])
    assert index.prepare(recall=0.9, queries=topics(300, 4)[0]).n_queries == 300
    index = pickle.loads(pickle.dumps(index))
    index.add(rows[2000:])
    assert 0.9 <= recall_of(index, Q, 10, 0.9) < 1


def test_a_file_keeps_what_was_measured(tmp_path, monkeypatch):
    index = fp.NeighborIndex(X)
    index.prepare(recall=0.9, queries=topics(200, 4)[0])
    index.save(tmp_path / "index")
    monkeypatch.delattr(Prober, "building")
    monkeypatch.delattr(Prober, "measuring")
    loaded = fp.NeighborIndex.load(tmp_path / "index")
    assert_same(loaded.search(Q, 10, recall=0.9), index.search(Q, 10, recall=0.9))
    assert loaded.prepare(recall=0.9) == index.prepare(recall=0.9)


def test_queries_unlike_the_sample_keep_the_recall():
    index = fp.NeighborIndex(X)
    index.prepare(recall=0.95)
    assert recall_of(index, 1.5 * np.random.default_rng(5).standard_normal((200, D)), 10, 0.95) >= 0.95


def test_rows_as_their_own_queries():
    assert 0.9 <= recall_of(fp.NeighborIndex(X[:2000]), None, 5, 0.9) < 1


@pytest.mark.parametrize("kind", KINDS)
def test_hostile_rows_keep_the_recall(kind):
    rows = hostile(kind, 6, 1700, 1, 40, "f4")[0]
    assert recall_of(fp.NeighborIndex(rows[:1500]), rows[1500:], 10, 0.9) >= 0.88


@pytest.mark.parametrize(
    ("rows", "metric", "recall"),
    [
        (X[:500], "euclidean", 0.9),
        (X[:, :5], "euclidean", 0.9),
        (X, "manhattan", 0.9),
        (X, "cosine", 0.999999),
    ],
)
def test_it_stays_exact_where_approximation_cannot_pay_or_be_measured(rows, metric, recall):
    with planner.force(strategy=None):
        index, queries = fp.NeighborIndex(rows, metric=metric), Q[:50, : rows.shape[1]]
        assert index.prepare(recall=recall) == (1, 0, 1)
        assert_same(index.search(queries, 5, recall=recall), index.search(queries, 5))


def test_bad_arguments_are_named():
    index = fp.NeighborIndex(X[:50])
    for recall in 0, 95, -0.1, np.nan, "high", None, True:
        with pytest.raises((TypeError, ValueError), match="recall must be"):
            index.search(Q, 1, recall=recall)
    for queries in Q[:, :3], Q[:0], Q * np.nan:
        with pytest.raises(ValueError, match="queries"):
            index.prepare(recall=0.9, queries=queries)
