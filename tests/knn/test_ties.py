"""Rows that tie at the k-th distance, against a plain count over all pairs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import fastprob as fp

each_weighting = pytest.mark.parametrize("weighting", ["uniform", "distance", "soft"])


def grid_rows(n, n_classes=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(4, size=(n, 3)).astype(float)
    return X, (X[:, 0].astype(int) + rng.integers(n_classes - 1, size=n)) % n_classes


def row_shares(squares, k, weighting, weights=1):
    """Each row's part in each query's vote, at bandwidth 1.5."""
    kth = np.sort(squares)[:, k - 1 : k]
    nearer, tied = squares < kth, squares == kth
    places = nearer + tied * (k - nearer.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)
    factors = {"uniform": 1, "distance": 1 / np.sqrt(squares + 1e-200), "soft": np.exp(-squares / 1.5**2)}
    votes = places * factors[weighting] * weights
    return votes / votes.sum(axis=1, keepdims=True)


@each_weighting
@pytest.mark.parametrize("k", [1, 2, 9, 150])
@pytest.mark.parametrize("n_classes", [3, 20])
@pytest.mark.parametrize("weights", [np.ones(150), np.linspace(0.5, 3, 150)], ids=["plain", "weighted"])
def test_tied_rows_share_the_remaining_places(weighting, k, n_classes, weights):
    X, y = grid_rows(150, n_classes)
    Q = np.r_[X[:20], X[:20] + 0.5, X[:5] + np.array([0.1, 0.23, 0.37])]
    want = row_shares(cdist(Q, X, "sqeuclidean"), k, weighting, weights)
    model = fp.KNNClassifier(k, weights=weighting, bandwidth=1.5, smoothing=0.1)
    model.fit(X, y, weights)
    probs = model.predict_proba(Q)
    assert_allclose(probs, 0.9 * want @ np.eye(n_classes)[y] + 0.1 / n_classes)
    assert_array_equal(model.predict(Q), probs.argmax(axis=1))
    for shown in model.explain(Q), model.explain(Q, 1), model.explain(Q, 150):
        assert_allclose(shown.shares, np.take_along_axis(want, shown.indices, 1), atol=1e-15)


@each_weighting
def test_the_order_of_the_rows_changes_nothing(weighting):
    X, y = grid_rows(500, 8)
    Q, order = np.r_[X[:30], X[:30] + 0.5], np.argsort(y)
    shuffled, by_label = (fp.KNNClassifier(weights=weighting).fit(X[rows], y[rows]) for rows in (..., order))
    assert_array_equal(shuffled.tuning_curve_["average_nll"], by_label.tuning_curve_["average_nll"])
    assert_allclose(shuffled.predict_proba(Q), by_label.predict_proba(Q), rtol=1e-12)
    assert_array_equal(shuffled.predict_list(Q, 5), by_label.predict_list(Q, 5))


@each_weighting
@pytest.mark.parametrize("repeats", [False, True], ids=["distinct", "natural"])
def test_tuning_shares_places_as_predictions_do(weighting, repeats):
    if repeats:
        X, y = grid_rows(900, 8)
    else:
        X = np.argwhere(np.ones((7, 7, 7))).astype(float)
        y = (X[:, 0] // 3 + np.random.default_rng(0).integers(2, size=len(X))).astype(int) % 3
    weights = np.where(y == 0, 2.5, 1)
    model = fp.KNNClassifier(weights=weighting, bandwidth=1.5, smoothing=0.1, class_weight={0: 2.5}).fit(X, y)
    squares = cdist(X, X, "sqeuclidean") + np.diag(np.full(len(X), np.inf))
    curve = model.tuning_curve_
    for k, loss in list(zip(curve["n_neighbors"], curve["average_nll"], strict=True))[::-4]:
        truth = (row_shares(squares, k, weighting, weights) * (y == y[:, None])).sum(axis=1)
        assert_allclose(loss, -np.average(np.log(0.9 * truth + 0.1 / len(model.classes_)), weights=weights))


def test_a_row_hidden_in_a_tie_does_not_vote_for_itself():
    X, y = np.arange(1.0, 41)[:, None] * [1, 0], np.arange(40) % 4 == 0  # One point, for cosine.
    curve = fp.KNNClassifier(2, metric="cosine").fit(X, y).tuning_curve_
    smoothing, truth = curve["smoothing"][0], np.where(y, 9, 29) / 39
    assert_allclose(curve["average_nll"][0], -np.log((1 - smoothing) * truth + smoothing / 2).mean())
