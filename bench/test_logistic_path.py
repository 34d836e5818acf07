"""Lasso paths of logistic regression, and the choice among them by cross-validation, beside glmnet."""

from functools import cache, partial

import numpy as np
import pytest
from peers import libraries
from real_data import load

import fastprob as fp

# The data set, its first rows, and the last penalty as a share of the least that leaves no coefficient.
SHAPES = {
    "wide": ("fashion", 500, 0.02),
    "sparse": ("words", 20_000, 0.01),
    "tall": ("sentences", 20_000, 0.02),
    "small": ("spam", 3000, 0.002),
}
N_LAMS, GAP = 20, 1e-3
# glmnet gets the loosest of these tolerances that brings each fit within GAP of its optimum.
TOLERANCES = [1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7, 1e-8]


@cache
def problem(shape):
    data, n_rows, lowest = SHAPES[shape]
    X, y = (part[:n_rows] for part in load(data)[:2])
    X, y = (X / X.std(axis=0) if data == "spam" else X).astype("f8"), y % 2
    return X, y, abs(X.T @ (y - y.mean())).max() / len(y) * np.geomspace(0.9, lowest, N_LAMS)


def name_of(shape):
    return "{} {}x{}".format(SHAPES[shape][0], *problem(shape)[0].shape)


def objectives(shape, coef, intercept):
    X, y, lams = problem(shape)
    losses = np.logaddexp(0, (1 - 2 * y)[:, None] * (X @ coef.T + intercept))
    return losses.mean(axis=0) + lams * abs(coef).sum(axis=1)


@cache
def optima(shape):
    path = fp.logistic_path(*problem(shape), standardize=False, tol=1e-7)
    return objectives(shape, path.coef[:, 0], path.intercept[:, 0])


@cache
def glmnet_fit(shape):
    """Return a call that fits the path, given the number of folds. It has X by columns already."""
    from glmnet import LogitNet

    X, y, lams = problem(shape)
    X = np.asfortranarray(X) if isinstance(X, np.ndarray) else X.tocsc()

    def fit(tol, n_folds):
        model = LogitNet(lambda_path=lams, standardize=False, n_splits=n_folds, tol=tol, n_jobs=-1)
        return model.fit(X, y)

    for tol in TOLERANCES:
        model = fit(tol, 0)
        if (
            objectives(shape, model.coef_path_[0].T, model.intercept_path_[0]) < (1 + GAP) * optima(shape)
        ).all():
            return partial(fit, tol)
    pytest.skip("glmnet does not come near the optimum")


@libraries("fastprob", "glmnet")
@pytest.mark.parametrize("shape", SHAPES)
def test_path(race, library, shape):
    if library == "glmnet":
        fit = partial(glmnet_fit(shape), 0)
    else:
        fit = partial(fp.logistic_path, *problem(shape), standardize=False, tol=GAP)
        path = fit()
        assert (objectives(shape, path.coef[:, 0], path.intercept[:, 0]) < (1 + GAP) * optima(shape)).all()
    race(f"logistic lasso path of {N_LAMS} fits: {name_of(shape)}", fit, rounds=3)


@libraries("fastprob", "glmnet")
@pytest.mark.parametrize("shape", ["wide", "sparse"])
def test_cross_validation(race, library, shape):
    """Each searches in its own way: glmnet fits the whole path, and fastprob walks downhill from a guess."""
    ours = partial(fp.LogisticRegression(l1_ratio=1, standardize=False, cv=5).fit, *problem(shape)[:2])
    fit = partial(glmnet_fit(shape), 5) if library == "glmnet" else ours
    race(f"logistic lasso by 5-fold cross-validation: {name_of(shape)}", fit, rounds=2)
