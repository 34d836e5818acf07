"""Logistic regression: fits of several shapes, the cost of tuning, memory, and serving."""

import importlib
import tracemalloc
from functools import cache, partial

import numpy as np
import pytest
from peers import libraries, one_at_a_time
from real_data import load

import fastprob as fp

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# The data set, its first rows, and whether the labels are merged into two classes.
SHAPES = {
    "small": ("satellite", 500, False),
    "binary": ("spam", 3000, False),
    "narrow": ("letter", 16_000, False),
    "tall": ("sentences", 110_000, True),
    "large": ("fashion", 10_000, False),
    "many-classes": ("sentences", 10_000, False),
    "wide": ("fashion", 300, True),
    "sparse": ("words", 20_000, False),
}
LAM = 1e-4
# A peer gets the loosest of these tolerances that brings it within PEER_GAP of fastprob's objective.
TOLERANCES = [1e-2, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6]
PEER_GAP = 1e-3


@cache
def rows(shape):
    data, n_rows, binary = SHAPES[shape]
    X, y = (part[:n_rows] for part in load(data)[:2])
    return X, y % 2 if binary else y


def name_of(shape):
    X, y = rows(shape)
    return f"{SHAPES[shape][0]} {X.shape[0]}x{X.shape[1]}, {len(np.unique(y))} classes"


def objective(model, X, y, l1_ratio):
    W = model.coef_.astype("f8")
    penalty = l1_ratio * abs(W).sum() + (1 - l1_ratio) / 2 * (W * W).sum()
    return fp.metrics.average_nll(y, fp.predict_distribution(model, X)) + LAM * penalty


def model_of(library, shape, l1_ratio=0):
    X, y = rows(shape)
    ours = fp.LogisticRegression(LAM, l1_ratio=l1_ratio, standardize=False)
    if library == "fastprob":
        return ours
    package, solver = library.split("-", 1)
    peer = importlib.import_module(f"{package}.linear_model").LogisticRegression
    enough = (1 + PEER_GAP) * objective(ours.fit(X, y), X, y, l1_ratio)
    for tol in TOLERANCES:
        model = peer(C=1 / (LAM * len(y)), l1_ratio=l1_ratio, solver=solver, tol=tol, max_iter=1000)
        if objective(model.fit(X, y), X, y, l1_ratio) <= enough:
            return model
    pytest.skip(f"{library} does not come near the optimum")


@libraries("fastprob", "sklearn-newton-cg", "sklearn-newton-cholesky", "sklearnex-lbfgs")
@pytest.mark.parametrize("shape", SHAPES)
def test_fit(race, library, shape):
    X, y = rows(shape)
    if library.endswith("cholesky") and X.shape[1] * (y.max() + 1) > 1000:
        pytest.skip("too many parameters for a full Hessian")
    fit = partial(model_of(library, shape).fit, X, y)
    race(f"logistic fit: {name_of(shape)}", fit, rounds=3 if X.size < 1e6 else 1, rows=len(y))


@libraries("fastprob", "sklearn-liblinear")
@pytest.mark.parametrize("shape", ["binary", "wide"])
def test_fit_with_l1(race, library, shape):
    X, y = rows(shape)
    fit = partial(model_of(library, shape, l1_ratio=1).fit, X, y)
    race(f"logistic fit with L1: {name_of(shape)}", fit, rounds=3, rows=len(y))


@libraries("fastprob-auto", "fastprob-chosen")
@pytest.mark.parametrize("shape", ["small", "tall", "narrow", "sparse"])
def test_tuning(race, library, shape):
    """The search for `lam` should take at most six times as long as a fit at the value that it finds."""
    X, y = rows(shape)
    lam = "auto" if library == "fastprob-auto" else fp.LogisticRegression().fit(X, y).lam_
    race(
        f"logistic tuning: {name_of(shape)}",
        partial(fp.LogisticRegression(lam).fit, X, y),
        rounds=1,
        rows=len(y),
    )


@pytest.mark.parametrize("shape", ["tall", "large"])
def test_a_fit_copies_no_rows(shape):
    X, y = rows(shape)
    model = model_of("fastprob", shape)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


@libraries("fastprob", "sklearn-lbfgs")
@pytest.mark.parametrize("n_queries", [1, 10_000])
def test_predict(race, library, n_queries):
    X, y = rows("narrow")
    predict = model_of(library, "narrow").fit(X, y).predict_proba
    call = one_at_a_time(predict, X) if n_queries == 1 else partial(predict, X[:n_queries])
    race(f"logistic predict: {n_queries} rows of letter, 26 classes", call, queries=n_queries)
