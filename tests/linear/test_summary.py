"""`LogisticRegression.summary`, against Newton's method in plain float64."""

import numpy as np
import pandas as pd
import pytest
from linear.cases import as_layout, make_rows
from numpy.testing import assert_allclose
from scipy import special, stats

import fastprob as fp

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def reference(X, y, weights=None, *, intercept=True, prior=None):
    """Return the coefficients against class 0 and their errors. `prior` is a matrix of precisions."""
    Z, K = np.c_[np.ones(len(y)), X] if intercept else X, y.max()
    weights, B = np.ones(len(y)) if weights is None else weights, np.zeros((K, Z.shape[1]))
    prior = np.zeros((B.size, B.size)) if prior is None else prior
    for _ in range(12):
        p = special.softmax(np.c_[np.zeros(len(y)), Z @ B.T], axis=1)[:, 1:]
        spread = weights[:, None, None] * p[:, :, None] * (np.eye(K) - p[:, None, :])
        hessian = np.block([[(Z.T * spread[:, k, m]) @ Z for m in range(K)] for k in range(K)]) + prior
        gradient = ((p - np.eye(K + 1)[y, 1:]).T * weights @ Z).ravel() + prior @ B.ravel()
        B -= np.linalg.solve(hessian, gradient).reshape(B.shape)
    return B, np.sqrt(np.linalg.inv(hessian).diagonal()).reshape(B.shape)


def summary(X, y, weights=None, lam=0, **options):
    return fp.LogisticRegression(lam, **options).fit(X, y, weights).summary(X, y, weights)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    ("n", "layout", "intercept"), [(400, "f8", True), (400, "csr-f8", False), (30_000, "f4", True)]
)
def test_the_figures_are_walds(n_classes, n, layout, intercept):
    X, y = make_rows(n, 5, n_classes, correlation=0.7)
    X, weights = (X * [1, 100, 0.01, 1, 1] + [0, 0, 0, 30, 0]).astype("f4").astype("f8"), np.arange(n) % 3
    frame = summary(as_layout(X, layout), y, weights, fit_intercept=intercept).to_frame()
    coef, error = (part.ravel() for part in reference(X, y, weights, intercept=intercept))
    want = np.c_[
        coef,
        error,
        coef / error,
        2 * stats.norm.sf(abs(coef / error)),
        *stats.norm.interval(0.95, coef, error),
    ]
    assert list(frame) == ["coef", "std_error", "z", "p_value", "low", "high"]
    assert_allclose(frame, want, rtol=1e-4, atol=1e-9)
    first = "intercept" if intercept else "x0"
    assert frame.index[0] == (first if n_classes == 2 else (1, first))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_penalty_gives_the_posterior_and_says_so(n_classes):
    X, y = make_rows(200, 3, n_classes)
    X = np.c_[X * [1, 10, 100], X[:, 0]]
    model = fp.LogisticRegression().fit(X, y)
    table, between = model.summary(X, y), np.eye(n_classes - 1) - (n_classes > 2) / n_classes
    prior = np.kron(between, np.diag(200 * model.lam_ * np.r_[0, model.scale_] ** 2))
    assert_allclose([table.coef, table.std_error], reference(X, y, prior=prior), rtol=1e-6)
    assert "posterior" in repr(table)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_columns_without_an_answer_are_named_and_spoil_no_other(n_classes):
    X, y = make_rows(500, 3, n_classes)
    rare = (np.arange(500) % 40 == 0) & (y == 0)
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(total=X[:, 0] + X[:, 1], one=1.0, rare=rare)
    with pytest.warns(UserWarning, match=r"Constant: one\..*Collinear: a, b, total\..*Separated: rare\."):
        table = summary(frame, y)
    coef, error = reference(X[~rare], y[~rare])
    assert np.isnan(table.std_error[:, [1, 2, 4, 5, 6]]).all()
    assert_allclose(
        [table.coef[:, [0, 3]], table.std_error[:, [0, 3]]], [coef[:, ::3], error[:, ::3]], rtol=1e-4
    )


def test_separable_classes_have_no_figures():
    X, _ = make_rows(100, 2, 2)
    with pytest.warns(UserWarning, match="Separated: intercept, x0, x1"):
        assert summary(X, X[:, 0] > 0).to_frame().isna().all(axis=None)


def test_a_year_and_its_square_are_not_collinear():
    X, y = make_rows(500, 1, 2)
    year = np.round(2000 + 5 * X[:, 0])
    error = reference(np.c_[year - 2000, (year - 2000) ** 2], y)[1]
    assert summary(np.c_[year, year**2], y).std_error[0, 2] == pytest.approx(error[0, 2], rel=1e-5)


def test_a_sentinel_that_agrees_with_the_others_changes_nothing():
    X, y = make_rows(500, 3, 2)
    want = reference(X[1:], y[1:])
    X[0, 0] = 1e9 * np.sign(want[0][0, 1]) * (2 * y[0] - 1)
    table = summary(X, y)
    assert_allclose([table.coef, table.std_error], want, rtol=1e-4)


def test_names_stay_text():
    X, y = make_rows(100, 2, 3)
    page = summary(pd.DataFrame(X, columns=["<b>", "x"]), np.array(["<i>", "<u>", "c"])[y])._repr_html_()
    assert page.count("&lt;b&gt;") == 2
    assert not any(tag in page for tag in ("<b>", "<i>", "<u>"))


def test_what_has_no_valid_errors_is_refused():
    X, y = make_rows(200, 3, 2, signal=3)
    model = fp.LogisticRegression(0).fit(X, y)
    for arguments in (X[:150], y[:150]), (X, y[::-1]), (X, y, np.arange(200)):
        with pytest.raises(ValueError, match="not the optimum for these rows"):
            model.summary(*arguments)
    with pytest.raises(ValueError, match="confidence"):
        model.summary(X, y, confidence=95)
    with pytest.raises(ValueError, match="L1 penalty"):
        summary(X, y, lam=0.01, l1_ratio=1)
    with pytest.raises(ValueError, match="rows of each"):
        summary(X, y, lam=0.01, classes=range(3))
    with pytest.raises(ValueError, match="2,048 coefficients at most"):
        summary(*make_rows(10, 2048, 2), lam=1)
