"""MetricLearner, and the classifiers' metric="learned"."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastprob as fp
from fastprob._models.knn.metric.objective import FLOOR, Rows, average_loss, gradient
from fastprob._models.knn.metric.sampling import Sampler

CLASSIFIERS = [fp.KNNClassifier, fp.SoftKNNClassifier]


def table(n, d=12, seed=0, slope=4.0):
    """Only column 0 tells the label."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, (rng.random(n) < expit(slope * X[:, 0])).astype(int)


def nll(model, X, y):
    return fp.metrics.average_nll(y, model.predict_distribution(X))


def random_rows(n, d, rng, dtype=np.float64):
    labels, groups = rng.integers(3, size=n, dtype=np.int32), np.arange(n, dtype=np.int32) // 2
    X, weights, own_shares = rng.normal(size=(n, d)), rng.uniform(0.5, 2, n), rng.choice([0, 0.5], n)
    return Rows(X.astype(dtype), labels, groups, weights.astype(dtype), own_shares.astype(dtype))


def reference_loss(W, queries, keys):
    votes = softmax(-cdist(queries.X @ W, keys.X @ W, "sqeuclidean"), axis=1) * keys.weights
    votes *= np.where(queries.groups[:, None] == keys.groups, queries.own_shares[:, None], 1)
    shares = (votes * (queries.labels[:, None] == keys.labels)).sum(axis=1) / votes.sum(axis=1)
    return -np.average(np.log(shares + FLOOR), weights=queries.weights)


@pytest.mark.parametrize(
    ("n_queries", "n_keys", "d", "width"), [(1, 3, 1, 1), (33, 530, 5, 3), (9, 70, 3, 37)]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 1e-4)])
