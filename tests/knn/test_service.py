"""Forgetting rows, familiarity, and the graph transformer."""

import pickle

import numpy as np
import pytest
from catalog import blobs
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.manifold import Isomap
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp

X, y = blobs(300)
QUERIES = blobs(40, seed=1)[0]
MODELS = pytest.mark.parametrize(
    "make",
    [
        lambda **more: fp.KNNClassifier(5, smoothing=0.01, **more),
        lambda **more: fp.SoftKNNClassifier(1.0, smoothing=0, **more),
    ],
    ids=["knn", "soft"],
)


@MODELS
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0, 1: 2}])
def test_a_life_of_changes_equals_one_fit_without_the_forgotten_rows(make, class_weight):
    rng = np.random.default_rng(0)
    weights = rng.integers(4, size=300).astype(float)
    model = make(class_weight=class_weight).fit(X[:100], y[:100], weights[:100])
    for end in range(150, 301, 50):
        model.partial_fit(X[end - 50 : end], y[end - 50 : end], sample_weight=weights[end - 50 : end])
        numbers = rng.integers(end, size=20)
        model = pickle.loads(pickle.dumps(model.forget(numbers)))
        weights[numbers] = 0
        fresh = make(class_weight=class_weight).fit(X[:end], y[:end], weights[:end])
        assert_allclose(model.predict_log_proba(QUERIES), fresh.predict_log_proba(QUERIES), atol=1e-8)
        assert_array_equal(model.kneighbors(QUERIES)[1], fresh.kneighbors(QUERIES)[1])


@MODELS
@pytest.mark.parametrize("copies", [1, 2])
def test_a_model_goes_on_after_forgetting_as_one_fitted_without_the_rows(make, copies):
    rows, labels, gone = np.tile(X, (copies, 1)), np.tile(y, copies), [0, 1, 57, 299]
    model = make().fit(rows, labels).forget(gone[:3]).forget(gone[3:])
    fresh = make().fit(np.delete(rows, gone, axis=0), np.delete(labels, gone))
    for _ in range(2):
        assert_allclose(model.predict_log_proba(QUERIES), fresh.predict_log_proba(QUERIES), atol=1e-8)
        assert_allclose(model.familiarity(QUERIES), fresh.familiarity(QUERIES))
        model, fresh = (each.partial_fit(X[:9] + 1, y[:9]) for each in (model, fresh))


@MODELS
def test_a_forgotten_class_keeps_its_column_and_its_rows_leave_the_pickle(make):
    model = make().fit(X, y).forget(np.flatnonzero(y == 1))
    assert model.classes_.tolist() == [0, 1, 2]
    assert 1 not in model.predict(X)
    assert X[1].tobytes() not in pickle.dumps(model)
    assert X[0].tobytes() in pickle.dumps(model)


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ([300], "0 to 299"),
        ([-1], "0 to 299"),
        ([0.5], "integers"),
        (range(300), "every"),
        (range(297), "n_neighbors"),
    ],
)
def test_a_refused_forget_changes_nothing(numbers, cause):
    model = fp.KNNClassifier(5).fit(X, y)
    before = model.predict_proba(QUERIES)
    with pytest.raises((TypeError, ValueError), match=cause):
        model.forget(numbers)
    assert_array_equal(model.predict_proba(QUERIES), before)


def test_a_tuned_k_shrinks_to_the_rows_left():
    assert fp.KNNClassifier().fit(X, y).forget(range(298)).n_neighbors_ == 2


@MODELS
def test_familiarity_is_the_share_of_rows_at_least_as_far(make):
    own = np.sort(cdist(X, X))[:, 1]
    expected = (1 + (own >= cdist(QUERIES, X).min(axis=1)[:, None]).sum(axis=1)) / 301
    model = make().fit(X, y)
    assert_allclose(model.familiarity(QUERIES), expected)
    assert_allclose(model.familiarity([X[0], X[0] + 100]), [1, 1 / 301])
    assert model.familiarity(X[:0]).shape == (0,)
    assert model.partial_fit([X[0] + 100], [0]).familiarity([X[0] + 100]) == 1


@pytest.mark.parametrize("times", [1, 3])
def test_familiarity_rejects_the_stated_share_also_among_copies(times):
    rows, labels = blobs(3000)
    model = fp.KNNClassifier(5, smoothing=0.1).fit(rows.repeat(times, 0), labels.repeat(times))
    assert_allclose((model.familiarity(blobs(4000, seed=1)[0]) < 0.05).mean(), 0.05, atol=0.02)


def test_familiarity_with_one_row_or_one_value():
    assert fp.KNNClassifier().fit([[0.0]], [0]).familiarity([[5.0]]) == 1
    model = fp.KNNClassifier().fit(np.zeros((50, 1)), np.arange(50) % 2)
    assert_allclose(model.familiarity([[0.0], [5.0]]), [1, 1 / 51])


@parametrize_with_checks([fp.NeighborsTransformer(2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_graph_is_scikit_learns(metric, mode):
    ours, theirs = (
        kind(n_neighbors=4, mode=mode, metric=metric).fit(X)
        for kind in (fp.NeighborsTransformer, KNeighborsTransformer)
    )
    for graph in lambda model: model.transform(X), lambda model: model.kneighbors_graph(mode=mode):
        assert_array_equal(graph(ours).indices, graph(theirs).indices)
        assert_allclose(graph(ours).data, graph(theirs).data, atol=1e-7)


def test_isomap_runs_on_the_graph():
    chained = make_pipeline(fp.NeighborsTransformer(8), Isomap(n_neighbors=8, metric="precomputed"))
    assert_allclose(abs(chained.fit_transform(X)), abs(Isomap(n_neighbors=8).fit_transform(X)), atol=1e-6)


def test_recall_reaches_the_classifier_and_the_graph_and_survives_a_pickle():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(12_200, 12)) @ rng.normal(size=(12, 96))).astype(np.float32)
    (queries, rows), labels = np.split(rows, [200]), np.arange(12_000) % 50
    exact, graph = (fp.NeighborsTransformer(10, mode="connectivity", recall=r).fit(rows) for r in (1, 0.8))
    assert graph.transform(queries).multiply(exact.transform(queries)).sum() / 2000 > 0.75
    model = fp.KNNClassifier(10, smoothing=0.1, recall=0.8).fit(rows, labels)
    voters = model.explain(queries).indices
    assert exact.transform(queries)[np.arange(200)[:, None], voters].mean() > 0.75
    assert_array_equal(pickle.loads(pickle.dumps(model)).explain(queries).indices, voters)


@pytest.mark.parametrize("kind", [fp.KNNClassifier, fp.NeighborsTransformer])
def test_a_bad_recall_is_named(kind):
    with pytest.raises(ValueError, match="recall"):
        kind(recall=0).fit(X, y)
