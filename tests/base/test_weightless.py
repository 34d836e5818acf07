"""Rows and classes of weight 0, in every classifier."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris

import fastprob as fp

X, y = load_iris(return_X_y=True)
MODELS = [
    fp.ConstantClassifier(),
    fp.KNNClassifier(),
    fp.LogisticRegression(),
    fp.LogisticRegression(cv=3),
    fp.MLPClassifier(),
    fp.SoftKNNClassifier(),
    fp.TreeClassifier(),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_class_without_weight_is_a_declared_class_without_rows(model):
    wild = np.where(y[:, None] == 0, 1e300, X)
    weighted = clone(model).fit(wild, y, y != 0)
    declared = clone(model).set_params(classes=[0, 1, 2]).fit(X[50:], y[50:])
    assert_array_equal(weighted.classes_, [0, 1, 2])
    assert_allclose(weighted.predict_proba(X), declared.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("shape", [(30, 200), (30_000, 8)], ids=["wide", "tall"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_wild_rows_left_in_place_have_no_influence(shape, layout):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal(shape, np.float32)
    labels, kept = rows[:, 0] > rng.logistic(size=len(rows)), np.arange(len(rows)) % 7 > 0
    weighted = fp.LogisticRegression().fit(layout(np.where(kept[:, None], rows, 3e38)), labels, kept)
    assert_allclose(
        weighted.coef_, fp.LogisticRegression().fit(layout(rows[kept]), labels[kept]).coef_, atol=1e-6
    )


def test_a_weightless_row_does_not_copy_the_others():
    rows = np.random.default_rng(0).standard_normal((10_000, 100))
    tracemalloc.start()
    fp.LogisticRegression(0.1).fit(rows, rows[:, 0] > 0, np.arange(len(rows)) > 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2
