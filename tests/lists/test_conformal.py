import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp

EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "A calibration row counts once."
    for kind in ("dense", "sparse")
}


def draw(n, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])
    return 1.5 * np.eye(4)[y] + rng.standard_normal((n, 4)), y


def coverage_of(model, X, y):
    return (model.predict_set(X) & (model.classes_ == y[:, None])).any(axis=1).mean()


@parametrize_with_checks(
    [fp.ConformalClassifier(fp.LogisticRegression(0.01))],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
@pytest.mark.filterwarnings("ignore:coverage=")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("coverage", "expected"), [(0.9, 19 / 21), (0.6, 13 / 21)])
def test_coverage_over_many_splits(coverage, expected):
    """With 20 calibration rows and no ties it is ceil(21 * coverage) / 21. One rank off moves it by 0.048."""
    model = fp.ConformalClassifier(GaussianNB(), coverage=coverage)
    shares = [
        coverage_of(model.set_params(random_state=seed).fit(*draw(80, seed)), *draw(200, 1000 + seed))
        for seed in range(200)
    ]
    assert np.mean(shares) == pytest.approx(expected, abs=0.02)


def test_ties_only_add_coverage():
    model = fp.ConformalClassifier(KNeighborsClassifier(3).fit(*draw(100, 0)), coverage=0.7, prefit=True)
    assert coverage_of(model.fit(*draw(1000, 1)), *draw(2000, 2)) > 0.7


@pytest.mark.parametrize(
    ("coverage", "n", "rank"), [(0.9, 9, 9), (0.9, 19, 18), (0.9, 20, 19), (0.07, 99, 7)]
)
def test_the_threshold_is_the_exact_order_statistic(coverage, n, rank):
    X, y = draw(n, 1)
    model = fp.ConformalClassifier(GaussianNB().fit(*draw(100, 0)), coverage=coverage, prefit=True).fit(X, y)
    assert_allclose(coverage_of(model, X, y) * n, rank)


def test_too_few_calibration_rows():
    with pytest.warns(UserWarning, match="at least 9 calibration rows, but there are 8"):
        model = fp.ConformalClassifier(fp.ConstantClassifier()).fit(*draw(32, 0))
    assert model.predict_set(draw(5, 1)[0]).all()


def test_lists_hold_the_sets_best_first():
    X, y = draw(200, 0)
    model = fp.ConformalClassifier(GaussianNB(), coverage=0.6).fit(X, y)
    lists, sets, ranked = model.predict_set_lists(X), model.predict_set(X), model.predict_list(X, 4)
    assert {0, 1} <= set(map(len, lists))
    for labels, mask, order in zip(lists, sets, ranked, strict=True):
        assert_array_equal(labels, order[mask[order]])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_pipeline_with_text_and_weights(table):
    X, y = table({"sky": ["grey", "blue"] * 50}), ["rain", "shine"] * 49 + ["rain", "hail"]
    inner = make_pipeline(OneHotEncoder(), BernoulliNB())
    model = fp.ConformalClassifier(inner, coverage=0.8).fit(X, y, [2] * 99 + [0])
    assert model.estimator_[-1].class_count_.sum() == 2 * 74
    assert model.feature_names_in_.tolist() == ["sky"]
    assert model.classes_.tolist() == ["hail", "rain", "shine"]
    assert model.predict(X[:2]).tolist() == ["rain", "shine"]


def test_a_label_among_the_calibration_rows_only():
    X, y = draw(100, 0)
    y[np.random.RandomState(0).permutation(100)[0]] = -1
    ours = fp.ConformalClassifier(fp.ConstantClassifier()).fit(X, y)
    assert np.isfinite(ours.predict_log_proba(X)).all()
    with pytest.warns(UserWarning, match="never saw: -1"):
        theirs = fp.ConformalClassifier(GaussianNB()).fit(X, y)
    assert_array_equal(theirs.predict_proba(X)[:, 0], 0)
    assert_allclose(theirs.predict_proba(X)[:, 1:], theirs.estimator_.predict_proba(X))


