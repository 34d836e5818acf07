"""Repairing stored probabilities, and judging many of them."""

from functools import cache, partial

import numpy as np
import pytest
from peers import libraries
from real_data import load
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator

import fastprob as fp


class Stored(ClassifierMixin, BaseEstimator):
    """scikit-learn calibrates only a model. This one's probabilities are its features."""

    def fit(self, p, y):
        self.classes_ = np.arange(p.shape[1])
        return self

    def predict_proba(self, p):
        return p

    def predict(self, p):
        return p.argmax(axis=1)


def calibrator(library, method, p):
    if library != "sklearn":
        return fp.Calibrator("auto" if library == "fastprob-auto" else method)
    rows = np.arange(len(p))  # One split, so that it reads the stored predictions once.
    return CalibratedClassifierCV(FrozenEstimator(Stored().fit(p, None)), method=method, cv=[(rows, rows)])


@cache
def overconfident(n_rows, n_classes):
    """Probabilities whose right temperature is 2, and their labels."""
    logits = 3 * np.random.default_rng(0).standard_normal((n_rows, n_classes))
    y = fp.Distribution.from_logits(logits).sample(1)
    return fp.softmax(2 * logits), y


@cache
def forest_on_letter():
    X, y, X_test, y_test = load("letter")
    forest = RandomForestClassifier(random_state=0).fit(X[:12_000], y[:12_000])
    return forest.predict_proba(X[12_000:]), y[12_000:], forest.predict_proba(X_test), y_test


@libraries("fastprob", "sklearn")
@pytest.mark.parametrize(
    ("method", "n_rows", "n_classes"),
    [("temperature", 50_000, 1000), ("temperature", 1_000_000, 2), ("isotonic", 1_000_000, 2)],
)
def test_fit(race, library, method, n_rows, n_classes):
    p, y = overconfident(n_rows, n_classes)
    fit, rounds = partial(calibrator(library, method, p).fit, p, y), 3 if library == "fastprob" else 1
    model = race(f"calibration: {method} on {n_rows}x{n_classes}", fit, rounds=rounds, elements=p.size)
    if library == "fastprob" and method == "temperature":
        assert model.temperature_ == pytest.approx(2, rel=0.02)


@libraries("fastprob", "fastprob-auto", "sklearn")
def test_a_forest(race, library):
    p, y, p_test, y_test = forest_on_letter()
    fit = partial(calibrator(library, "temperature", p).fit, p, y)
    model = race("calibration: temperature on a forest's letter 4000x26", fit, elements=p.size)
    assert fp.metrics.average_nll(y_test, model.predict_proba(p_test)) < 0.2


SCORES = {
    "average_nll": metrics.log_loss,
    "roc_auc": metrics.roc_auc_score,
}


@libraries("fastprob", "sklearn")
@pytest.mark.parametrize("name", SCORES)
def test_metric(race, library, name):
    p, y = overconfident(10_000_000, 2)
    score = getattr(fp.metrics, name) if library == "fastprob" else SCORES[name]
    race(f"metric: {name} of 10000000 rows", partial(score, y, p[:, 1].copy()), rounds=1, rows=len(y))
