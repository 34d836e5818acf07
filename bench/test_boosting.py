"""Boosted trees beside the boosting libraries: at equal settings, and default against default."""

from functools import cache, partial

import numpy as np
import pytest
from peers import libraries
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import fastprob as fp

# rows, numeric columns, their distinct values (None: continuous), one-hot columns, classes
SHAPES = {
    "one-hot": (200_000, 16, None, 96, 2),
    "many-classes": (16_000, 16, 16, 0, 26),
    "tenth": (100_000, 28, None, 0, 2),
    "million": (1_000_000, 28, None, 0, 2),
}
N_QUERIES = 50_000


@cache
def table(shape):
    """Return training rows and labels, then test ones. The label depends on products of columns."""
    n_rows, n_numeric, n_values, n_one_hot, n_classes = SHAPES[shape]
    rng, n = np.random.default_rng(0), n_rows + N_QUERIES
    X = rng.standard_normal((n, n_numeric), "f4")
    score = (X[:, :6] * np.tanh(X[:, 6:12])).sum(axis=1) + X[:, 12] + 0.5 * rng.logistic(size=n)
    parts = [np.floor(X * n_values / 6) if n_values else X]
    for _ in range(n_one_hot // 24):
        levels = rng.integers(24, size=n)
        score += rng.normal(0, 0.3, 24)[levels]
        parts.append(np.eye(24, dtype="f4")[levels])
    X, y = np.hstack(parts), score.argsort().argsort() * n_classes // n
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def booster(library):
    """100 rounds of 31 leaves on 255 bins, at a learning rate of 0.1."""
    if library == "lightgbm":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(verbose=-1)
    if library == "xgboost":
        from xgboost import XGBClassifier

        return XGBClassifier(learning_rate=0.1, max_leaves=31, max_depth=0, grow_policy="lossguide")
    if library == "sklearn":
        return HistGradientBoostingClassifier(early_stopping=False)
    return fp.BoostedTreesClassifier(100, learning_rate=0.1, max_leaf_nodes=31, early_stopping=False)


def loss(model, X, y):
    return float(fp.metrics.average_nll(y, fp.predict_distribution(model, X)))


@libraries("fastprob", "lightgbm", "xgboost", "sklearn")
@pytest.mark.parametrize("shape", SHAPES)
def test_fit(race, benchmark, library, shape):
    X, y, queries, truth = table(shape)
    model = booster(library)
    race(f"boosting fit {shape}", partial(model.fit, X, y), rounds=1, elements=X.size)
    benchmark.extra_info["average_nll"] = loss(model, queries, truth)


@libraries("fastprob", "xgboost", "daal4py")
@pytest.mark.parametrize("n_rows", [1, N_QUERIES])
def test_predict(race, library, n_rows):
    X, y, queries, _ = table("one-hot")
    model = booster(library.replace("daal4py", "xgboost")).fit(X[:50_000], y[:50_000])
    if library == "daal4py":
        from daal4py.mb import convert_model

        model = convert_model(model.get_booster())
    race(f"boosting predict {n_rows} rows", partial(model.predict_proba, queries[:n_rows]), rows=n_rows)


@libraries("fastprob", "catboost")
@pytest.mark.parametrize("name", ["cancer", "digits", "one-hot"])
def test_defaults(race, benchmark, library, name):
    if name == "one-hot":
        X, y, queries, truth = (part[:40_000] for part in table(name))
    else:
        X, y = (load_breast_cancer if name == "cancer" else load_digits)(return_X_y=True)
        X, queries, y, truth = train_test_split(X, y, stratify=y, random_state=0)
    model = fp.BoostedTreesClassifier()
    if library == "catboost":
        from catboost import CatBoostClassifier

        model = CatBoostClassifier(verbose=0, allow_writing_files=False)
    race(f"boosting defaults {name}", partial(model.fit, X, y), rounds=1, elements=X.size)
    benchmark.extra_info["average_nll"] = loss(model, queries, truth)
