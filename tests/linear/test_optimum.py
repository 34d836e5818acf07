"""Every method of the solver reaches the optimum, or says why not."""

import warnings

import numpy as np
import pytest
from linear.cases import as_layout, log_proba, make_rows, objective
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning

import fastprob as fp
from fastprob._models.linear import planner, solver
from fastprob._models.linear.interior import minimize_lasso
from fastprob._models.linear.rows import DataStatistics


def fit(X, y, lam, sample_weight=None, **settings):
    return fp.LogisticRegression(lam, **{"standardize": False, **settings}).fit(X, y, sample_weight)


def tight_peer(X, y, lam, l1_ratio=0.0, weights=None, **settings):
    total = len(y) if weights is None else weights.sum()
    if l1_ratio:
        settings |= {"solver": "saga", "l1_ratio": l1_ratio, "penalty": "elasticnet", "random_state": 0}
    settings = {"solver": "newton-cg", "tol": 1e-10, "max_iter": 5000} | settings
    with warnings.catch_warnings(
        action="ignore"
    ):  # `penalty` is needed by old versions, and deprecated in new.
        return linear_model.LogisticRegression(C=1 / (lam * total), **settings).fit(
            X.astype("f8"), y, weights
        )


def violation(model, X, y, lam, l1_ratio):
    """How far the conditions for an optimum are from holding."""
    W = model.coef_
    residuals = np.exp(log_proba(X @ W.T + model.intercept_)) - np.eye(y.max() + 1)[y]
    gradient = (X.T @ residuals[:, -len(W) :]).T / len(y) + lam * (1 - l1_ratio) * W
    excess = np.where(W == 0, abs(gradient) - lam * l1_ratio, abs(gradient + lam * l1_ratio * np.sign(W)))
    return max(excess.max(), abs(residuals.mean(0)).max() * model.fit_intercept)


@pytest.mark.parametrize("layout", ["f4", "f8", "csr-f4", "csr-f8"])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("weighted", [False, True])
def test_small_fits_match_scikit_learn(layout, n_classes, l1_ratio, weighted):
    X, y = make_rows(120, 6, n_classes, density=0.7)
    X, weights = as_layout(X, layout), np.random.default_rng(0).uniform(0.2, 3, 120) if weighted else None
    dense = X.toarray() if "csr" in layout else X
    ours, peer = fit(X, y, 0.03, weights, l1_ratio=l1_ratio), tight_peer(dense, y, 0.03, l1_ratio, weights)
    assert_allclose(ours.predict_proba(X), peer.predict_proba(dense.astype("f8")), atol=1e-6)
    if l1_ratio < 1 or n_classes == 2:  # Otherwise the coefficients need not be unique.
        assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
        assert_array_equal(ours.coef_ == 0, peer.coef_ == 0)