def test_the_gradient_matches_finite_differences(tier, n_queries, n_keys, d, width, dtype, tolerance):
    rng = np.random.default_rng(0)
    queries, keys = random_rows(n_queries, d, rng, dtype), random_rows(n_keys, d, rng, dtype)
    W = (rng.normal(size=(d, width)) / np.sqrt(width)).astype(dtype)
    slopes, exact = gradient(W, queries, keys) / queries.weights.sum(), W.astype(float)
    assert average_loss(W, queries, keys) == pytest.approx(
        reference_loss(exact, queries, keys), abs=tolerance
    )
    for step in 1e-5 * np.eye(W.size).reshape(-1, d, width)[:: 1 + W.size // 16]:
        rise = reference_loss(exact + step, queries, keys) - reference_loss(exact - step, queries, keys)
        assert slopes[step > 0].item() == pytest.approx(rise / 2e-5, abs=tolerance)


def test_a_query_without_voters_does_not_pull():
    rows = random_rows(2, 3, np.random.default_rng(0))._replace(own_shares=np.zeros(2))
    assert average_loss(np.eye(3), rows, rows) == pytest.approx(-np.log(FLOOR))
    assert not gradient(np.eye(3), rows, rows).any()


def test_samples_favour_a_rare_class_and_keep_its_weight():
    rng = np.random.default_rng(0)
    rows = random_rows(5000, 1, rng)._replace(labels=(np.arange(5000) < 25).astype(np.int32))
    sampler = Sampler(rows, np.arange(5000), rows.weights, 500, rng)
    samples = [sampler.draw() for _ in range(100)]
    assert np.mean([sample.labels for sample in samples]) > 0.05
    share = np.mean([sample.weights @ sample.labels for sample in samples])
    assert share == pytest.approx(np.average(rows.labels, weights=rows.weights), rel=0.02)


def test_scikit_learns_checks():
    sampled = {"check_sample_weight_equivalence_on_dense_data": "Rows are held out and drawn at random."}
    check_estimator(fp.MetricLearner(), expected_failed_checks=sampled, on_skip=None)


def test_the_number_of_threads_changes_no_bit():
    X, y = table(6000, 70)
    maps = []
    for count in (1, 3):
        fp.set_num_threads(count)
        maps.append(fp.MetricLearner(8).fit(X, y).components_)
    np.testing.assert_array_equal(*maps)


def test_transform_is_the_published_map_and_ignores_units():
    X, y = table(400)
    learner = fp.MetricLearner(3).fit(X, y)
    np.testing.assert_allclose(
        learner.transform(X), (X - learner.center_) @ learner.components_.T, atol=1e-12
    )
    other = (X + 100) * np.geomspace(1e-100, 1e100, X.shape[1])
    np.testing.assert_allclose(fp.MetricLearner(3).fit_transform(other, y), learner.transform(X), atol=1e-3)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_noise_columns_and_a_sentinel_are_ignored(kind):
    (X, y), (Q, truth) = table(2000, 30), table(2000, 30, seed=1)
    X[::50, 0], X[7, 3] = -999, 1e300
    model = kind(metric="learned").fit(X, y)
    assert nll(model, Q, truth) < fp.metrics.average_nll(truth, expit(np.outer(Q[:, 0], [-4, 4]))) + 0.05


def test_an_interaction_is_found():
    X = table(1000)[0]
    assert fp.MetricLearner().fit(X, X[:, 2] * X[:, 5] > 0).feature_importances_[[2, 5]].sum() > 0.9


def test_weights_decide_what_is_learned():
    X = table(1000, 4)[0]
    first = np.arange(1000) < 500
    y = np.where(first, X[:, 0], X[:, 1]) > 0
    for column, weights in enumerate([np.where(first, 1.5, 0.01), np.where(first, 0, 1e-20)]):
        assert fp.MetricLearner().fit(X, y, weights).feature_importances_[column] > 0.8


@pytest.mark.parametrize("slope", [0, 1, 4])
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_no_harm_on_200_rows(kind, slope):
    (X, y), (Q, truth) = table(200, 25, slope=slope), table(3000, 25, 1, slope)
    scaler = StandardScaler().fit(X)
    plain = nll(kind().fit(scaler.transform(X), y), scaler.transform(Q), truth)
    assert nll(kind(metric="learned").fit(X, y), Q, truth) < plain + 0.01


def test_tuning_is_on_rows_that_the_map_has_not_seen():
    (X, y), (Q, truth) = table(300, 60), table(3000, 60, seed=1)
    model = fp.SoftKNNClassifier(metric="learned").fit(X, y)
    learner = model.metric_learner_
    naive = fp.SoftKNNClassifier().fit(learner.transform(X), y)
    assert nll(model, Q, truth) < nll(naive, learner.transform(Q), truth)
    assert model.tuning_curve_["average_nll"].min() > naive.tuning_curve_["average_nll"].min() + 0.05


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_copies_are_held_out_together(kind):
    (X, y), (Q, truth) = table(300, slope=1), table(2000, seed=1, slope=1)
    copied = kind(metric="learned").fit(X.repeat(4, axis=0), y.repeat(4))
    assert nll(copied, Q, truth) < nll(kind(metric="learned").fit(X, y), Q, truth) + 0.03


@pytest.mark.parametrize("added_up", [False, True])
def test_natural_repeats_are_heard(added_up):
    rng = np.random.default_rng(0)
    chances, X = rng.choice([0.1, 0.9], (5, 5, 5)), rng.integers(5, size=(6000, 3))
    y = (rng.random(6000) < chances[tuple(X.T)]).astype(int)
    rows, counts = np.c_[X, y][:4000], None
    if added_up:
        rows, counts = np.unique(rows, axis=0, return_counts=True)
    model = fp.SoftKNNClassifier(metric="learned").fit(rows[:, :3], rows[:, 3], counts)
    assert nll(model, X[4000:], y[4000:]) < 0.36  # The entropy is 0.325.
    assert pickle.loads(pickle.dumps(model)).familiarity([[0.5, 0.5, 0.5]]) < 0.01


def test_cv_keeps_near_copies_together():
    (X, y), (Q, truth) = table(150, slope=1), table(2000, seed=1, slope=1)
    X, y, groups = X.repeat(4, axis=0) + 1e-3 * table(600)[0], y.repeat(4), np.arange(600) // 4
    model = fp.SoftKNNClassifier(metric="learned", cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    assert nll(model, Q, truth) < 0.7


def test_rows_are_added_and_forgotten_under_the_same_map():
    X, y = table(400)
    model = fp.SoftKNNClassifier(metric="learned").fit(X[:300], y[:300]).partial_fit(X[300:], y[300:])
    model.forget(np.arange(50))
    mapped = model.metric_learner_.transform(X)
    plain = fp.SoftKNNClassifier(model.bandwidth_, smoothing=model.smoothing_).fit(mapped[50:], y[50:])
    np.testing.assert_allclose(model.predict_proba(X), plain.predict_proba(mapped), rtol=1e-3)
    np.testing.assert_array_equal(model.kneighbors(X[50:], 1)[1].ravel(), np.arange(50, 400))
    np.testing.assert_allclose(model.familiarity(X[:50]), plain.familiarity(mapped[:50]), atol=0.01)
    assert not hasattr(model.set_params(metric="cosine").fit(X, y), "metric_learner_")


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1.0, 2]], [0]),
        ([[1.0], [2]], [0, 1]),
        (np.ones((30, 2)), np.arange(30) % 2),
        (table(30)[0], np.zeros(30)),
        (table(30, 100)[0], np.arange(30)),
        (np.eye(2).repeat(5, axis=0), np.arange(10) // 5),
    ],
)
def test_tables_with_nothing_to_learn(kind, X, y):
    assert np.isfinite(kind(metric="learned").fit(X, y).predict_log_proba(X)).all()


def test_errors_name_the_cause():
    X, y = table(40)
    with pytest.raises(ValueError, match="n_components"):
        fp.MetricLearner(13).fit(X, y)
    with pytest.raises(ValueError, match="Call fit first"):
        fp.KNNClassifier(metric="learned").partial_fit(X, y)
    with pytest.raises(ValueError, match="learned"):
        fp.KNNClassifier(metric="learnt").fit(X, y)
    with pytest.raises(ValueError, match="MetricLearner"):
        pytest.importorskip("fastprob.dask").SoftKNNClassifier(metric="learned").fit(X, y)
