"""Wide rows are fitted in their span, which must change nothing but the time."""

import numpy as np
import pytest
from linear.cases import make_rows, objective
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

import fastprob as fp
from fastprob._estimator.training import TrainingSet
from fastprob._models.linear import planner
from fastprob._models.linear.fitting import Fitter
from fastprob._models.linear.shard import Shard
from fastprob._models.linear.span import span_if_quicker


def fit_both_ways(X, y, weights=None, **settings):
    model, data = fp.LogisticRegression(**settings).fit(X, y, weights), TrainingSet(X, np.unique(y), y, None)
    with planner.force("no span"):
        plain = fp.LogisticRegression(**settings, tol=1e-9, max_iter=5000).fit(X, y, weights)
    return (
        model,
        plain,
        span_if_quicker(data, Fitter(Shard(data), model._settings(), print), print) is not None,
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_same_optimum(tier, dtype, n_classes, standardize, fit_intercept):
    X, y = make_rows(70, 1100, n_classes, correlation=0.9)
    X = (X * np.geomspace(0.3, 3, 1100) + 0.5).astype(dtype)
    X[:, 7], X[:, 8], X[11], X[12] = 2, 0, X[10], X[10]
    weights = np.random.default_rng(0).integers(0, 4, 70)
    model, plain, in_span = fit_both_ways(
        X, y, weights, lam=0.1, standardize=standardize, fit_intercept=fit_intercept
    )
    assert in_span
    assert_allclose(model.coef_, plain.coef_, atol=0.01 * abs(plain.coef_).max())
    assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=3e-3)
    assert_array_equal(model.coef_[:, 8], 0)


@pytest.mark.parametrize(("scale", "kept"), [(1e4, True), (1e9, False), (1e120, False)])
def test_one_huge_column_does_not_drown_the_others(scale, kept):
    X, y = make_rows(60, 900, 2)
    X[:, 0] *= scale
    model, plain, in_span = fit_both_ways(X, y, lam=0.01, standardize=False)
    assert in_span == kept
    assert objective(model, X, y, 0.01) / objective(plain, X, y, 0.01) - 1 < 1e-4


@pytest.mark.parametrize("cv", [None, KFold(3)])
@pytest.mark.parametrize("scale", [1, 1e9])
def test_tuning_finds_the_same_strength(cv, scale):
    X, y = make_rows(150, 600, 3, correlation=0.99, signal=6)
    X[:, 0] *= scale
    model, plain, in_span = fit_both_ways(X, y, cv=cv, standardize=False)
    assert in_span
    assert model.lam_ == pytest.approx(plain.lam_, rel=0.3)


def test_threads_change_no_bit():
    X, y = make_rows(130, 2100, 3)
    models = []
    for n_threads in 1, 3:
        fp.set_num_threads(n_threads)
        models.append(fp.LogisticRegression(0.01).fit(X, y))
    assert_array_equal(models[0].coef_, models[1].coef_)