def test_prefit_survives_cloning_when_frozen():
    inner = GaussianNB().fit(*draw(100, 0))
    with pytest.raises(ValueError, match="FrozenEstimator"):
        clone(fp.ConformalClassifier(inner, prefit=True)).fit(*draw(50, 1))
    model = clone(fp.ConformalClassifier(FrozenEstimator(inner), prefit=True)).fit(*draw(50, 1))
    assert_array_equal(model.predict(draw(50, 2)[0]), inner.predict(draw(50, 2)[0]))


@pytest.mark.parametrize(
    "setting", [{"coverage": 90}, {"calibration_size": 0}, {"estimator": RidgeClassifier()}]
)
def test_bad_settings(setting):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(setting))} must"):
        fp.ConformalClassifier(GaussianNB()).set_params(**setting).fit(*draw(50, 0))


@pytest.mark.parametrize("inner", [fp.KNNClassifier(1, smoothing=0.5), fp.TreeClassifier(shrinkage=0)])
def test_ties_in_a_list_go_as_in_the_estimator(inner):
    X, y = np.arange(40.0)[:, None], np.arange(40) // 10
    model = fp.ConformalClassifier(clone(inner).fit(X, y), prefit=True, coverage=0.95).fit(X, y[::-1])
    assert model.predict_list([[39.0]], 3).tolist()[0][:2] == [3, 2]
    assert_array_equal(model.predict_list(X, 3), model.estimator_.predict_list(X, 3))
    assert_array_equal(model.predict_set_lists(X), model.estimator_.predict_list(X, 4))


def test_each_class_has_its_own_order_statistic():
    (X, y), inner = draw(300, 1), GaussianNB().fit(*draw(100, 0))
    model = fp.ConformalClassifier(inner, per_class=True, prefit=True).fit(X, y)
    sets, counts = model.predict_set(X), np.bincount(y)
    assert_allclose(fp.metrics.coverage(y, sets, per_class=True) * counts, -(-9 * (counts + 1) // 10))
    for labels, mask, order in zip(model.predict_set_lists(X), sets, model.predict_list(X, 4), strict=True):
        assert_array_equal(labels, order[mask[order]])


def test_a_class_with_too_few_rows_is_in_every_set():
    X, y = draw(60, 1)
    model = fp.ConformalClassifier(GaussianNB().fit(*draw(100, 0)), per_class=True, prefit=True)
    with pytest.warns(UserWarning, match="9 calibration rows of each class.* holds them: 3\\."):
        model.fit(X, y)
    assert model.predict_set(X).all(axis=0).tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    "form", [np.asarray, lambda p: fp.Distribution(p[:, ::-1], [3, 2, 1, 0]), pd.DataFrame]
)
def test_stored_predictions(form):
    (X, y), inner = draw(200, 1), GaussianNB().fit(*draw(100, 0))
    p, wanted = form(inner.predict_proba(X)), fp.ConformalClassifier(inner, prefit=True).fit(X, y)
    assert_array_equal(fp.ConformalClassifier().fit(p, y).predict_set(p), wanted.predict_set(X))
    repaired = fp.ConformalClassifier(fp.Calibrator("temperature"), calibration_size=0.5).fit(p, y)
    assert fp.metrics.coverage(y, repaired.predict_set_lists(p)) > 0.85


def test_a_knn_is_asked_once(monkeypatch):
    X, y = draw(200, 0)
    model = fp.ConformalClassifier(fp.KNNClassifier(20, weights="distance"), coverage=0.8).fit(X, y)
    asked, original = [], fp.KNNClassifier._in_batches
    monkeypatch.setattr(
        fp.KNNClassifier,
        "_in_batches",
        lambda self, Q, *rest: asked.append(len(Q)) or original(self, Q, *rest),
    )
    model.predict_set_lists(draw(50, 1)[0])
    model.predict_list(draw(50, 1)[0], 3)
    assert asked == [50, 50]
