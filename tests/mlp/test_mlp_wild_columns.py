"""One odd value or one odd column must not change what a network learns."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

import fastprob as fp

LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) * (rng.random((n, 3)) < 0.9)
    return X, rng.random(n) < expit(X @ [4, 1, 0])


X, y = rows(600)
QUERIES, TRUTH = rows(3000, 1)
BEST = fp.metrics.average_nll(TRUTH, expit(QUERIES @ [4, 1, 0]))


def excess_loss(training, queries):
    model = pickle.loads(pickle.dumps(fp.MLPClassifier((32,)).fit(training, y)))
    return fp.metrics.average_nll(TRUTH, model.predict_distribution(queries)) - BEST


@LAYOUTS
@pytest.mark.parametrize(("value", "count"), [(999, 1), (-1e300, 1), (2**31 - 1, 30), (-9999, 150)])
def test_sentinels_do_not_cost_their_column(layout, value, count):
    dirty = X.copy()
    dirty[:count, 0] = value
    assert excess_loss(layout(dirty), layout(QUERIES)) < 0.05


def test_a_sentinel_does_not_cost_a_dummy():
    dummy = (X[:, :1] > 0) * 1.0
    clean = excess_loss(dummy, (QUERIES[:, :1] > 0) * 1.0)
    dummy[0] = 999
    assert excess_loss(dummy, (QUERIES[:, :1] > 0) * 1.0) < clean + 0.03


def test_a_long_tail_keeps_its_order():
    values = np.random.default_rng(0).lognormal(0, 2, (4000, 1))
    model = fp.MLPClassifier((32,)).fit(values, values[:, 0] > 50)
    assert model.predict([[1], [15], [200], [1e4]]).tolist() == [False, False, True, True]


@LAYOUTS
def test_a_column_that_is_constant_but_for_rounding_is_ignored(layout):
    noise = np.random.default_rng(0).integers(-2, 3, len(X)) * 2.0**-52
    assert excess_loss(layout(np.c_[X, 1 + noise]), layout(np.c_[QUERIES, np.full(3000, 1 + 1e-7)])) < 0.05


@LAYOUTS
def test_subnormal_float32_columns_are_read(layout):
    assert excess_loss(*(layout((part * 1e-40).astype(np.float32)) for part in (X, QUERIES))) < 0.05


@LAYOUTS
def test_both_layouts_agree_far_from_the_origin(layout):
    training, queries = X + np.array([1.7e9, 0, 0]), QUERIES + np.array([1.7e9, 0, 0])
    assert excess_loss(layout(training), sparse.csr_array(queries)) < 0.05
    queries[0] = 0
    model = fp.MLPClassifier((32,), max_epochs=5).fit(layout(training), y)
    assert_allclose(model.predict_proba(sparse.csr_array(queries)), model.predict_proba(queries), atol=1e-5)


def test_a_network_past_the_limit_is_refused_by_name():
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        fp.MLPClassifier(10**9).fit(X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_query_that_is_not_finite_is_named(tier, dtype, value):
    queries = np.c_[X, np.ones(len(X))].astype(dtype)  # The network ignores the last column.
    model = fp.MLPClassifier((4,), max_epochs=1).fit(queries, y)
    queries[0, 0] = np.finfo(dtype).max
    assert np.isfinite(model.predict_log_proba(queries)).all()
    queries[500, 3] = value
    with pytest.raises(ValueError, match="row 500, column 3"):
        model.predict_proba(queries)
