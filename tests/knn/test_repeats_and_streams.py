"""Self-tuning on repeated rows, and on rows that arrive in a stream."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fastprob as fp
from fastprob._models.knn.held_out import Source

each_kind = pytest.mark.parametrize("kind", [fp.KNNClassifier, fp.SoftKNNClassifier])


def noisy_rows(n, seed=0, intercept=0.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 3))
    return X, (rng.random(n) < expit(X @ [1.2, -1, 0] + intercept)).astype(int)


def loss(model, X, y, weights=None):
    return fp.metrics.average_nll(y, model.predict_distribution(X), sample_weight=weights)


def settings(model):
    return [getattr(model, name, None) for name in ("n_neighbors_", "bandwidth_", "smoothing_")]


X, y = noisy_rows(400)
TEST = noisy_rows(1000, 1)
COPIES = {
    "twice": np.tile(np.arange(400), 2),
    "20 times": np.arange(400).repeat(20),
    "bootstrap": np.random.default_rng(0).integers(400, size=800),
}


@each_kind
@pytest.mark.parametrize("rows", COPIES.values(), ids=COPIES)
def test_copies_do_not_flatter_the_model(kind, rows):
    once, copied = kind().fit(X, y), kind().fit(X[rows], y[rows])
    assert loss(copied, *TEST) < loss(once, *TEST) + 0.03
    assert abs(copied.tuning_curve_["average_nll"].min() - once.tuning_curve_["average_nll"].min()) < 0.04


@each_kind
def test_an_oversampled_class(kind):
    (X, y), (Q, truth) = noisy_rows(800, 0, -3), noisy_rows(2000, 1, -3)
    rows = np.r_[:800, np.random.default_rng(0).choice(np.flatnonzero(y), 800 - 2 * y.sum())]
    assert loss(kind().fit(X[rows], y[rows]), Q, truth, 1 / np.bincount(truth)[truth]) < 0.62


@each_kind
@pytest.mark.parametrize("as_weights", [True, False], ids=["counts", "rows"])
def test_natural_repeats_give_their_frequencies(kind, as_weights):
    X, y = np.tile([0.0, 1, 2, 3], 2)[:, None], np.repeat([0, 1], 4)
    counts = np.array([1903, 61, 1500, 211, 97, 139, 500, 1789])
    data = (X, y, counts) if as_weights else (X.repeat(counts, axis=0), y.repeat(counts))
    want = counts[4:] / (counts[:4] + counts[4:])
    assert_allclose(kind().fit(*data).predict_proba(X[:4])[:, 1], want, atol=0.01)


@each_kind
@pytest.mark.parametrize("labels", [[0, 0], [0, 1], [0, 0, 1]])
def test_rows_that_are_all_one_point(kind, labels):
    model = kind(classes=[0, 1]).fit(np.full((len(labels), 2), 0.3), labels)
    assert np.isfinite(model.tuning_curve_["average_nll"]).all()


@each_kind
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.filterwarnings("ignore:The least populated class")
def test_a_stream_is_tuned_as_it_grows(kind, start, cv):
    model = getattr(kind(cv=cv), start)(X[:1], y[:1])
    for rows in np.split(np.arange(1, 400), [2, 8, 26, 60, 80, 200]):
        model = pickle.loads(pickle.dumps(model)).partial_fit(X[rows], y[rows])
    assert settings(model) == settings(kind(cv=cv).fit(X, y))


@each_kind
def test_a_stream_is_tuned_a_logarithmic_number_of_times(kind):
    model = kind()
    curves = [model.partial_fit(X[i : i + 1], y[i : i + 1]).tuning_curve_ for i in range(100)]
    assert len(set(map(id, curves))) <= 6


@each_kind
def test_a_second_class_is_tuned_for(kind):
    order = np.argsort(y)
    model = kind().fit(X[order[:170]], y[order[:170]]).partial_fit(X[order[170:]], y[order[170:]])
    assert settings(model) == settings(kind().fit(X[order], y[order]))


@each_kind
def test_a_fit_keeps_its_values_and_says_when_they_are_stale(kind):
    model = kind().fit(X[:35], y[:35])
    tuned = settings(model)
    model.partial_fit(X[35:300], y[35:300])
    with pytest.warns(UserWarning, match="from 35 to 390"):
        model.partial_fit(X[300:390], y[300:390])
    assert settings(model.partial_fit(X[390:], y[390:])) == tuned


@pytest.mark.parametrize(("class_weight", "is_merged"), [(None, False), ("balanced", True)])
def test_a_stray_repeat_counts_only_if_it_is_heavy(class_weight, is_merged):
    X, y = noisy_rows(3000)
    X[1], y[:2] = X[0], 2
    records = fp.KNNClassifier(1, smoothing=0, class_weight=class_weight).fit(X, y)._records
    assert len(Source.leave_one_out(records).records) == 3000 - is_merged
