"""Weights and other metadata, through the wrappers and the scorer."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import fastprob as fp

X, y = load_iris(return_X_y=True)
WEIGHTS = np.arange(150) % 4 * (1.0 + y)
TRAIN, TEST = np.arange(0, 150, 2), np.arange(1, 150, 2)
WRAPPERS = {
    "conformal": (fp.ConformalClassifier, GaussianNB, lambda model: model.estimator_.class_count_),
    "embedding": (fp.EmbeddingClassifier, Ridge, lambda model: model.regressor_.coef_),
}
each_wrapper = pytest.mark.parametrize(("wrapper", "inner", "fitted"), WRAPPERS.values(), ids=WRAPPERS)


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def in_one_fold(model, scoring="accuracy", **params):
    cv = [(TRAIN, TEST)]
    return cross_validate(model, X, y, cv=cv, params=params, scoring=scoring, return_estimator=True)


@each_wrapper
@pytest.mark.usefixtures("routing")
def test_a_request_of_either_model_brings_the_weights(wrapper, inner, fitted):
    want = fitted(wrapper(inner()).fit(X[TRAIN], y[TRAIN], WEIGHTS[TRAIN]))
    for model in (
        wrapper(inner().set_fit_request(sample_weight=True)),
        wrapper(inner()).set_fit_request(sample_weight=True),
    ):
        scoring = {"right": lambda model, X, y: model.score(X, y)}
        assert_allclose(fitted(in_one_fold(model, scoring, sample_weight=WEIGHTS)["estimator"][0]), want)
    with pytest.raises(UnsetMetadataPassedError):
        in_one_fold(wrapper(inner()), fp.metrics.nll_scorer, sample_weight=WEIGHTS)


@each_wrapper
@pytest.mark.usefixtures("routing")
def test_weights_under_an_alias_or_declined(wrapper, inner, fitted):
    weights = 1.0 + y
    aliased = wrapper(inner().set_fit_request(sample_weight="cost")).fit(X, y, cost=weights)
    assert_allclose(fitted(aliased), fitted(wrapper(inner()).fit(X, y, weights)))
    declined = wrapper(inner().set_fit_request(sample_weight=False)).fit(X, y, weights)
    assert_allclose(fitted(declined), fitted(wrapper(inner()).fit(X, y)))


@pytest.mark.parametrize("enabled", [False, True])
def test_groups_follow_the_training_rows(enabled):
    search = GridSearchCV(GaussianNB(), {}, cv=GroupKFold(3))
    with config_context(enable_metadata_routing=enabled):
        assert fp.ConformalClassifier(search).fit(X, y, groups=np.arange(150) % 3).score(X, y) > 0.9


def test_weights_reach_a_pipeline_that_is_fitted_for_each_coordinate():
    model = fp.EmbeddingClassifier(make_pipeline(StandardScaler(), SVR())).fit(X, y, 1.0 + y)
    want = SVR().fit(StandardScaler().fit_transform(X), y == 2, 1.0 + y)
    assert_allclose(model.regressor_.estimators_[2][-1].dual_coef_, want.dual_coef_)


@pytest.mark.parametrize("kind", [fp.LogisticRegression, LogisticRegression])
@pytest.mark.filterwarnings("ignore:y has labels that estimator never saw")
def test_a_class_weight_for_a_label_among_the_calibration_rows_only(kind):
    labels = y.copy()
    labels[np.random.RandomState(0).permutation(150)[0]] = 3
    inner = kind(class_weight={3: 10}, max_iter=1000)
    assert fp.ConformalClassifier(inner).fit(X, labels).classes_.tolist() == [0, 1, 2, 3]
    assert inner.class_weight == {3: 10}


def test_an_embedding_may_omit_a_label_without_weight():
    assert_array_equal(fp.EmbeddingClassifier().fit(X, y, y > 0).classes_, [0, 1, 2])
    assert_array_equal(fp.EmbeddingClassifier(embedding={1: 0, 2: 1}).fit(X, y, y > 0).classes_, [1, 2])


def test_ensembles_line_up_a_class_without_weight():
    vote = VotingClassifier([("ours", fp.TreeClassifier()), ("knn", fp.KNNClassifier())], voting="soft")
    assert vote.fit(X, y, sample_weight=1.0 * (y > 0)).score(X[50:], y[50:]) > 0.9
    bag = BaggingClassifier(fp.TreeClassifier(), random_state=0).fit(X, np.r_[3, y[1:]])
    assert bag.predict_proba(X).shape == (150, 4)


def test_the_scorer_beside_another():
    scoring = {"nll": fp.metrics.nll_scorer, "accuracy": "accuracy"}
    search = GridSearchCV(fp.ConstantClassifier(), {}, scoring=scoring, refit="nll", cv=[(TRAIN, TEST)])
    search = pickle.loads(pickle.dumps(search.fit(X, y, sample_weight=WEIGHTS)))
    model = fp.ConstantClassifier().fit(X[TRAIN], y[TRAIN], WEIGHTS[TRAIN])
    # Without routing, a search weighs its scores if scikit-learn is recent enough to ask the scorer.
    weights = WEIGHTS[TEST] if hasattr(search, "_check_scorers_accept_sample_weight") else None
    assert_allclose(search.best_score_, fp.metrics.nll_scorer(model, X[TEST], y[TEST], weights))


@pytest.mark.usefixtures("routing")
def test_the_scorer_under_routing():
    scorer, model = fp.metrics.nll_scorer, fp.ConstantClassifier().set_fit_request(sample_weight=True)
    scoring = {
        "plain": scorer.set_score_request(sample_weight=False),
        "cost": scorer.set_score_request(sample_weight="cost"),
        "weighted": scorer,
    }
    scores = in_one_fold(model, scoring, sample_weight=WEIGHTS, cost=3.0 - y)
    p = scores["estimator"][0].predict_proba(X[TEST])
    for name, weights in ("plain", None), ("cost", 3.0 - y[TEST]), ("weighted", WEIGHTS[TEST]):
        assert_allclose(scores[f"test_{name}"], -fp.metrics.average_nll(y[TEST], p, sample_weight=weights))
