"""Every split is checked against a search over all thresholds."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy
from sklearn.tree import DecisionTreeClassifier

import fastprob as fp


def grown(X, y, weights=None, **settings):
    return fp.TreeClassifier(shrinkage=0, **settings).fit(X, y, weights)


def mixed_table(n_rows, n_classes, missing=0.0, seed=0):
    """Return columns from constant to continuous, and labels that depend on them with noise."""
    rng = np.random.default_rng(seed)
    latent = rng.standard_normal((n_rows, 12))
    X = np.column_stack(
        [np.ones(n_rows), latent[:, :5] > 0.5, np.round(latent[:, 5:10] * [1, 2, 3, 9, 30]), latent[:, 10:]]
    )
    score = latent @ rng.standard_normal(12) + rng.standard_normal(n_rows)
    y = score.argsort().argsort() * n_classes // n_rows
    X[rng.random(X.shape) < missing * (1 + y[:, None] % 2)] = np.nan
    return X, y


def cost(totals, criterion):
    weight = totals.sum(axis=-1)
    if criterion == "gini":
        return weight - (totals**2).sum(axis=-1) / np.maximum(weight, 1e-300)
    return xlogy(weight, weight) - xlogy(totals, totals).sum(axis=-1)


def least_cost(X, votes, sizes, criterion, min_leaf):
    best = np.inf
    for column in X.T:
        for fill in (np.inf, -np.inf) if np.isnan(column).any() else (0,):
            values = np.where(np.isnan(column), fill, column)
            order = values.argsort()
            left, right = votes[order].cumsum(axis=0)[:-1], votes[order[::-1]].cumsum(axis=0)[-2::-1]
            size = sizes[order].cumsum()[:-1]
            allowed = (values[order][1:] > values[order][:-1]) & (
                np.minimum(size, sizes.sum() - size) > min_leaf - 1e-6
            )
            best = (cost(left, criterion) + cost(right, criterion))[allowed].min(initial=best)
    return best


def assert_best_splits(model, X, y, weights):
    weights = np.ones(len(y)) if weights is None else weights
    votes, sizes = np.eye(y.max() + 1)[y] * weights[:, None], np.maximum(weights, 1)
    members, leaves = {0: np.arange(len(y))}, model.apply(X)
    for number, node in enumerate(model._tree.nodes):
        rows = members.pop(number)
        assert_allclose(node["weight"], weights[rows].sum())
        best = np.inf
        if len(set(y[rows])) > 1 and node["depth"] != model.max_depth:
            best = least_cost(X[rows], votes[rows], sizes[rows], model.criterion, model.min_samples_leaf)
        if node["left"] < 0:
            assert best == np.inf
            assert (leaves[rows] == number).all()
            continue
        values = X[rows, node["feature"]].astype(float)
        left = np.where(np.isnan(values), node["missing_left"], values <= node["threshold"]).astype(bool)
        sides = members[node["left"]], members[node["left"] + 1] = rows[left], rows[~left]
        found = sum(cost(votes[side].sum(axis=0), model.criterion) for side in sides)
        assert_allclose(found, best, rtol=0, atol=1e-10 * node["weight"])


@pytest.mark.parametrize("criterion", ["entropy", "gini"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize(
    ("n_rows", "n_classes", "settings"),
    [
        (150, 3, {}),
        (600, 40, {"min_samples_leaf": 7}),
        (5000, 2, {"max_depth": 5}),
        (4000, 6, {"min_samples_leaf": 90}),
    ],
)
def test_splits_are_the_best(criterion, weighted, missing, n_rows, n_classes, settings):
    X, y = mixed_table(n_rows, n_classes, missing)
    weights = np.random.default_rng(1).lognormal(size=n_rows) if weighted else None
    assert_best_splits(grown(X, y, weights, criterion=criterion, **settings), X, y, weights)


@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [(2, {}), (2, {"criterion": "gini"}), (5, {}), (2, {"min_samples_leaf": 333}), (16, {"max_depth": 3})],
)
@pytest.mark.parametrize("noise", [0.5, 100])
def test_splits_inside_coarse_bins_are_found(n_classes, settings, noise):
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((9000, 6))
    y = (Z.sum(axis=1) + noise * rng.standard_normal(len(Z))).argsort().argsort() * n_classes // len(Z)
    gaps = np.where(rng.random(len(Z)) < 0.1 + 0.2 * (y == 0), np.nan, Z[:, 3])
    X = np.c_[Z[:, 0], Z[:, 1].clip(0), Z[:, 2].round(3), gaps, np.sort(Z[:, 4]), Z[:, 5].round(), 0 * y]
    assert_best_splits(grown(X, y, **{"max_depth": 7, **settings}), X, y, None)


@pytest.mark.parametrize("criterion", ["entropy", "gini"])
@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e290])
def test_weights_of_any_range_fit_the_rows(criterion, scale):
    X, y = mixed_table(500, 3, 0.05)
    weights = scale * 10 ** np.random.default_rng(0).uniform(-20, 0, len(y))
    assert_array_equal(grown(X, y, weights, criterion=criterion).predict(X), y)


@pytest.mark.parametrize("criterion", ["entropy", "gini"])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_agrees_with_scikit_learn(criterion, missing):
    if missing and sklearn.__version__.startswith(("1.6.", "1.7.", "1.8.")):
        pytest.skip("older scikit-learn can choose other splits where values are missing")
    X, y = mixed_table(6000, 4, missing)
    X = X.astype("f4")
    ours = grown(X[:4000], y[:4000], criterion=criterion, max_depth=4)
    theirs = DecisionTreeClassifier(criterion=criterion, max_depth=4).fit(X[:4000], y[:4000])
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-12)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)


@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 5, 3000)])
def test_least_share_of_weight_agrees_with_scikit_learn(weights):
    X, y = mixed_table(3000, 4)
    theirs = DecisionTreeClassifier(criterion="entropy", min_weight_fraction_leaf=0.04).fit(X, y, weights)
    assert_allclose(
        grown(X, y, weights, min_weight_fraction_leaf=0.04).predict_proba(X), theirs.predict_proba(X)
    )


@pytest.mark.parametrize("settings", [{}, {"criterion": "gini"}, {"min_samples_leaf": 5}])
def test_integer_weights_repeat_rows(settings):
    X, y = mixed_table(1500, 3, 0.05)
    counts = np.random.default_rng(0).integers(4, size=len(y))
    weighted, repeated = (
        grown(X, y, counts, **settings),
        grown(X.repeat(counts, 0), y.repeat(counts), **settings),
    )
    assert_array_equal(weighted.predict_proba(X), repeated.predict_proba(X))


@pytest.mark.parametrize("weighted", [False, True])
def test_threads_change_nothing(weighted):
    X, y = mixed_table(30_000, 3, 0.02)
    X, weights = np.hstack([X, X]), np.linspace(0.1, 2, len(y)) if weighted else None
    tables = []
    for n_threads in 1, 3:
        fp.set_num_threads(n_threads)
        model = grown(X, y, weights)
        tables.append(model._tree.nodes.tobytes())
    assert tables[0] == tables[1]
    assert not model.feature_importances_[13:].any()  # A tie goes to the first feature.
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize(
    "values",
    [
        [0, 1e-8],
        [1.7e9, 1.7e9 + 1],
        [-5e-324, 0, 5e-324, 1e-323, 1.5e-323],
        [-1.7e308, 1.6e308, 1.7e308],
        1 + np.arange(300) * 2.0**-52,
        np.r_[-1e300, 1 + np.arange(300) * 2.0**-52, 1e300],
        np.float32(1) + np.arange(40, dtype="f4") * np.float32(2**-23),
    ],
)
def test_neighbouring_values_are_told_apart(values):
    order = np.random.default_rng(0).permutation(len(values))
    X, y = np.asarray(values)[order, None], order % 2
    assert_array_equal(grown(X, y).predict_proba(X), np.eye(2)[y])


def test_both_zeros_are_one_value_and_so_are_all_nans():
    assert grown([[0.0], [-0.0]], [0, 1]).get_n_leaves() == 1
    assert grown([[np.nan], [-np.nan]], [0, 1]).get_n_leaves() == 1


def test_a_gap_never_seen_follows_the_heavier_side():
    X = [[0], [1], [2]]
    assert grown(X, ["a", "b", "b"]).predict([[np.nan]]) == "b"
    assert grown(X, ["a", "b", "b"], [5, 1, 1]).predict([[np.nan]]) == "a"


def test_a_split_without_gain_opens_the_way():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert_array_equal(grown(X, y).predict(X), y)


def test_depth_has_no_limit():
    X, y = np.arange(3000.0)[:, None], np.arange(3000) % 2
    model = grown(X, y)
    assert model.get_depth() == 2999
    assert_array_equal(model.predict(X), y)
    assert len(model.to_text(max_depth=None).splitlines()) == 5999


def test_memory_does_not_grow_with_nodes_times_classes():
    X, y = np.random.default_rng(0).random((3000, 2)), np.arange(3000)
    model = grown(X, y)
    assert len(model._tree.class_counts) <= len(y) * (model.get_depth() + 1)
    assert_array_equal(model.predict(X[:50]), y[:50])
