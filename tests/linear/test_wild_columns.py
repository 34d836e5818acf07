"""Outliers, sentinels, rare values, rounding and separation."""

import numpy as np
import pytest
from linear.cases import as_layout, make_rows, objective
from numpy.testing import assert_allclose
from scipy import special
from sklearn.exceptions import ConvergenceWarning

import fastprob as fp


def trend(n, d=5, n_classes=2, seed=0):
    """The first column speaks for the last class."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    scores = np.outer(3 * X[:, 0] + X[:, 1], np.linspace(0, 1, n_classes))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def fit(X, y, lam, **settings):
    return fp.LogisticRegression(lam, standardize=False, **settings).fit(X, y)


@pytest.mark.parametrize(("n", "d"), [(200, 5), (12_000, 40)])
@pytest.mark.parametrize(
    ("value", "share", "layout", "n_classes", "l1_ratio"),
    [
        (1e3, 0, "f4", 2, 0),
        (1e5, 0, "f8", 3, 1),
        (2**31 - 1, 0, "csr-f8", 2, 1),
        (2**31 - 1, 0.1, "f4", 3, 0),
        (2**31 - 1, 0.9, "f8", 2, 0.5),
        (1e12, 0.1, "csr-f4", 2, 0),
        (1e30, 0, "f4", 2, 0),
    ],
)
def test_outliers_with_the_trend_change_nothing(n, d, value, share, layout, n_classes, l1_ratio):
    """Their loss is 0 at the optimum of the other rows, which is therefore the optimum."""
    X, y = trend(n, d, n_classes)
    wild = (np.random.default_rng(0).random(n) < share) & (y == n_classes - 1)
    wild[0], y[0] = True, n_classes - 1
    X[wild, 0] = value
    X, lam = as_layout(X, layout), 1 / n
    best = fit(X[~wild], y[~wild], lam / (1 - wild.mean()), l1_ratio=l1_ratio, tol=1e-9)
    model = fit(X, y, lam, l1_ratio=l1_ratio)
    assert_allclose(*(objective(m, X, y, lam, l1_ratio) for m in (model, best)), rtol=5e-5)
    assert model.n_iter_ < 120


@pytest.mark.parametrize(("n", "d"), [(200, 5), (12_000, 40)])
@pytest.mark.parametrize(("value", "n_classes"), [(1e9, 2), (1e20, 2), (1e9, 3)])
def test_outliers_on_both_sides_of_the_trend_hold_their_column_at_zero(n, d, value, n_classes):
    X, y = trend(n, d, n_classes)
    X[-1, 0], y[-1] = value, 0
    X[-2, 1], y[-2] = value, n_classes - 1
    rest = X[:-2, 1:], y[:-2]
    best = objective(fit(*rest, 1e-3 * n / (n - 2), tol=1e-9), *rest, 1e-3 * n / (n - 2)) * (n - 2) / n
    assert objective(fit(X, y, 1e-3), X, y, 1e-3) < best * (1 + 5e-5)


@pytest.mark.parametrize("value", [1e13, 1e20])
@pytest.mark.parametrize("label", [0, 1])
def test_a_tie_of_scores_that_is_finer_than_rounding_is_reached_or_warns(value, label, recwarn):
    X, y = trend(200, 5, 3)
    X[-1, 0], y[-1] = 1e8, label
    best = objective(fit(X, y, 1e-3), X, y, 1e-3)
    X[-1, 0] = value
    model = fit(X, y, 1e-3)
    assert model.n_iter_ < 200
    assert objective(model, X, y, 1e-3) < best * (1 + 5e-5) or recwarn.pop(ConvergenceWarning)


def test_an_outlier_that_only_the_full_pass_meets():
    X, y = trend(55_000, 40)
    X, y[12_345] = X.astype("f4"), 1
    clean = fit(X, y, 1e-5)
    X[12_345, 0] = 1e12
    assert objective(fit(X, y, 1e-5), X, y, 1e-5) < objective(clean, X, y, 1e-5) * (1 + 5e-5)


def test_a_sentinel_in_a_dummy():
    X, y = trend(12_000, 40)
    X[:, 0] = X[:, 0] > 2.6
    clean, y[7] = fit(X, y, 1e-5), 1
    X[7, 0] = 2**31 - 1
    assert objective(fit(X, y, 1e-5), X, y, 1e-5) < objective(clean, X, y, 1e-5) * (1 + 5e-5)


@pytest.mark.parametrize("value", [99_999, 2**31 - 1])
def test_columns_that_share_their_sentinels_reach_the_optimum_or_warn(value, recwarn):
    X, y = trend(400)
    X[:40, :2] = value
    model = fit(X, y, 1e-3)
    turned = X.copy()  # A rotation keeps the penalty, and leaves the sentinels in one column.
    turned[:, :2] = np.c_[X[:, 0] + X[:, 1], X[:, 0] - X[:, 1]] / 2**0.5
    best = objective(fit(turned, y, 1e-3), turned, y, 1e-3)
    assert objective(model, X, y, 1e-3) < best * (1 + 5e-5) or (value > 1e6 and len(recwarn) == 1)


@pytest.mark.parametrize("layout", ["f8", "csr-f4"])
@pytest.mark.parametrize("value", [999, 1e9])
@pytest.mark.parametrize("rows", [[0], slice(0, 600, 20)])
def test_by_default_outliers_do_not_cost_their_column(layout, value, rows):
    (X, y), test = trend(600), trend(2000, seed=1)
    X[rows, 0], y[rows] = value, 1
    clean = fp.LogisticRegression().fit(X[X[:, 0] < 99], y[X[:, 0] < 99])
    model = fp.LogisticRegression().fit(as_layout(X, layout), y)
    assert objective(model, *test, 0) < objective(clean, *test, 0) + 0.01


def test_by_default_far_sparse_rows_are_still_scored():
    (X, y), (Q, truth) = trend(600), trend(2000, seed=1)
    X[:, 2] += 1000
    Q[:, 2] += 1000
    X[0, 0], y[0] = 999, 1
    dense, compressed = (fp.LogisticRegression().fit(as_layout(X, kind), y) for kind in ("f8", "csr-f8"))
    assert_allclose(objective(compressed, Q, truth, 0), objective(dense, Q, truth, 0), atol=0.005)


def test_by_default_an_outlier_against_the_trend_is_named():
    X, y = trend(600)
    X[5, 0], y[5] = 2**31 - 1, 0
    with pytest.warns(UserWarning, match=r"numbered \[0\].*extreme"):
        model = fp.LogisticRegression().fit(X, y)
    assert_allclose(model.coef_[0, 1:], fp.LogisticRegression().fit(X[:, 1:], y).coef_[0], atol=0.1)


@pytest.mark.parametrize("layout", ["f8", "csr-f8"])
@pytest.mark.parametrize(("usual", "rare"), [(0, 1), (1, 0), (5, 7)])
def test_by_default_a_dummy_of_one_row_is_penalised_like_any(layout, usual, rare):
    X, y = trend(1000)
    X[:, 4], X[0], y[0] = usual, [0, 0, 0, 0, rare], 0
    model = fp.LogisticRegression().fit(as_layout(X, layout), y)
    assert_allclose(model.scale_[4], abs(rare - usual) / 2)
    assert abs(model.coef_[0, 4] * (rare - usual)) < 2
    assert_allclose(fp.LogisticRegression(0.1).fit(X, y).scale_, X.std(axis=0))


@pytest.mark.parametrize("lam", ["auto", 0, 0.01])
@pytest.mark.parametrize(
    ("rounded_to", "layout"), [("f8", "f8"), ("f4", "f4"), ("f4", "f8"), ("f8", "csr-f8")]
)
def test_a_column_that_is_constant_but_for_rounding_drops_out(lam, rounded_to, layout):
    X, y = trend(300)
    shares = np.random.default_rng(0).dirichlet(np.ones(7), 300).astype(rounded_to)
    X[:, 4] = shares.sum(axis=1)
    X[:, 0] = 1e7 + (X[:, 0] > 0)  # Whole numbers are never rounding.
    if layout.startswith("csr"):
        X[:, 0] -= 1e7
    coefficients = fp.LogisticRegression(lam).fit(as_layout(X, layout), y).coef_[0]
    assert coefficients[4] == 0
    assert coefficients[0] > 2


@pytest.mark.parametrize(("n", "d"), [(200, 5), (12_000, 40)])
@pytest.mark.parametrize(("layout", "unit"), [("f4", 1e-40), ("csr-f4", 1e-40), ("csr-f8", 1e-200)])
def test_tiny_units(n, d, layout, unit):
    X, y = trend(n, d)
    tiny = as_layout(X * unit, layout)
    want = fp.LogisticRegression(0.01).fit(X, y).predict_proba(X)
    assert_allclose(fp.LogisticRegression(0.01).fit(tiny, y).predict_proba(tiny), want, atol=2e-3)


@pytest.mark.parametrize("rows", [slice(0, 1), slice(0, 97)])
def test_tiny_values_beside_plain_ones(rows):
    X, y = trend(100)
    X[rows, 0] = 0
    want = fp.LogisticRegression(0.01).fit(X, y).coef_
    X[rows, 0] = 1e-200
    assert_allclose(fp.LogisticRegression(0.01).fit(X, y).coef_, want, atol=1e-6)


@pytest.mark.parametrize(("n", "d"), [(200, 5), (12_000, 40)])
@pytest.mark.parametrize(("layout", "n_classes"), [("f4", 2), ("csr-f8", 2), ("f8", 3)])
@pytest.mark.parametrize("n_separated", [1, 30])
def test_partly_separated_rows_warn_and_leave_the_rest_fitted(n, d, layout, n_classes, n_separated):
    X, y = trend(n, d, n_classes)
    X[:, 4], y[:n_separated] = np.arange(n) < n_separated, 1
    with pytest.warns(ConvergenceWarning, match="separates some"):
        model = fit(as_layout(X, layout), y, 0)
    rest = X[n_separated:], y[n_separated:]
    assert_allclose(model.predict_proba(rest[0]), fit(*rest, 0).predict_proba(rest[0]), atol=3e-3)
    assert abs(model.coef_).max() < 25


@pytest.mark.parametrize(("n", "d"), [(200, 5), (12_000, 40)])
@pytest.mark.parametrize("value", [30, 1e3, 1e9])
def test_an_outlier_is_no_separation(n, d, value):
    X, y = trend(n, d)
    X[0, 0], y[0] = value, 1
    assert_allclose(fit(X, y, 0).coef_, fit(X[1:], y[1:], 0).coef_, atol=5e-3)


def test_too_many_unpenalised_coefficients_to_rule_out_separation():
    X, _ = make_rows(100, 70)
    with pytest.warns(ConvergenceWarning, match="cannot rule out"):
        fit(np.tile(X, (30, 1)), np.repeat(np.arange(30), 100), 0)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_default_probabilities_are_close_to_the_optimums(l1_ratio, seed):
    X, y = make_rows(3000, 16, 12, correlation=0.8, signal=4, seed=seed)
    got, want = (fit(X, y, 1e-3, l1_ratio=l1_ratio, tol=tol).predict_proba(X) for tol in (5e-5, 1e-11))
    assert_allclose(got, want, atol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_rows_far_out_end_close_to_their_best_probabilities(seed):
    """They move much for little gain."""
    X, y = make_rows(8000, 12, 16, correlation=0.8, signal=4, seed=seed)
    X[::400] *= 6
    got, want = (fit(X, y, 1e-3, l1_ratio=1, tol=tol).predict_proba(X) for tol in (5e-5, 1e-11))
    assert_allclose(got, want, atol=2e-3)


def test_probabilities_that_need_gains_under_the_rounding_of_float32():
    X, y = make_rows(6000, 24, 8)
    X[:, 0] = (y % 2 * 2 - 1) * abs(X[:, 0])
    X = X.astype("f4")
    got, want = (fit(X, y, 1e-8, l1_ratio=0.5, tol=tol).predict_proba(X) for tol in (5e-5, 1e-10))
    assert_allclose(got, want, atol=2e-3)


def test_a_table_of_counts_is_tuned_as_its_observations_are():
    dose = np.linspace(-2, 2, 20)
    hits = np.random.default_rng(0).binomial(2000, special.expit(1.2 * dose))
    model = fp.LogisticRegression().fit(
        np.tile(dose, 2)[:, None], np.repeat([0, 1], 20), np.r_[2000 - hits, hits]
    )
    assert_allclose(model.coef_, 1.2, atol=0.06)


def test_copies_of_rows_do_not_weaken_the_penalty():
    X, y = make_rows(120, 60, 2, signal=0.5)
    once, copied = (fp.LogisticRegression().fit(np.tile(X, (n, 1)), np.tile(y, n)) for n in (1, 4))
    assert copied.lam_ > once.lam_ / 8