SHAPES = {
    "tall": ({"n": 30_000, "d": 80, "n_classes": 2, "correlation": 0.9}, "f4", 1e-5),
    "blocks": ({"n": 3000, "d": 20, "n_classes": 8, "correlation": 0.99}, "f8", 1e-4),
    "many classes": ({"n": 1500, "d": 30, "n_classes": 60, "signal": 5}, "f4", 1e-3),
    "wide": ({"n": 80, "d": 2000, "n_classes": 2, "correlation": 0.8}, "f8", 1e-2),
    "correlated": ({"n": 600, "d": 200, "n_classes": 3, "correlation": 0.995}, "f4", 1e-3),
    "sparse": ({"n": 1000, "d": 1500, "n_classes": 5, "density": 0.01}, "csr-f8", 1e-3),
    "sparse and tall": ({"n": 20_000, "d": 40, "n_classes": 3, "density": 0.1}, "csr-f4", 1e-4),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_default_tolerance_bounds_the_gap(shape, l1_ratio, fit_intercept):
    sizes, layout, lam = SHAPES[shape]
    X, y = make_rows(**sizes)
    X = as_layout(X, layout)
    model = fit(X, y, lam, l1_ratio=l1_ratio, fit_intercept=fit_intercept, warm_start=True)
    value = objective(model, X, y, lam, l1_ratio)
    assert fit_intercept or not model.intercept_.any()
    model.set_params(tol=1e-10, max_iter=5000).fit(X, y)
    assert violation(model, X.astype("f8"), y, lam, l1_ratio) < 2e-5
    assert value / objective(model, X, y, lam, l1_ratio) - 1 < 1e-4


@pytest.mark.parametrize(
    ("n", "d", "n_classes", "noise", "lam", "l1_ratio"),
    [
        (2000, 800, 2, 0.01, 1e-3, 0),
        (2000, 800, 2, 0.01, 1e-3, 0.5),
        (2000, 800, 2, 0.001, 1e-7, 0),
        (1500, 300, 4, 0.001, 1e-5, 0),
    ],
)
def test_a_few_strong_factors_do_not_hide_the_rest(n, d, n_classes, noise, lam, l1_ratio):
    """The first steps settle the factors, and then gain next to nothing for a while."""
    rng = np.random.default_rng(0)
    factors, y = make_rows(n, 5, n_classes, signal=3)
    X = (factors @ rng.standard_normal((5, d)) + noise * rng.standard_normal((n, d))).astype("f4")
    model = fit(X, y, lam, l1_ratio=l1_ratio, warm_start=True)
    value = objective(model, X, y, lam, l1_ratio)
    model.set_params(tol=1e-10).fit(X, y)
    assert violation(model, X.astype("f8"), y, lam, l1_ratio) < 1e-6
    assert value / objective(model, X, y, lam, l1_ratio) - 1 < 1e-4


@pytest.mark.parametrize(("n", "d", "n_classes", "lam"), [(300, 800, 2, 1e-7), (1500, 300, 4, 1e-5)])
def test_rare_groups_of_near_copies(n, d, n_classes, lam):
    """Their curvature fades as the fit goes on, so an early Hessian promises too little."""
    rng = np.random.default_rng(0)
    X = 0.1 * rng.standard_normal((n, d), "f4") + np.repeat(
        rng.standard_normal((n, d // 20), "f4"), 20, axis=1
    )
    X *= np.repeat(rng.random((n, d // 20)) < 0.05, 20, axis=1)
    scores = X @ rng.standard_normal((d, n_classes), "f4")
    y = (3 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[:n_classes], X = np.arange(n_classes), as_layout(X, "csr-f4")
    assert objective(fit(X, y, lam), X, y, lam) / objective(tight_peer(X, y, lam), X, y, lam) - 1 < 1e-4


@pytest.mark.parametrize("lam", [1e-6, 1e-9])
def test_separable_pairs_of_similar_classes(lam):
    """A block for each class overrates the curvature of a pair that moves together."""
    X, y = make_rows(6000, 24, 8)
    X[:, 0] = y // 2 + np.random.default_rng(0).uniform(-0.45, 0.45, 6000)
    X = X.astype("f4")
    model = fit(X, y, lam)
    with planner.force("newton"):
        best = fit(X, y, lam)
    assert objective(model, X, y, lam) / objective(best, X, y, lam) - 1 < 5e-5
    assert_allclose(model.predict_proba(X), best.predict_proba(X), atol=2e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_l1_on_sparse_columns_far_from_zero(n_classes, l1_ratio):
    """They cannot be centred, so one direction dominates, and coordinate descent stalls."""
    X, y = make_rows(1000, 300 // (n_classes - 1) ** 2, n_classes)
    centred, far = (
        fit(X, y, 1e-3, l1_ratio=l1_ratio),
        fit(as_layout(X + 1000, "csr-f8"), y, 1e-3, l1_ratio=l1_ratio),
    )
    assert objective(far, X + 1000, y, 1e-3, l1_ratio) == pytest.approx(
        objective(centred, X, y, 1e-3, l1_ratio), rel=1e-4
    )


def test_the_interior_point_meets_the_conditions_for_a_minimum():
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((20, 32)) + 100 * rng.standard_normal((20, 1))
    hessian, start, lasso = Z.T @ Z / 20, rng.standard_normal(32), np.r_[np.full(31, 0.05), 0]
    gradient = Z.T @ (Z @ start - rng.standard_normal(20)) / 20
    x = minimize_lasso(hessian[None], lasso, start, gradient)
    slope = gradient + hessian @ (x - start)
    assert 5 < np.count_nonzero(x) <= 20
    assert_allclose(slope[x != 0], -(lasso * np.sign(x))[x != 0], atol=1e-4)
    assert (abs(slope[x == 0]) < 0.05 + 1e-4).all()


def test_a_far_column_keeps_its_deviation_without_an_intercept():
    X, y = make_rows(30_000, 80, 2)
    X[:, :2] += 300
    model = fit(10 * X, y, 0.01, standardize=True, fit_intercept=False)
    assert_allclose(model.theta_[1:, 0], model.coef_[0] * 10 * X.std(axis=0), rtol=1e-6)


@pytest.mark.parametrize("strategy", ["newton", "full", "blocks", "diagonal", "columns", "span"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_every_strategy_ends_at_the_optimum(strategy, l1_ratio):
    X, y = make_rows(150, 12, 3, correlation=0.5)
    with planner.force(strategy):
        model = fit(X, y, 0.01, l1_ratio=l1_ratio)
    assert_allclose(model.predict_proba(X), tight_peer(X, y, 0.01, l1_ratio).predict_proba(X), atol=2e-3)


@pytest.mark.parametrize(
    ("n", "d", "n_classes", "diagonal_passes", "structure"),
    [
        (100_000, 50, 2, 0, "full"),
        (20_000, 16, 26, 0, "blocks"),
        (5000, 2000, 3, 20, "diagonal"),
        (5000, 2000, 3, np.inf, "blocks"),
        (5000, 50_000, 3, np.inf, "diagonal"),
    ],
)
def test_plans_follow_the_costs_unless_forced(n, d, n_classes, diagonal_passes, structure):
    stats = DataStatistics(n, d, n * d, False, np.ones(n_classes), 1)
    problem = {"smooth": True, "penalized": True, "extreme": False, "diagonal_passes": diagonal_passes}
    for forced in "full", "blocks", "diagonal":
        with planner.force(forced):
            assert planner.plan_descent(stats, **problem).structure == forced
    assert planner.plan_descent(stats, **problem).structure == structure


def test_a_stuck_diagonal_hands_over_to_a_hessian(monkeypatch):
    def fail_once(*given):
        monkeypatch.undo()

    monkeypatch.setattr(solver, "line_search", fail_once)  # The diagonal would stall, and warn.
    X, y = make_rows(900, 700, 2)
    assert objective(fit(X, y, 1e-2), X, y, 1e-2) / objective(tight_peer(X, y, 1e-2), X, y, 1e-2) - 1 < 1e-4


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine, load_iris])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_unscaled_columns_need_no_help(load, l1_ratio):
    X, y = load(return_X_y=True)
    assert violation(fit(X, y, 1e-3, l1_ratio=l1_ratio), X, y, 1e-3, l1_ratio) < 1e-6


@pytest.mark.parametrize("layout", ["f8", "csr-f8"])
@pytest.mark.parametrize("n", [200, 12_000])
def test_without_an_intercept(layout, n):
    X, y = make_rows(n, 12, 4)
    X = as_layout(X + 3, layout)
    ours, peer = fit(X, y, 1e-3, fit_intercept=False), tight_peer(X, y, 1e-3, fit_intercept=False)
    assert_array_equal(ours.intercept_, 0)
    assert_allclose(objective(ours, X, y, 1e-3), objective(peer, X, y, 1e-3), rtol=1e-4)


@pytest.mark.parametrize("n", [300, 54_000])
@pytest.mark.parametrize(
    ("dtype", "scale", "shift"), [("f4", 1e4, 1e7), ("f4", 1e-30, 0), ("f8", 1, 1e10), ("f8", 1e200, 0)]
)
def test_units_do_not_matter(n, dtype, scale, shift):
    X, y = make_rows(n, 40 if n > 300 else 5)
    moved = (X * scale + shift).astype(dtype)
    for lam, standardize in (0, False), (0.01, True):
        plain, other = (objective(fit(Z, y, lam, standardize=standardize), Z, y, 0) for Z in (X, moved))
        assert_allclose(other, plain, rtol=2e-4)


@pytest.mark.parametrize("layout", ["f4", "csr-f8"])
@pytest.mark.parametrize("n", [300, 30_000])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_constant_duplicated_and_collinear_columns(layout, n, n_classes):
    X, y = make_rows(n, 30 if n > 300 else 4, n_classes)
    X = np.round(X * 64) / 64
    more = as_layout(np.c_[X, X[:, 0], X[:, 1] - X[:, 2], np.full(n, 0.1), np.zeros(n)], layout)
    model = fit(more, y, 0, standardize=True)
    assert_allclose(objective(model, more, y, 0), objective(fit(X, y, 0), X, y, 0), rtol=1e-4)
    assert_array_equal(model.coef_[:, -2:], 0)
    assert abs(model.coef_).max() < 10


@pytest.mark.parametrize("n", [300, 30_000])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_signal_hidden_in_the_difference_of_two_columns(n, n_classes):
    X, y = make_rows(n, 30 if n > 300 else 4, n_classes)
    mixed = X.copy()
    mixed[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    assert_allclose(objective(fit(mixed, y, 0), mixed, y, 0), objective(fit(X, y, 0), X, y, 0), rtol=1e-4)


@pytest.mark.parametrize(("n_classes", "outlier"), [(2, -1e5), (2, 1e5), (2, -1e9), (3, -1e3), (3, 1e5)])
def test_rare_classes_rare_features_and_outliers(n_classes, outlier):
    X, y = make_rows(20_000, 40, n_classes)
    y[[5, 77]] = 3 if n_classes == 3 else 1
    X[:, :3] = 0
    X[[101, 2002, 3003, 3004], [0, 1, 2, 2]] = 1
    X[10_001, 5] = outlier
    values = [objective(fit(X, y, 1e-6, tol=tol), X, y, 1e-6) for tol in (5e-5, 1e-10)]
    assert_allclose(*values, rtol=1e-4)


@pytest.mark.parametrize(("n", "d"), [(40, 2), (20, 50), (5000, 100)])
def test_separable_rows_warn(n, d):
    X, _ = make_rows(n, d)
    with pytest.warns(ConvergenceWarning, match="separates.*positive lam"):
        model = fit(X, X[:, 0] > 0, 0)
    assert model.score(X, X[:, 0] > 0) == 1


def test_many_separable_classes_warn():
    with pytest.warns(ConvergenceWarning, match="separates"):
        fit(*load_digits(return_X_y=True), 0)


def test_one_separable_class_warns():
    with pytest.warns(ConvergenceWarning, match="separates"):
        fit(*load_iris(return_X_y=True), 0)


def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2.*Raise max_iter"):
        assert fit(*make_rows(), 1e-3, max_iter=2).n_iter_ == 2


@pytest.mark.parametrize("shape", ["tall", "blocks", "sparse", "correlated"])
def test_threads_change_no_bit(shape):
    sizes, layout, lam = SHAPES[shape]
    X, y = make_rows(**sizes)
    models = []
    for count in 1, 3:
        fp.set_num_threads(count)
        models.append(fit(as_layout(X, layout), y, lam))
    assert_array_equal(models[0].coef_, models[1].coef_)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("shape", ["blocks", "sparse"])
def test_every_tier(tier, shape, l1_ratio):
    sizes, layout, lam = SHAPES[shape]
    X, y = make_rows(**sizes)
    assert violation(fit(as_layout(X, layout), y, lam, l1_ratio=l1_ratio), X, y, lam, l1_ratio) < 3e-3


def test_a_crawling_lasso_turns_to_the_hessian_in_time():
    X, y = make_rows(600, 150, 5)
    X = X @ (np.eye(150) + 0.3)
    model = fit(X, y, 1e-3, l1_ratio=1, max_iter=120)
    assert model.n_iter_ < 120
    assert violation(model, X, y, 1e-3, 1) < 1e-3


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("n_classes", [3, 4])
def test_l1_is_quick_on_large_collinear_columns(l1_ratio, n_classes):
    X, y = make_rows(300, 8, n_classes)
    for large in (np.vstack([X[:-1], X[-1] * 1e5]), np.vander(X[:, 0] + 3, 8)):
        model = fit(large, y, 1e-3, l1_ratio=l1_ratio, max_iter=60)
        assert model.n_iter_ < 60
        assert violation(model, large, y, 1e-3, l1_ratio) < 1e-7 * abs(large).max()


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_auto_crosses_the_plateau_before_a_narrow_column(l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 3))
    y = (2 * X[:, 0] + rng.logistic(size=300) > 0).astype(int)
    X *= [1e-3, 1, 1e4]
    assert objective(fit(X, y, "auto", l1_ratio=l1_ratio), X, y, 0) < objective(fit(X, y, 0), X, y, 0) + 0.02
