"""Predictions with explicit settings, against plain float64 arithmetic."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

import fastprob as fp
from fastprob._models.knn import base

METRICS = {"euclidean": "euclidean", "cosine": "cosine", "manhattan": "cityblock"}
EXPLICIT = [fp.KNNClassifier(7, smoothing=0.1), fp.SoftKNNClassifier(0.8, smoothing=0.1)]
each_model = pytest.mark.parametrize("model", EXPLICIT, ids=["knn", "soft"])

rng = np.random.default_rng(0)
X, Q = rng.standard_normal((200, 4)), rng.standard_normal((60, 4))
y, sample_weight = rng.integers(5, size=200), rng.uniform(0.1, 3, 200)


def distances_and_squares(metric, queries=Q, rows=X):
    distances = cdist(queries, rows, METRICS[metric])
    return distances, 2 * distances if metric == "cosine" else distances**2


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("weights", ["uniform", "distance", "soft"])
@pytest.mark.parametrize("given", [None, sample_weight], ids=["plain", "weighted"])
def test_knn_votes(metric, weights, given):
    distances, squares = distances_and_squares(metric)
    votes = {"uniform": 1, "distance": 1 / distances, "soft": np.exp(-squares / 0.7**2)}[weights]
    votes = votes * (distances.argsort().argsort() < 9) * (1 if given is None else given)
    votes = votes / votes.sum(axis=1, keepdims=True)
    model = fp.KNNClassifier(9, metric=metric, weights=weights, bandwidth=0.7, smoothing=0.2).fit(X, y, given)
    assert_allclose(model.predict_proba(Q), 0.8 * votes @ np.eye(5)[y] + 0.04, rtol=1e-9)

    shown = model.explain(Q)
    assert_array_equal(shown.indices, distances.argsort()[:, :9])
    assert_array_equal(shown.labels, y[shown.indices])
    assert_allclose(shown.distances, np.sort(distances)[:, :9], rtol=1e-9)
    assert_allclose(shown.shares, np.take_along_axis(votes, shown.indices, 1), rtol=1e-9)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("smoothing", [0, 1e-3, 1])
@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 1e-4), (np.float64, 1e-9)])
@pytest.mark.parametrize("bandwidth", [0.05, 1.5])
def test_soft_votes(metric, smoothing, dtype, bound, bandwidth):
    rows, queries = X.astype(dtype), Q.astype(dtype)
    scores = np.log(sample_weight) - distances_and_squares(metric, queries, rows)[1] / bandwidth**2
    want = np.stack([logsumexp(scores[:, y == label], axis=1) for label in range(5)], axis=1)
    want -= logsumexp(want, axis=1, keepdims=True)
    if smoothing:
        want = np.log((1 - smoothing) * np.exp(want) + smoothing / 5)
    model = fp.SoftKNNClassifier(bandwidth, metric=metric, smoothing=smoothing).fit(rows, y, sample_weight)
    assert (abs(model.predict_log_proba(queries) - want) <= bound * np.maximum(1, abs(want))).all()

    shown = model.explain(queries, 3)
    assert_allclose(
        shown.shares, np.take_along_axis(softmax(scores, axis=1), shown.indices, 1), atol=2 * bound
    )


def test_a_far_query_keeps_both_log_probabilities():
    model = fp.SoftKNNClassifier(0.5, smoothing=0).fit([[0.0], [2.0]], ["left", "right"])
    assert_allclose(model.predict_log_proba([[-1e4]]), [[0, -160016]], rtol=1e-9)


def test_exact_matches_share_the_whole_vote_by_distance():
    model = fp.KNNClassifier(4, weights="distance", smoothing=0).fit([[0], [0], [0], [1]], list("aabc"))
    assert_allclose(model.predict_proba([[0]]), [[2 / 3, 1 / 3, 0]])


@pytest.mark.parametrize("bandwidth", [1e-150, 1e150])
def test_extreme_bandwidths_over_the_k_nearest(bandwidth):
    soft = fp.KNNClassifier(5, weights="soft", bandwidth=bandwidth, smoothing=0).fit(X, y)
    limit = fp.KNNClassifier(1 if bandwidth < 1 else 5, smoothing=0).fit(X, y)
    assert_allclose(soft.predict_proba(Q), limit.predict_proba(Q))


def test_distances_that_overflow_give_a_warning():
    model = fp.KNNClassifier(3, weights="distance", smoothing=0.1).fit(X * 1e200, y)
    with pytest.warns(RuntimeWarning, match="overflow float64"):
        assert np.isfinite(model.predict_log_proba(Q * 1e200)).all()


def test_tied_rows_share_the_place_and_tied_classes_go_to_the_first():
    model = fp.KNNClassifier(1, smoothing=0).fit([[1.0], [-1.0], [1.0]], ["a", "z", "z"])
    assert_allclose(model.predict_proba([[0.0]]), [[1 / 3, 2 / 3]])
    assert_array_equal(model.predict([[0.0], [1.0]]), ["z", "a"])


@each_model
def test_zero_weights_remove_rows_but_keep_their_numbers(model):
    kept = np.flatnonzero(sample_weight > 1)
    reference = model.fit(X[kept], y[kept], sample_weight[kept])
    want, want_indices = reference.predict_proba(Q), reference.kneighbors(Q, 4, return_distance=False)
    model.fit(X, y, sample_weight * (sample_weight > 1))
    assert_array_equal(model.predict_proba(Q), want)
    assert_array_equal(model.kneighbors(Q, 4)[1], kept[want_indices])
    assert_array_equal(model.explain(Q).indices[:, :4], kept[want_indices])


def test_a_soft_integer_weight_repeats_the_row():
    counts, model = np.arange(200) % 4, fp.SoftKNNClassifier(0.8, smoothing=0.01)
    want = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict_proba(Q)
    assert_allclose(model.fit(X, y, counts).predict_proba(Q), want, rtol=1e-8)


@pytest.mark.parametrize("kind", [fp.KNNClassifier, fp.SoftKNNClassifier])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0}])
def test_class_weights_multiply_sample_weights(kind, class_weight):
    totals = np.bincount(y, sample_weight)
    factors = totals.mean() / totals if class_weight == "balanced" else np.array([3, 1, 0, 1, 1])
    want = kind(3, smoothing=0.1).fit(X, y, sample_weight * factors[y])
    got = kind(3, smoothing=0.1, class_weight=class_weight).fit(X, y, sample_weight)
    assert_array_equal(got.classes_, want.classes_)
    assert_allclose(got.predict_proba(Q), want.predict_proba(Q), rtol=1e-8)


@pytest.mark.parametrize("kind", [fp.KNNClassifier, fp.SoftKNNClassifier])
@pytest.mark.parametrize(("smoothing", "share"), [(0.3, 0.05), (0, 0.5 / 200.5)])
def test_a_declared_label_without_rows(kind, smoothing, share):
    probs = kind(3, smoothing=smoothing, classes=range(-1, 5)).fit(X, y).predict_proba(Q)
    assert_allclose(probs[:, 0], share)
    assert_allclose(probs.sum(axis=1), 1)


@each_model
def test_kneighbors_without_queries_leaves_each_row_out(model):
    distances = cdist(X, X) + np.diag(np.full(200, np.inf))
    assert_array_equal(model.fit(X, y).kneighbors(n_neighbors=3)[1], distances.argsort()[:, :3])


@each_model
def test_batches_and_threads_change_nothing(model, monkeypatch, threads):
    probs, lists = model.fit(X, y).predict_proba(Q), model.predict_list(Q, 4)
    monkeypatch.setattr(base, "BATCH_VALUES", 80)
    fp.set_num_threads(4 - threads)
    assert_allclose(model.predict_proba(Q), probs, rtol=1e-9)
    assert_array_equal(model.predict_list(Q, 4), lists)


def test_votes_over_several_tasks(threads):
    queries = np.tile(Q, (150, 1))
    model = fp.KNNClassifier(7, smoothing=0.1).fit(X, y)
    assert_array_equal(model.predict_proba(queries), np.tile(model.predict_proba(Q), (150, 1)))


@each_model
def test_no_queries(model):
    assert model.fit(X, y).predict_proba(Q[:0]).shape == (0, 5)
    assert model.predict_list(Q[:0], 2).shape == (0, 2)


@pytest.mark.parametrize("spread", [0.5, 30], ids=["mixed", "apart"])
@pytest.mark.parametrize("length", [2, 4, 8])
@pytest.mark.parametrize("n_queries", [1, 60])
def test_a_knn_list_follows_the_votes_and_then_the_nearest_row(spread, length, n_queries):
    rng = np.random.default_rng(1)
    labels, centres = rng.integers(8, size=1600), spread * rng.standard_normal((8, 3))
    rows = np.round(centres[labels] + rng.standard_normal((1600, 3)))
    queries = rows[:n_queries] + 0.5
    model = fp.KNNClassifier(4, smoothing=0.5).fit(rows, labels)
    want = []
    for squares in cdist(queries, rows, "sqeuclidean"):
        kth = np.sort(squares)[3]
        nearer, tied = squares < kth, squares == kth
        votes = np.bincount(labels, nearer * tied.sum() + tied * (4 - nearer.sum()))
        ranks = [
            (c != votes.argmax(), -votes[c], squares[labels == c].min(), -(labels == c).sum())
            for c in range(8)
        ]
        want.append(sorted(range(8), key=ranks.__getitem__))
    assert_array_equal(model.predict_list(queries, length), np.array(want)[:, :length])


@pytest.mark.parametrize("model", [fp.KNNClassifier(1), fp.SoftKNNClassifier(0.01)], ids=["knn", "soft"])
def test_a_list_goes_on_below_the_smoothing_floor(model):
    model.set_params(smoothing=0.1, classes=list("abcde")).fit([[0], [9], [5], [2]], list("ebcd"))
    assert_array_equal(model.predict_list([[0], [10]], 5), [list("edcba"), list("bcdea")])


@pytest.mark.parametrize(("query", "wanted", "n_sums"), [(0, [2, 1, 0], 1), (1, [1, 2, 0], 2)])
def test_a_soft_list_sums_again_only_for_a_tie_at_the_top(monkeypatch, query, wanted, n_sums):
    model = fp.SoftKNNClassifier(0.1, smoothing=0.1).fit([[9], [2], [0]], [0, 1, 2])
    spy = Mock(wraps=model._records.class_sums)
    monkeypatch.setattr(model._records, "class_sums", spy)
    assert_array_equal(model.predict_list([[query]], 3), [wanted])
    assert spy.call_count == n_sums


@pytest.mark.parametrize("weights", ["uniform", "distance", "soft"])
@pytest.mark.parametrize("smoothing", [0, 0.1, 0.9985, 1])
@pytest.mark.parametrize("classes", [None, range(-1, 100)])
def test_predict_among_many_classes_is_the_argmax(monkeypatch, weights, smoothing, classes):
    monkeypatch.setattr(base, "BATCH_VALUES", 500)
    labels = np.random.default_rng(1).integers(60, size=200)
    model = fp.KNNClassifier(6, weights=weights, bandwidth=0.3, smoothing=smoothing, classes=classes)
    model.fit(X, labels)
    assert_array_equal(model.predict(Q), model.classes_[model.predict_proba(Q).argmax(axis=1)])
