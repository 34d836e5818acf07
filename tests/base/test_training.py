import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GroupKFold, PredefinedSplit

import fastprob as fp
from fastprob._estimator.training import training_set
from fastprob._estimator.tuning import best_smoothing, cv_splits, smooth, smoothed_nll
from fastprob._validation.features import as_features
from fastprob._validation.labels import encode

X = np.arange(8.0).reshape(4, 2)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([2, 0, 1, 0]),
        np.array([127, -128, 5, 5], "i1"),
        np.array([2**64 - 1, 2**64 - 2], "u8"),
        np.array([2**63 - 1, -(2**63)]),
        np.array([7, 3], ">i4"),
        np.array([True, False, True]),
        np.array([2.0, -1.0]),
        np.array(["b", "a", "b"]),
        np.array(["b", "a", "b"], object),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_encoding_matches_numpy(labels):
    for got, want in zip(encode(labels), np.unique(labels, return_inverse=True), strict=True):
        assert_array_equal(got, want)
        assert got.dtype.kind == want.dtype.kind


@pytest.mark.parametrize(
    "y",
    [
        ["a", None, "b", "a"],
        ["a", np.nan, "b", "a"],
        [0, np.nan, 1, 0],
        pd.Series(["a", None, "b", "a"], dtype="string"),
        pd.Series(["a", None, "b", "a"], dtype="category"),
        pd.Series([True, None, False, True], dtype="boolean"),
        pl.Series(["a", None, "b", "a"]),
        pl.Series(["a", None, "b", "a"], dtype=pl.Categorical),
        pl.Series([0, None, 1, 0]),
        np.array([1, "NaT", 2, 3], "M8[D]"),
    ],
)
def test_a_missing_label(y):
    with pytest.raises(ValueError, match=r"y has a missing label.*row 1\. Drop"):
        training_set(X, y)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["a", 1, "b", 2], {}, "mixes text"),
        ([0, 1], {}, "X has 4 rows but y has 2"),
        ([0, 1, 2, 0], {"classes": [0, 1]}, "classes lacks: 2"),
        ([0, 1, 1, 0], {"classes": [0, 1, 1]}, "repeat"),
        ([0, 1, 1, 0], {"class_weight": {"1": 2}}, "class_weight names"),
        ([0, 1, 1, 0], {"class_weight": {1: -2}}, "class_weight must not be negative"),
        ([0, 1, 1, 0], {"sample_weight": 1e308}, "overflows"),
    ],
)
def test_bad_targets(y, options, message):
    with pytest.raises(ValueError, match=message):
        training_set(X, y, **options)


def test_labels_that_cannot_be_sorted():
    with pytest.raises(TypeError, match="y cannot be sorted"):
        training_set(X, [object(), object()] * 2)


def test_declared_classes_may_be_a_set():
    assert training_set(X, [0, 1, 1, 0], classes={2, 1, 0}).classes.tolist() == [0, 1, 2]


def test_the_pseudo_count_never_underflows():
    assert training_set(X, [0, 1, 1, 0], 5e-324).pseudo_count > 0


def test_a_row_without_weight_is_removed_but_its_label_stays():
    data = training_set(X, list("cabb"), [1, 0, 2, 3])
    assert data.classes.tolist() == ["a", "b", "c"]
    assert_array_equal(data.X, X[[0, 2, 3]])
    assert_array_equal(data.class_totals, [0, 5, 1])


def test_weightless_rows_may_stay_in_place():
    data = training_set(X, list("cabb"), [1, 0, 2, 3], class_weight={"b": 10}, in_place=True)
    assert data.X is X
    assert_array_equal(data.compact().X, X[[0, 2, 3]])
    part = data.take(np.array([2, 0]))
    assert_array_equal(part.X, X[[3, 0]])
    assert (part.weights.tolist(), part.sample_weights.tolist()) == ([30, 1], [3, 1])


def test_declared_classes_may_leave_out_a_label_without_weight():
    data = training_set(X, list("cabb"), class_weight={"a": 0}, classes=["b", "c"])
    assert (data.classes.tolist(), data.encoded.tolist()) == (["b", "c"], [1, 0, 0])


def test_class_weight_may_name_a_declared_label():
    data = training_set(X, [0, 1, 1, 0], class_weight={1: 3, 2: 10}, classes=[0, 1, 2])
    assert_array_equal(data.class_totals, [2, 6, 0])


def test_balanced_classes_weigh_the_same():
    data = training_set(X, list("aaab"), [1, 2, 3, 4], class_weight="balanced", classes=list("cba"))
    assert_allclose(data.class_totals, [5, 5, 0])


def test_soft_labels_follow_the_sorted_classes_and_their_weights():
    y = fp.Distribution([[0.25, 0.75]] * 4, ["c", "a"])
    data = training_set(X, y, class_weight={"c": 5}, classes=list("abc"))
    assert_allclose(data.weights[:, None] * data.soft_labels, [[0.75, 0, 1.25]] * 4)
    assert_array_equal(data.encoded, 2)


def test_sparse_rows_are_made_canonical_in_a_copy():
    given = sparse.csr_array(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    rows = as_features(given, allow_sparse=True, allow_nan=False)
    assert (rows.indices.tolist(), rows.data.tolist()) == ([0, 1], [2, 4])
    assert given.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix])
def test_sparse_indices_out_of_range(layout):
    given = layout(np.eye(2))
    given.indices[0] = 7
    with pytest.raises(ValueError, match="X is not a valid sparse matrix"):
        as_features(given, allow_sparse=True, allow_nan=False)


@pytest.mark.parametrize(
    "cv", [[([0, 1, 2], [3])], PredefinedSplit([-1, -1, -1, 0]), [(np.arange(4) < 3, [3])]]
)
def test_given_splits_number_the_callers_rows(cv):
    ((train, test),) = cv_splits(cv, training_set(X, [0, 1, 1, 0], [1, 0, 1, 1]))
    assert (train.tolist(), test.tolist()) == ([0, 1], [2])


@pytest.mark.parametrize("cv", [[], [([0], [4])], [([0], [-1])], [([0.5], [1])], GroupKFold(2), "all", 9])
@pytest.mark.filterwarnings("ignore:The least populated")
def test_bad_splits(cv):
    with pytest.raises(ValueError, match="cv"):
        cv_splits(cv, training_set(X, [0, 1, 1, 0]))


def test_smoothing_formula():
    log_probs = np.array([[0, -np.inf, -2000]])
    assert_allclose(np.exp(smooth(log_probs.copy(), 0.3)), [[0.8, 0.1, 0.1]])
    assert_array_equal(smooth(log_probs.copy(), 0), log_probs)


def test_best_smoothing_is_the_optimum_with_half_a_miss():
    truth = np.random.default_rng(0).choice([0, 0.6, 1], 500, p=[0.05, 0.15, 0.8])
    best = best_smoothing(truth, 4, None)
    losses = [smoothed_nll(np.r_[truth, 0], 4, np.r_[np.ones(500), 0.5], best * f) for f in (0.999, 1, 1.001)]
    assert np.argmin(losses) == 1
    assert best_smoothing(np.ones(1000), 4, None) == pytest.approx(0.5 / 1000.5 / 0.75)
