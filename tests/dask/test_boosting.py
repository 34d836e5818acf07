"""Boosting by summed histograms must give one machine's trees."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

import fastprob as fp
from fastprob._models.boosting.forest import SAMPLE_ROWS
from fastprob._native.boosting import sampled_rows
from fastprob.dask import _boosting_rounds

CHUNKS = (131, 0, 2, 567, 300)

rng = np.random.default_rng(0)
numbers, kinds = rng.standard_normal((1000, 3)), rng.integers(4, size=1000)
encoded = (numbers + np.eye(4, 3)[kinds] + rng.gumbel(size=(1000, 3))).argmax(axis=1)
numbers[:100:3, 1] = np.nan  # Only the first chunk has gaps.
# One-hot columns share a bundle. A flag and its opposite tie, and may share one in some chunks only.
rare = (np.arange(1000) > 800) & (numbers[:, 0] > 0)
X = np.column_stack([np.eye(4)[kinds], numbers, rare, kinds != 1, ~rare, np.full(1000, np.nan)])
y = np.array(["ant", "bee", "cicada"])[encoded]
weights = np.where(np.arange(1000) < 60, 0, rng.integers(4, size=1000))


@pytest.fixture
def in_turn():
    with dask.config.set(scheduler="synchronous"):
        yield


def spread(values, chunks=CHUNKS):
    return None if values is None else da.from_array(values, chunks=(chunks, *values.shape[1:]))


def fit_both(X, y, weights=None, chunks=CHUNKS, **settings):
    local, model = (
        module.BoostedTreesClassifier(**{"n_estimators": 3} | settings) for module in (fp, fp.dask)
    )
    return model.fit(spread(X, chunks), spread(y, chunks), spread(weights, chunks)), local.fit(X, y, weights)


def assert_same_trees(model, local):
    ours, theirs = model._predictor.forest, local._predictor.forest
    for name in ("starts", "splits", "values"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert_array_equal(ours.binning.edges, theirs.binning.edges)
    assert_allclose(ours.covers, theirs.covers, rtol=1e-12)
    assert_allclose(ours.intercepts, theirs.intercepts, atol=1e-12)
    assert_allclose(model.feature_importances_, local.feature_importances_, atol=1e-12)
    assert_allclose(model.tuning_curve_["average_nll"], local.tuning_curve_["average_nll"], rtol=1e-12)
    assert (model.n_estimators_, model.max_leaf_nodes_) == (local.n_estimators_, local.max_leaf_nodes_)


CASES = {
    "defaults": (X, y, None, {}),
    "one member": (X, y, None, {"early_stopping": False, "min_samples_leaf": 3}),
    "stumps": (X, y, None, {"max_leaf_nodes": 2}),
    "no split": (X, y, None, {"min_samples_leaf": 600}),
    "monotone": (X, y == "ant", None, {"monotonic": {4: 1, 5: -1}, "early_stopping": False}),
    "float32": (X.astype(np.float32), y == "ant", None, {"random_state": 5}),
    "weights": (X, y, weights, {"class_weight": {"ant": 2.5, "bee": 1}}),
    "small weights": (X, y == "ant", weights / 64, {"early_stopping": False}),
    "balanced": (X, y == "ant", None, {"class_weight": "balanced"}),
    "a declared class": (X, y, None, {"classes": ["ant", "bee", "cicada", "drone"], "early_stopping": False}),
    "one class": (X, np.zeros(1000, int), None, {}),
    "copies": (X[np.arange(1000) % 700], y[np.arange(1000) % 700] == "ant", None, {}),
    "natural repeats": (np.sign(X[:, 4:7]), y == "ant", weights, {}),
    "own splits": (X, y == "ant", weights, {"cv": TimeSeriesSplit(3)}),
}


@pytest.mark.parametrize(("X", "y", "weights", "settings"), CASES.values(), ids=CASES)
def test_the_trees_of_one_machine(in_turn, X, y, weights, settings):
    assert_same_trees(*fit_both(X, y, weights, **settings))


def test_it_stops_at_the_same_round(in_turn):
    model, local = fit_both(X, y == "ant", n_estimators="auto", learning_rate=1, max_leaf_nodes=3)
    assert model.n_estimators_ < len(model.tuning_curve_["average_nll"])
    assert_same_trees(model, local)


def test_bins_from_a_sample_keep_a_rare_flag(in_turn, threads):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((140_000, 4), np.float32)
    unsampled = np.setdiff1d(np.arange(140_000), sampled_rows(140_000, SAMPLE_ROWS))
    X[:, 3] = np.isin(np.arange(140_000), unsampled[-500:])
    y = (X[:, 0] > X[:, 1] ** 2) ^ (X[:, 3] > 0)
    model, local = fit_both(X, y, chunks=(100_001, 39_999), n_estimators=1, early_stopping=False)
    assert 3 in model._predictor.forest.binning.columns
    assert_same_trees(model, local)


def test_trees_take_turns_where_histograms_are_large(in_turn, monkeypatch):
    monkeypatch.setattr(_boosting_rounds, "_MOST_HISTOGRAM_BYTES", 1)
    assert_same_trees(*fit_both(X, y, n_estimators=2, early_stopping=False, max_leaf_nodes=4))


@pytest.mark.parametrize("labels", [y, y == "ant"], ids=["three classes", "two classes"])
def test_frames_and_lazy_answers(in_turn, labels):
    frame = pd.DataFrame(X[:, :-1]).add_prefix("c").astype({"c7": bool, "c0": int})
    parts = dd.from_pandas(frame, npartitions=3)
    local = fp.BoostedTreesClassifier(2, early_stopping=False).fit(frame, labels)
    model = fp.dask.BoostedTreesClassifier(2, early_stopping=False).fit(parts, labels)
    served = pickle.loads(pickle.dumps(model.to_local()))
    assert type(served) is fp.BoostedTreesClassifier
    for method in ("predict_proba", "decision_function", "contributions"):
        expected = getattr(local, method)(frame)
        assert_allclose(getattr(model, method)(parts).compute(), expected, rtol=1e-14)
        assert_array_equal(getattr(served, method)(frame), expected)
    assert_array_equal(model.predict_list(parts, 2).compute(), local.predict_list(frame, 2))


def test_refusals(in_turn):
    model = fp.dask.BoostedTreesClassifier(1)
    text = dd.from_pandas(pd.DataFrame({"size": X[:, 4], "kind": y}), npartitions=2)
    with pytest.raises((TypeError, ValueError), match="kind"):
        model.fit(text, y)
    with pytest.raises(ValueError, match="monotonic needs two classes"):
        model.set_params(monotonic={0: 1}).fit(spread(X), y)
    assert not hasattr(model, "classes_")
