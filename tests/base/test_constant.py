"""ConstantClassifier, and through it the base of all the classifiers."""

import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import LeaveOneOut
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp
from fastprob._estimator.progress import progress

X, Y = np.zeros((10, 2)), list("aabbbbbccc")


@parametrize_with_checks([fp.ConstantClassifier(), fp.ConstantClassifier(smoothing=0.1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("smoothing", [0, 0.3, 1])
def test_smoothed_frequencies(smoothing):
    model = fp.ConstantClassifier(smoothing=smoothing).fit(X, Y)
    assert_allclose(
        model.predict_proba(X[:1])[0], (1 - smoothing) * np.array([0.2, 0.5, 0.3]) + smoothing / 3
    )


def test_a_tied_list_starts_with_predict_and_goes_on_by_frequency():
    model = fp.ConstantClassifier(smoothing=1).fit(X, list("abcccddddd"))
    assert model.predict_list(X[:1], 4).tolist() == [list("adcb")]
    assert model.predict(X[:1]) == "a"


@pytest.mark.parametrize("weight", [None, 0.001])
def test_a_declared_label_counts_as_half_a_row(weight):
    model = fp.ConstantClassifier(smoothing=0, classes=list("dcba")).fit(X, Y, weight)
    assert_allclose(model.predict_proba(X[:1])[0], np.array([2, 5, 3, 0.5]) / 10.5)


@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, 40)])
def test_auto_is_leave_one_out(weights):
    y = np.repeat([0, 1, 2], [35, 4, 1])
    auto, slow = (
        fp.ConstantClassifier(cv=cv).fit(np.zeros((40, 1)), y, weights) for cv in (None, LeaveOneOut())
    )
    assert 0 < auto.smoothing_ < 0.5
    assert_allclose(auto.smoothing_, slow.smoothing_)
    assert_allclose(auto.tuning_curve_["average_nll"], slow.tuning_curve_["average_nll"])


def test_a_failed_fit_changes_nothing(monkeypatch):
    model = fp.ConstantClassifier().fit(X, Y)
    before = pickle.dumps(model)

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(fp.ConstantClassifier, "_tune", interrupt)
    fresh = fp.ConstantClassifier()
    for target in model, fresh:
        with pytest.raises(KeyboardInterrupt):
            target.fit(np.zeros((2, 5)), [0, 1])
    assert pickle.dumps(model) == before
    with pytest.raises(NotFittedError):
        fresh.predict(X)


def test_a_new_fit_forgets_the_old():
    model = fp.ConstantClassifier().fit(pd.DataFrame(X, columns=["u", "v"]), Y)
    model.set_params(smoothing=0).fit(X, Y)
    assert not {"feature_names_in_", "tuning_curve_"} & set(vars(model))


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_feature_names(table):
    model = fp.ConstantClassifier().fit(table({"u": [1, 2], "v": [3, 4]}), [0, 1])
    with pytest.raises(ValueError, match="same order"):
        model.predict(table({"v": [1], "u": [2]}))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- w\n.*missing:\n- v"):
        model.predict(table({"u": [1], "w": [2]}))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X + np.nan, "NaN"),
        (X[0], "2-D"),
        (np.zeros((1, 3)), "3 features"),
        (np.ma.masked_equal(X, 0), "masked"),
    ],
)
def test_bad_queries(rows, message):
    with pytest.raises(ValueError, match=message):
        fp.ConstantClassifier().fit(X, Y).predict_proba(rows)


def test_no_queries():
    model = fp.ConstantClassifier().fit(X, Y)
    assert model.predict(X[:0]).shape == (0,)
    assert model.predict_list(X[:0], 2).shape == (0, 2)


def test_memory_mapped_storage(tmp_path):
    model = fp.ConstantClassifier().fit(X, Y)
    joblib.dump(model, tmp_path / "model")
    assert_array_equal(
        joblib.load(tmp_path / "model", mmap_mode="r").predict_proba(X), model.predict_proba(X)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"_format": 3}, "format 3, newer"),
        ({"_format": None}, "damaged"),
        ({"log_frequencies": np.zeros(2)}, "damaged.*shape"),
        ({"log_frequencies": np.zeros(3, int)}, "damaged.*type"),
        ({"log_frequencies": np.full(3, np.nan)}, "damaged.*range"),
        ({"classes_": None}, "damaged.*classes_"),
        ({"n_features_in_": -1}, "damaged.*n_features_in_"),
    ],
)
def test_damaged_state(change, message):
    state = fp.ConstantClassifier().fit(X, Y).__getstate__()
    state |= change if "_format" in change else {"fields": state["fields"] | change}
    with pytest.raises(ValueError, match=message):
        fp.ConstantClassifier().__setstate__(state)


@pytest.mark.parametrize("verbose", [False, True])
def test_progress(verbose, capsys):
    with progress(verbose, "Fitting", 3) as advance:
        advance(3, loss=0.25)
    shown = capsys.readouterr().err
    assert "loss=0.25" in shown if verbose else not shown
