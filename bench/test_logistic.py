"""Logistic regression: fits of several shapes, the cost of tuning, memory, and serving."""

import importlib
import tracemalloc
from functools import cache, partial

import numpy as np
import pytest
from peers import libraries
from scipy import sparse

import fastprob as fp

# Rows, columns, classes, the share of entries that are stored, and the float type.
SHAPES = {
    "small": (500, 10, 3, 1, "f8"),
    "tall": (100_000, 100, 2, 1, "f8"),
    "narrow": (20_000, 16, 26, 1, "f8"),
    "large": (20_000, 300, 10, 1, "f4"),
    "many-classes": (6000, 128, 100, 1, "f4"),
    "wide": (300, 10_000, 2, 1, "f4"),
    "sparse": (10_000, 10_000, 50, 0.002, "f8"),
}
LAM = 1e-4


@cache
def rows(shape):
    """Return labelled rows. Dense columns are correlated, with variances that fall off as in real data."""
    n, d, n_classes, density, dtype = SHAPES[shape]
    rng = np.random.default_rng(0)
    if density < 1:
        X = sparse.random_array((n, d), density=density, format="csr", dtype=dtype, random_state=rng)
    else:
        rank = min(d, 500)
        mixing = rng.standard_normal((rank, d)) / np.arange(1, rank + 1)[:, None] ** 0.75
        X = rng.standard_normal((n, rank), dtype) @ mixing.astype(dtype)
    scores = X @ rng.standard_normal((d, n_classes))
    return X, (3 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)


def model_of(library, n_rows, l1_ratio=0):
    if library == "fastprob":
        return fp.LogisticRegression(LAM, l1_ratio=l1_ratio, standardize=False)
    package, solver = library.split("-", 1)
    peer = importlib.import_module(f"{package}.linear_model").LogisticRegression
    return peer(
        C=1 / (LAM * n_rows), l1_ratio=l1_ratio, solver=solver, max_iter=100 if solver == "saga" else 1000
    )


def rounds_for(library, shape):
    """The peers take many seconds on all but the smallest shape."""
    return 3 if library == "fastprob" or shape == "small" else 1


def objective(model, X, y, l1_ratio=0):
    W = model.coef_.astype("f8")
    penalty = l1_ratio * abs(W).sum() + (1 - l1_ratio) / 2 * (W * W).sum()
    return fp.metrics.average_nll(y, fp.predict_distribution(model, X)) + LAM * penalty


@libraries("fastprob", "sklearn-lbfgs", "sklearn-newton-cg", "sklearnex-lbfgs")
@pytest.mark.parametrize("shape", SHAPES)
def test_fit(race, record_property, library, shape):
    """Each library stops at its default tolerance; the recorded objective shows where that is."""
    X, y = rows(shape)
    model = race(
        f"logistic fit, {shape}",
        partial(model_of(library, len(y)).fit, X, y),
        rounds=rounds_for(library, shape),
        rows=len(y),
    )
    record_property("objective", objective(model, X, y))


@pytest.mark.filterwarnings("ignore:The max_iter was reached")
@libraries("fastprob", "sklearn-saga")
@pytest.mark.parametrize("shape", ["small", "narrow"])
def test_fit_with_l1(race, record_property, library, shape):
    X, y = rows(shape)
    fit = partial(model_of(library, len(y), l1_ratio=1).fit, X, y)
    model = race(f"logistic fit with L1, {shape}", fit, rounds=rounds_for(library, shape), rows=len(y))
    record_property("objective", objective(model, X, y, l1_ratio=1))


@libraries("fastprob-auto", "fastprob-chosen")
@pytest.mark.parametrize("shape", ["small", "tall", "narrow", "sparse"])
def test_tuning(race, library, shape):
    """The search for `lam` should take at most six times as long as a fit at the value that it finds."""
    X, y = rows(shape)
    lam = "auto" if library == "fastprob-auto" else fp.LogisticRegression().fit(X, y).lam_
    race(f"logistic tuning, {shape}", partial(fp.LogisticRegression(lam).fit, X, y), rounds=3, rows=len(y))


@pytest.mark.parametrize("shape", ["tall", "large"])
def test_a_fit_copies_no_rows(shape):
    X, y = rows(shape)
    model = model_of("fastprob", len(y))
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


@libraries("fastprob", "sklearn-lbfgs")
@pytest.mark.parametrize("n_queries", [1, 10_000])
def test_predict(race, library, n_queries):
    X, y = rows("narrow")
    model = model_of(library, len(y)).fit(X, y)
    race(
        f"logistic predict, {n_queries} rows", partial(model.predict_proba, X[:n_queries]), queries=n_queries
    )
