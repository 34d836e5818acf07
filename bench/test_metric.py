"""Learning a metric, beside scikit-learn's neighbourhood components analysis."""

from functools import partial

import numpy as np
import pytest
from peers import libraries
from real_data import load
from sklearn.neighbors import NeighborhoodComponentsAnalysis

import fastprob as fp

# The peer holds several matrices of rows by rows.
N_ROWS = 3000
# The peer stops where the accuracy of 1-NN on the test rows first stops rising.
PEER_ITERATIONS = {"letter": 4, "spam": 2}


@pytest.mark.parametrize("data", PEER_ITERATIONS)
@libraries("fastprob", "sklearn")
def test_learning_a_metric(race, library, data, record_property):
    X, y, Q, truth = load(data)
    X, y = X[:N_ROWS], y[:N_ROWS]
    peer = NeighborhoodComponentsAnalysis(max_iter=PEER_ITERATIONS[data])
    learner = fp.MetricLearner() if library == "fastprob" else peer
    race(f"learned metric: {data} {len(X)}x{X.shape[1]}", partial(learner.fit, X, y), rounds=3, rows=len(X))
    accuracy = fp.KNNClassifier(1).fit(learner.transform(X), y).score(learner.transform(Q), truth)
    record_property("accuracy", accuracy)
    assert accuracy > fp.KNNClassifier(1).fit(X, y).score(Q, truth)


@pytest.mark.parametrize("n_rows", [10_000, 100_000, 1_000_000])
@libraries("fastprob")
def test_many_rows(race, library, n_rows):
    X = np.random.default_rng(0).standard_normal((n_rows, 20), np.float32)
    fit = partial(fp.MetricLearner().fit, X, X[:, 0] * X[:, 1] > 0)
    learner = race(f"learned metric: 2 of 20 columns count, {n_rows} rows", fit, rounds=1, rows=n_rows)
    assert learner.feature_importances_[:2].sum() > 0.9
