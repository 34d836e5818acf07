"""Growing a tree and predicting with it."""

from functools import partial

import pytest
from peers import libraries, one_at_a_time
from real_data import load
from sklearn.tree import DecisionTreeClassifier

import fastprob as fp

# The data set, its first rows, and max_depth.
SHAPES = {
    "bytes": ("fashion", 10_000, 10),
    "continuous": ("sentences", 3000, 10),
    "long": ("shuttle", 43_500, None),
    "many-classes": ("letter", 16_000, None),
    "sparse": ("spam", 3000, None),
    "wide": ("fashion", 200, None),
    "tiny": ("shuttle", 150, None),
}


def table(shape):
    data, n_rows, _ = SHAPES[shape]
    return load(data).X[:n_rows], load(data).y[:n_rows]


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
    job = f"tree fit: {SHAPES[shape][0]} {len(X)}x{X.shape[1]}, max_depth={SHAPES[shape][-1]}"
    race(job, partial(tree(library, shape).fit, X, y), rounds=rounds, elements=X.size)


@libraries("fastprob", "sklearn")
@pytest.mark.parametrize("n_rows", [1, 16_000])
def test_predict(race, library, n_rows):
    X, y = table("many-classes")
    predict = tree(library, "many-classes").fit(X, y).predict_proba
    call = one_at_a_time(predict, X) if n_rows == 1 else partial(predict, X[:n_rows])
    race(f"tree predict: {n_rows} rows of letter, 26 classes", call, rows=n_rows)
