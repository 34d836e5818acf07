"""`logistic_path`, and the coordinate descent under it."""

import numpy as np
import pytest
from linear.cases import as_layout, log_proba, make_rows
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

import fastprob as fp
from fastprob._models.linear import fitting, planner, working_set


def duality_gaps(path, X, y, l1_ratio=1.0):
    """Bound each fit's height above its optimum, as a share of it, by a dual point made of its residuals."""
    gaps, truth = [], np.eye(len(path.classes))[y]
    for lam, W, b in zip(path.lams, path.coef, path.intercept, strict=True):
        log_p = log_proba(X @ W.T + b)
        residuals, l1, l2 = np.exp(log_p) - truth, lam * l1_ratio, lam * (1 - l1_ratio)
        assert_allclose(residuals.mean(axis=0), 0, atol=1e-3)
        slopes, W = abs(residuals[:, -len(W) :].T @ X) / len(y) / path.scale, W * path.scale
        value = -(truth * log_p).sum() / len(y) + l1 * abs(W).sum() + l2 / 2 * (W * W).sum()
        q = truth + residuals * (1 if l2 else min(1, l1 / slopes.max()))
        dual = -(q * np.log(q.clip(1e-300))).sum() / len(y)
        gaps.append(1 - (dual - (((slopes - l1).clip(0) ** 2).sum() / (2 * l2) if l2 else 0)) / value)
    return np.array(gaps)


@pytest.mark.parametrize("layout", ["f8", "csr-f4"])
@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 1), (4, 1), (3, 0.3)])
def test_each_fit_is_the_optimum(tier, layout, n_classes, l1_ratio):
    X, y = make_rows(90, 400, n_classes, correlation=0.6, density=0.4)
    X, lams = as_layout(X, layout), [0.01, 0.1, 0.03, 0.02, 0.02]
    tight, usual = (fp.logistic_path(X, y, lams, l1_ratio=l1_ratio, **tol) for tol in ({"tol": 1e-10}, {}))
    assert_array_equal(usual.lams, lams)
    assert usual.coef.shape == (5, 1 if n_classes == 2 else n_classes, 400)
    assert abs(duality_gaps(tight, X, y, l1_ratio)).max() < 1e-7
    for fits in zip(usual.coef, usual.intercept, tight.coef, tight.intercept, strict=True):
        got, want = (np.exp(log_proba(X @ W.T + b)) for W, b in (fits[:2], fits[2:]))
        assert_allclose(got, want, atol=0.01)


@pytest.mark.parametrize("shape", [(60, 300, 2), (300, 6, 3), (9000, 40, 2)])
@pytest.mark.parametrize("standardize", [True, False])
def test_the_default_starts_where_the_first_coefficient_does(shape, standardize):
    X, y = make_rows(*shape)
    X = X * np.geomspace(0.1, 10, shape[1]) + 5
    path = fp.logistic_path(X, y, standardize=standardize)
    assert not path.coef[0].any()
    assert fp.logistic_path(X, y, 0.99 * path.lams[:1], standardize=standardize, tol=1e-9).coef.any()
    assert path.lams[-1] / path.lams[0] == pytest.approx(0.01 if shape[1] > shape[0] else 0.001)


@pytest.mark.parametrize("layout", ["f4", "csr-f8"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"classes": range(4)}])
def test_columns_and_rows_agree_on_weighted_soft_labels(layout, options):
    X, y = make_rows(120, 30, 3, density=0.5)
    weights, soft = np.arange(120) % 4, fp.Distribution(0.7 * np.eye(3)[y] + 0.1, range(3))
    X[0], X[1:, 3] = 1e30, 2  # A weightless wild row, and a constant column.
    fits = []
    for strategy in "columns", "newton":
        with planner.force(strategy):
            model = fp.LogisticRegression(0.01, l1_ratio=0.8, **options)
            fits.append(model.fit(as_layout(X, layout), soft, weights).predict_proba(X[1:]))
    assert_allclose(*fits, atol=2e-3)


