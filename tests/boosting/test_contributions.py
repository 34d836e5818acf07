"""TreeSHAP against the definition of Shapley values."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastprob as fp


def expected_scores(forest, row, known):
    """Follow the row at splits on the `known` columns of the matrix, and average by cover at the others."""
    scores, binning = forest.intercepts.copy(), forest.binning
    for tree, start in enumerate(forest.starts[:-1]):
        end = forest.starts[tree + 1]
        values, covers = (x[start + tree : end + tree + 1].copy() for x in (forest.values, forest.covers))
        for new in range(end - start, 0, -1):  # Undo the splits, the latest first.
            split = forest.splits[start + new - 1]
            old, j = split["leaf"], split["column"]
            share = covers[new] / (covers[old] + covers[new])
            if binning.columns[j] in known:
                edges, x = binning.edges[binning.starts[j] : binning.starts[j + 1]], row[binning.columns[j]]
                index = len(edges) + 1 if np.isnan(x) else (edges < x).sum()
                in_set = np.unpackbits(split["set"], bitorder="little")[index]
                share = float(in_set if split["is_categorical"] else split["first"] <= index <= split["last"])
            values[old] += share * (values[new] - values[old])
            covers[old] += covers[new]
        scores[tree % len(scores)] += values[0]
    return scores


@pytest.mark.parametrize("n_classes", [2, 3])
def test_against_all_coalitions(n_classes, tier):
    rng = np.random.default_rng(0)
    a, b, kind, day = (
        rng.normal(size=500),
        rng.normal(size=500),
        rng.integers(5, size=500),
        rng.integers(400, size=500),
    )
    y = (a * b + (kind % 2) * (day % 7 > 3) + day / 300 + a).argsort().argsort() * n_classes // 500
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    X = pd.DataFrame({"when": when, "b": np.where(b > 1, np.nan, b), "kind": [f"k{i}" for i in kind], "a": a})
    model = fp.BoostedTreesClassifier(2, max_leaf_nodes=24, min_samples_leaf=5, early_stopping=False).fit(
        X, y
    )
    parts = model.contributions(X[:20])
    assert parts.shape == ((20, 5) if n_classes == 2 else (20, 3, 5))
    assert_allclose(parts.sum(-1), model.decision_function(X[:20]), atol=1e-12)
    assert_allclose(parts[0, ..., -1], model.decision_function(X).mean(0), atol=1e-12)

    sources = np.array([column.source for column in model._columns()])
    coalitions = [frozenset(some) for size in range(5) for some in combinations(range(4), size)]
    for i in 0, 7, 19:
        row, forest = model._queries(X)[i], model._predictor.forest
        worth = {
            s: expected_scores(forest, row, np.flatnonzero(np.isin(sources, list(s)))) for s in coalitions
        }
        for player in range(4):
            others = [s for s in coalitions if player not in s]
            shapley = sum((worth[s | {player}] - worth[s]) / (4 * comb(3, len(s))) for s in others)
            assert_allclose(parts[i, ..., player], shapley.squeeze(), atol=1e-12)


def test_deep_trees_of_many_columns_add_up():
    X = np.eye(60).repeat(np.arange(60) + 2, 0)
    y = X @ (np.arange(60) % 2)
    model = fp.BoostedTreesClassifier(2, max_leaf_nodes=256, min_samples_leaf=1, early_stopping=False).fit(
        X, y
    )
    assert model._predictor.depth >= 25
    assert_allclose(model.contributions(X[::40]).sum(1), model.decision_function(X[::40]), atol=1e-10)
