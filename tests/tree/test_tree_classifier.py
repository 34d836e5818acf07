import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp

X, y = load_digits(return_X_y=True)


def expected_failures(model):
    reason = "'auto' holds a row out whole"
    return {"check_sample_weight_equivalence_on_dense_data": reason} if model.shrinkage == "auto" else {}


@parametrize_with_checks(
    [fp.TreeClassifier(), fp.TreeClassifier(criterion="gini", shrinkage=2.0, min_samples_leaf=2)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_shrinkage_scales_each_step_by_the_parent_weight():
    model = fp.TreeClassifier(shrinkage=4).fit([[0], [0], [0], [1], [2], [2]], list("aaabcc"))
    root, right, leaf = np.array([3, 1, 2]) / 6, np.array([0, 1, 2]) / 3, np.array([0, 1, 0])
    assert_allclose(model.predict_proba([[1]])[0], root + (right - root) * 6 / 10 + (leaf - right) * 3 / 7)


def test_auto_beats_both_extremes():
    def loss(shrinkage):
        model = fp.TreeClassifier(shrinkage=shrinkage).fit(X[::2], y[::2])
        return log_loss(y[1::2], model.predict_proba(X[1::2]))

    assert loss("auto") < 0.8 * min(loss(0.01), loss(1000))


@pytest.mark.parametrize("weights", [np.ones(len(y)), np.linspace(0.1, 3, len(y))])
def test_tuning_curve_is_the_held_out_loss(weights):
    train, test = np.arange(1000), np.arange(1000, len(y))
    model = fp.TreeClassifier(cv=[(train, test)]).fit(X, y, weights)
    curve = model.tuning_curve_
    assert model.shrinkage_ == curve["shrinkage"][curve["average_nll"].argmin()]
    for shrinkage, loss in zip(curve["shrinkage"][::9], curve["average_nll"][::9], strict=True):
        probs = (
            fp.TreeClassifier(shrinkage=shrinkage)
            .fit(X[train], y[train], weights[train])
            .predict_proba(X[test])
        )
        assert_allclose(loss, log_loss(y[test], probs, sample_weight=weights[test]))


def test_auto_ignores_the_unit_of_weight():
    plain, scaled = (fp.TreeClassifier().fit(X, y, weight) for weight in (None, 2.0**-20))
    assert_allclose(plain.predict_proba(X), scaled.predict_proba(X))


@pytest.mark.parametrize("n_rows", [1, 2, 9, 10, 30])
def test_few_rows_give_finite_probabilities(n_rows):
    log_probs = fp.TreeClassifier(classes=range(12)).fit(X[:n_rows], y[:n_rows]).predict_log_proba(X)
    assert np.isfinite(log_probs).all()
    assert_allclose(np.exp(log_probs).sum(axis=1), 1)


def test_lists_follow_the_ancestors():
    labels = list("z" * 3 + "m" * 2 + "a" * 4 + "b" * 9)
    model = fp.TreeClassifier(shrinkage=0).fit([["zmab".index(label)] for label in labels], labels)
    assert model.predict_list([[0]], 4).tolist() == [list("zmab")]
    assert model.predict_list([[3]], 4).tolist() == [list("bazm")]


def test_batches_change_nothing(threads):
    model = fp.TreeClassifier(shrinkage=3).fit(X, y)
    assert_array_equal(model.predict_proba(X)[:20], [model.predict_proba(row[None])[0] for row in X[:20]])
    assert model.predict_proba(X[:0]).shape == (0, 10)


def test_text():
    table = pd.DataFrame({"size": [1, 2, 3, 4, np.nan, np.nan]})
    model = fp.TreeClassifier(shrinkage=0).fit(table, list("aaabcc"))
    assert model.to_text(show_missing=True).splitlines() == [
        "all rows: a (p=0.500, n=6)",
        "|  size <= 3.5: a (p=1.000, n=3)",
        "|  size > 3.5 or missing: c (p=0.667, n=3)",
        "|  |  size is not missing: b (p=1.000, n=1)",
        "|  |  size is missing: c (p=1.000, n=2)",
    ]
    assert model.to_text(max_depth=1, feature_names=["s"]).endswith("s > 3.5: c (p=0.667, n=3) ...")
    with pytest.raises(ValueError, match="feature_names"):
        model.to_text(feature_names=["s", "t"])


@pytest.mark.parametrize(
    "setting",
    [{"criterion": "log"}, {"max_depth": -1}, {"min_samples_leaf": 0.5}, {"shrinkage": -1}, {"cv": []}],
)
def test_bad_settings_are_named(setting):
    model = fp.TreeClassifier(**setting)
    with pytest.raises((TypeError, ValueError), match=next(iter(setting))):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.apply(X)


def test_infinity_is_refused():
    with pytest.raises(ValueError, match="infinity"):
        fp.TreeClassifier().fit([[np.nan], [np.inf]], [0, 1])
    later = X.copy()
    later[1500, 7] = -np.inf
    with pytest.raises(ValueError, match="infinity in row 1500, column 7"):
        fp.TreeClassifier(max_depth=2, shrinkage=1).fit(X, y).predict_proba(later)


@pytest.mark.parametrize(
    ("table", "field", "value"),
    [
        ("nodes", "left", 1),
        ("nodes", "left", 2**31 - 1),
        ("nodes", "parent", 1),
        ("nodes", "feature", 64),
        ("nodes", "first_count", 2**63 - 1),
        ("nodes", "n_counts", 10**6),
        ("nodes", "weight", np.nan),
        ("nodes", "subset", 0),
        ("class_counts", "label", 10),
    ],
)
def test_a_damaged_pickle_is_refused(table, field, value):
    model = fp.TreeClassifier(max_depth=3, shrinkage=1).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    getattr(model._tree, table)[field][1] = value
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))


def test_a_least_share_of_weight_keeps_weights_equal_to_repeats_under_class_weights():
    rng = np.random.default_rng(0)
    X, y, counts = rng.normal(size=(90, 3)), rng.integers(3, size=90), rng.integers(4, size=90)
    model = fp.TreeClassifier(min_weight_fraction_leaf=0.05, shrinkage=2, class_weight={0: 0.3, 1: 1.7})
    weighted = model.fit(X, y, counts).predict_proba(X)
    assert_allclose(model.fit(X.repeat(counts, 0), y.repeat(counts)).predict_proba(X), weighted)