def test_tuning_by_columns_scores_the_same_fits():
    X, y = make_rows(200, 30, 3, signal=3)
    curves = []
    for strategy in "columns", "newton":
        with planner.force(strategy):
            curves.append(fp.LogisticRegression(l1_ratio=1, cv=KFold(3)).fit(X, y).tuning_curve_)
    assert_allclose(curves[0]["average_nll"], curves[1]["average_nll"], rtol=0.01)


def test_the_solver_finishes_what_coordinate_descent_cannot(monkeypatch):
    monkeypatch.setattr(working_set, "_MOST_SWEEPS", 2)
    X, y = make_rows(100, 40, 2, correlation=0.9)
    assert duality_gaps(fp.logistic_path(X, y, [0.05, 0.005], tol=1e-10), X, y).max() < 1e-6


def test_rare_words_under_a_faint_penalty_need_no_other_solver(monkeypatch):
    """Their rows lose all curvature, and an undamped step for them has no bound."""
    rng = np.random.default_rng(0)
    X = (rng.random((800, 1500)) < 1 / np.arange(2, 1502)) * rng.random((800, 1500))
    y = (X @ rng.standard_normal(1500) + rng.logistic(size=800) > 0).astype(int)
    monkeypatch.delattr(fitting, "Solver")
    path = fp.logistic_path(as_layout(X, "csr-f8"), y, [3e-6], standardize=False, tol=1e-5)
    assert duality_gaps(path, X, y) < 0.02


def test_a_sentinel_and_no_penalty():
    X, y = make_rows(300, 4, 2)
    X[3, 0] = 1e9
    path = fp.logistic_path(X, y, [0.01, 0], standardize=False)
    for lam, coef in zip(path.lams, path.coef, strict=True):
        want = fp.LogisticRegression(lam, l1_ratio=1, standardize=False).fit(X, y).coef_
        assert_allclose(coef, want, atol=1e-3)


def test_threads_change_no_bit():
    X, y = make_rows(200, 1500, 3)
    before, paths = fp.get_num_threads(), []
    try:
        for n_threads in 1, 3:
            fp.set_num_threads(n_threads)
            paths.append(fp.logistic_path(X, y, [0.1, 0.05]).coef)
    finally:
        fp.set_num_threads(before)
    assert_array_equal(*paths)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_number_of_folds_is_shuffled(l1_ratio):
    """Each topic has a column of its own, so a fold that holds a whole topic out can learn nothing."""
    topics = np.repeat(np.arange(10), 30)
    X = np.eye(10)[topics] + 0.05 * np.random.default_rng(0).standard_normal((300, 10))
    model = fp.LogisticRegression(l1_ratio=l1_ratio, cv=5).fit(X, topics % 2)
    assert model.predict_proba(X)[np.arange(300), topics % 2].mean() > 0.9


def test_bad_input_is_named():
    X, y = make_rows(50, 3, 2)
    for lams in [], [-1], [np.nan], [[0.1]], 0.1:
        with pytest.raises(ValueError, match="lams must be"):
            fp.logistic_path(X, y, lams)
    with pytest.raises(ValueError, match="two classes"):
        fp.logistic_path(X, 0 * y)
    with pytest.warns(ConvergenceWarning, match="At lam=0: A hyperplane"):
        fp.logistic_path(X, X[:, 0] > 0, [0.1, 0])
    X[7, 1] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        fp.logistic_path(X, y)


def test_the_plot_names_the_largest_columns():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    X, _ = make_rows(200, 6, 2)
    y = 3 * X[:, 4] - 2 * X[:, 1] + np.random.default_rng(1).logistic(size=200) > 0
    path = fp.logistic_path(
        pytest.importorskip("pandas").DataFrame(10 * X, columns=[*"abcd", "$e^$", "f"]), y
    )
    ax = fp.plot.coefficient_path(path, max_features=2, ax=figure.subplots())
    figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$e^$", "b"]
    assert_allclose(ax.lines[1].get_ydata(), path.coef[:, 0, 4] * 10 * X[:, 4].std())
