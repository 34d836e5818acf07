import pickle

import numpy as np
import pytest
from linear.cases import as_layout, log_proba, make_rows, objective
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp
from fastprob._models.linear.shard import Shard


def expected_failures(model):
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(checks, "'auto' holds a row out whole") if model.lam == "auto" else {}


@parametrize_with_checks(
    [fp.LogisticRegression(), fp.LogisticRegression(0.01), fp.LogisticRegression(0.01, l1_ratio=0.5)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("layout", ["f4", "f8", "csr-f4", "csr-f8"])
@pytest.mark.parametrize(("d", "n_classes"), [(1, 2), (16, 3), (300, 21)])
def test_predictions_follow_the_coefficients(tier, layout, d, n_classes):
    X, y = make_rows(150, d, n_classes)
    X = as_layout(X, layout)
    model = fp.LogisticRegression(1).fit(X, y)
    model.coef_ = np.random.default_rng(0).standard_normal(model.coef_.shape)
    scores = X.astype("f8") @ model.coef_.T + model.intercept_
    for n in 0, 1, 5, 150:
        assert_allclose(model.predict_log_proba(X[:n]), log_proba(scores)[:n], atol=1e-12)
    assert_allclose(model.decision_function(X), scores.squeeze(), atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_extreme_scores_stay_finite_and_accurate(n_classes):
    model = fp.LogisticRegression(1).fit(*make_rows(50, 1, n_classes))
    model.coef_, model.intercept_ = np.zeros_like(model.coef_), np.zeros_like(model.intercept_)
    model.coef_[-1] = 4
    assert_allclose(model.predict_log_proba([[10.0]])[0, -1], -(n_classes - 1) * np.exp(-40), rtol=1e-14)
    assert np.isfinite(model.predict_log_proba([[1e308], [-1e308]])).all()


@pytest.mark.parametrize(("n", "d"), [(200, 3), (60_000, 40)])
@pytest.mark.parametrize("standardize", [True, False])
def test_theta_is_the_model_of_standardized_features(n, d, standardize):
    X, y = make_rows(n, d)
    X = X * np.geomspace(0.1, 100, d) + 5
    model = fp.LogisticRegression(0.05, standardize=standardize).fit(X, y)
    Z = (X - X.mean(0)) / X.std(0)
    assert_allclose(model.theta_[0] + Z @ model.theta_[1:], model.decision_function(X), atol=1e-4)
    if standardize:
        plain = fp.LogisticRegression(0.05, standardize=False).fit(Z, y)
        assert_allclose(model.theta_[1:], plain.coef_.T, atol=2e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_soft_labels_are_weighted_copies_of_a_row(n_classes):
    X, _ = make_rows(60)
    probs = np.random.default_rng(0).dirichlet(np.ones(n_classes), 60)
    soft = fp.LogisticRegression(0.01).fit(X, fp.Distribution(probs, np.arange(n_classes)))
    copies = np.repeat(X, n_classes, axis=0), np.tile(np.arange(n_classes), 60), probs.ravel()
    assert_allclose(soft.coef_, fp.LogisticRegression(0.01).fit(*copies).coef_, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_only_the_ratios_of_weights_matter(scale):
    X, y = make_rows(3000, 20, 8)
    weights = np.random.default_rng(0).uniform(1, 2, 3000)
    plain, scaled = (fp.LogisticRegression(0.01).fit(X, y, weights * s) for s in (1, scale))
    assert_allclose(scaled.coef_, plain.coef_, atol=1e-3)


@pytest.mark.parametrize("lam", ["auto", 0.01])
@pytest.mark.parametrize("present", [1, 2])
def test_a_declared_label_counts_as_half_a_row(lam, present):
    X, y = make_rows(200, 3, present)
    probs = fp.LogisticRegression(lam, classes=range(present + 1)).fit(X, y).predict_proba(X)
    assert_allclose(probs[:, -1].mean(), 0.5 / 200.5, rtol=1e-6)


def test_one_class_is_certain():
    model = fp.LogisticRegression().fit([[1.0], [2.0]], ["a", "a"])
    assert_array_equal(model.predict_proba([[5.0]]), [[1]])


def test_a_warm_start_saves_iterations_and_survives_other_data():
    X, y = make_rows(3000, 20, 8, correlation=0.9)
    model = fp.LogisticRegression(1e-3, warm_start=True).fit(X, y)
    cold = model.n_iter_
    assert model.fit(X, y).n_iter_ < cold
    for other in X * 1e4 + 7, X[:, :5]:
        fresh = fp.LogisticRegression(1e-3).fit(other, y)
        assert_allclose(objective(model.fit(other, y), other, y, 0), objective(fresh, other, y, 0), rtol=1e-3)


@pytest.mark.parametrize("layout", ["f8", "csr-f8"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("signal", [0, 1.5, 8])
def test_auto_is_near_the_best_lam(layout, l1_ratio, signal):
    X, y = make_rows(5000, 30, signal=signal)
    train, test = (as_layout(X[:1000], layout), y[:1000]), (X[1000:], y[1000:])
    model = fp.LogisticRegression(l1_ratio=l1_ratio).fit(*train)
    others = [fp.LogisticRegression(lam, l1_ratio=l1_ratio).fit(*train) for lam in np.geomspace(1e-5, 10, 7)]
    assert objective(model, *test, 0) < 1.04 * min(objective(other, *test, 0) for other in others)
    assert model.tuning_curve_["lam"].min() <= model.lam_ <= model.tuning_curve_["lam"].max()


@pytest.mark.parametrize("rows", [make_rows(), make_rows(4000, 30, 2), load_digits(return_X_y=True)])
def test_auto_reads_the_rows_at_most_six_times_as_often(rows, monkeypatch):
    counts, one_pass = [], Shard._pass
    monkeypatch.setattr(Shard, "_pass", lambda self, *args: counts.append(len(self)) or one_pass(self, *args))
    lam = fp.LogisticRegression().fit(*rows).lam_
    tuned = sum(counts)
    fp.LogisticRegression(lam).fit(*rows)
    assert tuned <= 6 * (sum(counts) - tuned)


def test_cv_scores_the_given_splits():
    X, y = make_rows(400)
    splits = list(TimeSeriesSplit(3).split(X))
    curve = fp.LogisticRegression(cv=splits, standardize=False).fit(X, y).tuning_curve_
    for lam, loss in zip(curve["lam"], curve["average_nll"], strict=True):
        model = fp.LogisticRegression(lam, standardize=False)
        want = np.mean([objective(model.fit(X[a], y[a]), X[b], y[b], 0) for a, b in splits])
        assert_allclose(loss, want, rtol=0.01)


def test_cv_may_repeat_rows():
    X, y = make_rows(100)
    splits = [(np.random.default_rng(0).integers(70, size=70), np.arange(70, 100))]
    dense, compressed = (
        fp.LogisticRegression(cv=splits).fit(as_layout(X, kind), y) for kind in ("f8", "csr-f8")
    )
    assert_allclose(compressed.lam_, dense.lam_, rtol=0.05)


@pytest.mark.parametrize("n", [20, 60_000])
@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("weightless", [False, True])
def test_a_bad_value_anywhere_is_named(n, bad, word, weightless):
    X, y = np.tile(make_rows(20, 40)[0], (n // 20, 1)), np.arange(n) % 2
    X[n - 3, 7] = bad
    model = fp.LogisticRegression(0.1)
    with pytest.raises(ValueError, match=f"{word}.*row {n - 3}, column 7"):
        model.fit(X, y, np.arange(n) != n - 3 if weightless else None)
    assert vars(model) == vars(fp.LogisticRegression(0.1))


@pytest.mark.parametrize(
    ("name", "value"),
    [("lam", -1), ("lam", "best"), ("l1_ratio", 2), ("tol", -1), ("max_iter", 0), ("standardize", "yes")],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        fp.LogisticRegression(**{name: value}).fit(*make_rows())


def test_coefficients_of_the_wrong_shape_are_refused():
    X, y = make_rows()
    model = fp.LogisticRegression(0.1).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    model.coef_ = model.coef_[:, 1:]
    with pytest.raises(ValueError, match="coef_ must have shape"):
        model.predict(X)
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))


def test_verbose_shows_progress(capsys):
    fp.LogisticRegression(0.1, verbose=True).fit(*make_rows())
    assert "objective" in capsys.readouterr().err
