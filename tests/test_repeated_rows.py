"""Every model tunes itself as well on repeated rows as on distinct ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fastprob as fp

MODELS = pytest.mark.parametrize("name", ["TreeClassifier", "MLPClassifier", "BoostedTreesClassifier"])


def rows(n, seed=0, intercept=0.0, noise=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2 + noise))
    return X, (rng.random(n) < expit(X[:, 0] - X[:, 1] + intercept)).astype(int)


def loss(model, X, y, weights=None):
    return fp.metrics.average_nll(y, model.predict_distribution(X), sample_weight=weights)


@MODELS
@pytest.mark.parametrize("times", [2, 10])
def test_copies_of_every_row(name, times):
    X, y = rows(400, noise=10)
    once, often = (getattr(fp, name)().fit(X.repeat(n, 0), y.repeat(n)) for n in (1, times))
    test = rows(3000, 1, noise=10)
    assert loss(often, *test) < loss(once, *test) + 0.04


@MODELS
def test_an_oversampled_class(name):
    (X, y), (queries, truth) = rows(1500, 0, -3), rows(5000, 1, -3)
    picks = np.r_[: len(y), np.flatnonzero(y).repeat(10)]
    assert loss(getattr(fp, name)().fit(X[picks], y[picks]), queries, truth, 1 + 10 * truth) < 0.66


@MODELS
def test_a_table_of_counts(name):
    doses, shares = np.array([[0.0], [1], [2], [3]]), np.array([0.1, 0.3, 0.6, 0.9])
    counts = np.r_[1 - shares, shares].round(1) * 10_000
    model = getattr(fp, name)().fit(np.tile(doses, (2, 1)), np.repeat([0, 1], 4), counts.round())
    assert_allclose(
        model.predict_proba(doses)[:, 1], shares, atol=0.045
    )  # 3 standard errors of a held-out tenth


@MODELS
def test_natural_repeats_of_a_rule_that_neighbours_contradict(name):
    X = np.random.default_rng(0).integers(2, size=(1000, 3))
    assert loss(getattr(fp, name)().fit(X, X.sum(1) % 2), X, X.sum(1) % 2) < 0.1


def test_the_constant_reads_counts():
    model = fp.ConstantClassifier().fit([[0], [0]], ["no", "yes"], [900, 100])
    spelled_out = fp.ConstantClassifier().fit(np.zeros((1000, 1)), ["no"] * 900 + ["yes"] * 100)
    assert_allclose(model.predict_proba([[0]]), spelled_out.predict_proba([[0]]))
    assert_allclose(model.predict_proba([[0]]), [[0.9, 0.1]], atol=0.01)


def test_the_constant_sees_through_copies():
    X, y = rows(12)[0], np.arange(12) // 4 % 2 + (np.arange(12) == 0) * 2
    once, often = (fp.ConstantClassifier().fit(X.repeat(n, 0), y.repeat(n)) for n in (1, 5))
    assert_allclose(often.predict_proba(X), once.predict_proba(X), atol=0.03)


@pytest.mark.parametrize("settings", [{}, {"shrinkage": 10}, {"criterion": "gini"}])
@pytest.mark.parametrize("times", [1, 3])
def test_a_weak_dummy_outranks_noise_in_a_tree(settings, times):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=5000), rng.integers(2, size=5000), rng.normal(size=(5000, 4))]
    y = rng.random(5000) < expit(X[:, 0] + X[:, 1])
    importances = fp.TreeClassifier(**settings).fit(X.repeat(times, 0), y.repeat(times)).feature_importances_
    assert importances[2:].sum() < 0.05 < importances[1] < importances[0]
    assert_allclose(importances.sum(), 1)
