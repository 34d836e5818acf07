"""The classifiers inside scikit-learn's meta-estimators."""

import numpy as np
import pytest
from catalog import MODELS, PROBABILISTIC, UNCONVERGED, blobs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastprob as fp

pytestmark = pytest.mark.filterwarnings(UNCONVERGED)
LABELS = np.array(["rain", "snow", "fog"])
X, y = blobs(240)
y = LABELS[y]


@pytest.mark.parametrize("name", MODELS)
def test_pipeline(name):
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), MODELS[name]()).fit(X, y)
    scaled = StandardScaler().fit_transform(X)
    alone = MODELS[name]().fit(scaled, y)
    assert_array_equal(pipeline.predict(X), alone.predict(scaled))
    assert_array_equal(fp.predict_list(pipeline, X, 2), alone.predict_list(scaled, 2))


@pytest.mark.parametrize("name", PROBABILISTIC)
def test_cross_validate(name):
    scoring = {"ours": fp.metrics.nll_scorer, "theirs": "neg_log_loss"}
    scores = cross_validate(MODELS[name](), X, y, cv=3, scoring=scoring, error_score="raise")
    assert_allclose(scores["test_ours"], scores["test_theirs"], rtol=1e-6)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("name", PROBABILISTIC)
def test_calibration(name, method):
    calibrated = CalibratedClassifierCV(MODELS[name](), method=method, cv=2).fit(X, y)
    assert_allclose(calibrated.predict_proba(X).sum(axis=1), 1)
    assert calibrated.score(X, y) > MODELS[name]().fit(X, y).score(X, y) - 0.2


def test_voting():
    weights = 1 + np.arange(len(y)) % 2
    voters = [(name, make()) for name, make in PROBABILISTIC.items()]
    vote = VotingClassifier(voters, voting="soft").fit(X, y, sample_weight=weights)
    each = [model.fit(X, y, weights).predict_proba(X) for _, model in voters]
    assert_allclose(vote.predict_proba(X), np.mean(each, axis=0))


@pytest.mark.parametrize(
    ("name", "parameter", "bad", "good"),
    [
        ("knn", "n_neighbors", 1, 15),
        ("soft-knn", "bandwidth", 100.0, 1.0),
        ("tree", "min_samples_leaf", 200, 10),
        ("logistic", "lam", 100.0, 0.01),
        ("mlp", "max_epochs", 1, 100),
    ],
)
def test_grid_search(name, parameter, bad, good):
    grid = {parameter: [bad, good]}
    search = GridSearchCV(
        MODELS[name](), grid, scoring=fp.metrics.nll_scorer, cv=KFold(3), error_score="raise"
    )
    assert search.fit(X, y).best_params_ == {parameter: good}
