"""Growing a tree and predicting with it."""

from functools import cache, partial

import numpy as np
import pytest
from peers import libraries
from sklearn.tree import DecisionTreeClassifier

import fastprob as fp

# rows, columns, distinct values (None: continuous), classes, max_depth
SHAPES = {
    "bytes": (30_000, 400, 256, 10, 10),
    "binary": (200_000, 100, 2, 2, 10),
    "continuous": (100_000, 20, None, 2, None),
    "long": (200_000, 28, None, 2, 10),
    "many-classes": (20_000, 16, 16, 200, None),
    "wide": (200, 10_000, None, 3, None),
    "tiny": (150, 4, 30, 3, None),
}


@cache
def table(shape):
    n_rows, n_columns, n_values, n_classes, _ = SHAPES[shape]
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_columns), "f4")
    score = X[:, :8].sum(axis=1) + 0.2 * rng.standard_normal(n_rows)
    return np.floor(X * n_values) if n_values else X, score.argsort().argsort() * n_classes // n_rows


def tree(library, shape):
    if library == "sklearn":
        return DecisionTreeClassifier(criterion="entropy", max_depth=SHAPES[shape][-1])
    return fp.TreeClassifier(
        max_depth=SHAPES[shape][-1], shrinkage="auto" if library == "fastprob-auto" else 0
    )


@libraries("fastprob", "fastprob-auto", "sklearn")
@pytest.mark.parametrize("shape", SHAPES)
def test_fit(race, library, shape):
    X, y = table(shape)
    rounds = None if shape == "tiny" else 1 if library == "sklearn" else 3
    race(f"tree fit {shape}", partial(tree(library, shape).fit, X, y), rounds=rounds, elements=X.size)


@libraries("fastprob", "sklearn")
@pytest.mark.parametrize("n_rows", [1, 100_000])
def test_predict(race, library, n_rows):
    X, y = table("continuous")
    model = tree(library, "continuous").fit(X[:20_000], y[:20_000])
    race(f"tree predict {n_rows} rows", partial(model.predict_proba, X[:n_rows]), rows=n_rows)
