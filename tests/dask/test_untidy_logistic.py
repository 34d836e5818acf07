"""On sentinels, separation and counts, chunks give the model of one machine."""

import dask
import dask.array as da
import numpy as np
import pytest
from linear.cases import make_rows
from numpy.testing import assert_allclose
from scipy import special
from sklearn.exceptions import ConvergenceWarning

import fastprob as fp
import fastprob.dask as fpd


def fit_chunks(lam, *arrays, **settings):
    with dask.config.set(scheduler="synchronous"):
        chunked = (da.from_array(array, chunks=(len(array) // 2 + 1, *array.shape[1:])) for array in arrays)
        return fpd.LogisticRegression(lam, **settings).fit(*chunked)


def test_a_sentinel_in_one_chunk():
    X, y = make_rows(300, 4, 2)
    X[-1, 0], y[-1] = 2**31 - 1, fp.LogisticRegression(0.01).fit(X, y).coef_[0, 0] > 0
    want = fp.LogisticRegression(0.01 * 300 / 299, standardize=False).fit(X[:-1], y[:-1])
    assert_allclose(fit_chunks(0.01, X, y, standardize=False).coef_, want.coef_, atol=1e-4)


def test_a_separated_dummy_warns():
    X, y = make_rows(300, 4, 2)
    X[:, 0], y[:3] = np.arange(300) < 3, 1
    with pytest.warns(ConvergenceWarning, match="separates some"):
        assert abs(fit_chunks(0, X, y).coef_).max() < 25


def test_a_table_of_counts_with_a_rare_dummy():
    dose = np.linspace(-2, 2, 20)
    hits = np.random.default_rng(0).binomial(2000, special.expit(1.2 * dose))
    rows = np.tile(np.c_[dose, np.arange(20) == 9], (2, 1)), np.repeat([0, 1], 20), np.r_[2000 - hits, hits]
    got, want = fit_chunks("auto", *rows), fp.LogisticRegression().fit(*rows)
    assert_allclose(got.scale_[1], 0.5)
    assert_allclose(got.coef_, want.coef_, atol=1e-3)
