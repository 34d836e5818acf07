"""Boosted trees beside the boosting libraries: at equal settings, and default against default."""

from functools import cache, partial

import numpy as np
import pytest
from peers import libraries, one_at_a_time
from real_data import load

import fastprob as fp

# The data set, its first rows, and whether the labels are merged into two classes.
SHAPES = {
    "small": ("spam", 3000, False),
    "many-classes": ("letter", 16_000, False),
    "wide": ("sentences", 10_000, True),
    "long": ("interactions", 500_000, False),
}


@cache
def interactions(n_rows=500_000, n_queries=50_000):
    """Synthetic rows of 28 continuous columns, whose label depends on products of them."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows + n_queries, 28), "f4")
    y = (X[:, :6] * np.tanh(X[:, 6:12])).sum(axis=1) + X[:, 12] > 0.5 * rng.logistic(size=len(X))
    return X[:n_rows], y[:n_rows].astype(int), X[n_rows:], y[n_rows:].astype(int)


def table(shape):
    """Return training rows and labels, then test ones."""
    data, n_rows, binary = SHAPES[shape]
    X, y, queries, truth = interactions() if data == "interactions" else load(data)
    return (X[:n_rows], y[:n_rows] % 2, queries, truth % 2) if binary else (X, y, queries, truth)


def name_of(shape):
    X, y, _, _ = table(shape)
    return f"{SHAPES[shape][0]} {len(X)}x{X.shape[1]}, {y.max() + 1} classes"


def booster(library):
    """100 rounds of 31 leaves on 255 bins, at a learning rate of 0.1."""
    if library == "lightgbm":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(verbose=-1)
    if library == "xgboost":
        from xgboost import XGBClassifier

        return XGBClassifier(learning_rate=0.1, max_leaves=31, max_depth=0, grow_policy="lossguide")
    return fp.BoostedTreesClassifier(100, learning_rate=0.1, max_leaf_nodes=31, early_stopping=False)


def loss(model, X, y):
    return float(fp.metrics.average_nll(y, fp.predict_distribution(model, X)))


@libraries("fastprob", "lightgbm", "xgboost")
@pytest.mark.parametrize("shape", SHAPES)
def test_fit(race, benchmark, library, shape):
    X, y, queries, truth = table(shape)
    model = booster(library)
    race(f"boosting fit: {name_of(shape)}", partial(model.fit, X, y), rounds=1, elements=X.size)
    benchmark.extra_info["loss"] = loss(model, queries, truth)


@libraries("fastprob", "xgboost", "daal4py")
@pytest.mark.parametrize("n_rows", [1, 50_000])
def test_predict(race, library, n_rows):
    X, y, queries, _ = table("long")
    model = booster(library.replace("daal4py", "xgboost")).fit(X[:50_000], y[:50_000])
    if library == "daal4py":
        from daal4py.mb import convert_model

        model = convert_model(model.get_booster())
    call = (
        one_at_a_time(model.predict_proba, queries) if n_rows == 1 else partial(model.predict_proba, queries)
    )
    race(f"boosting predict: {n_rows} rows of interactions, 100 trees", call, rows=n_rows)


@libraries("fastprob", "catboost")
@pytest.mark.parametrize("name", ["spam", "satellite"])
def test_defaults(race, benchmark, library, name):
    X, y, queries, truth = load(name)
    model = fp.BoostedTreesClassifier()
    if library == "catboost":
        from catboost import CatBoostClassifier

        model = CatBoostClassifier(verbose=0, allow_writing_files=False)
    race(
        f"boosting defaults: {name} {len(X)}x{X.shape[1]}",
        partial(model.fit, X, y),
        rounds=1,
        elements=X.size,
    )
    benchmark.extra_info["loss"] = loss(model, queries, truth)
