"""BoostedTreesClassifier as its users meet it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp


def plain(n_rounds=10, **settings):
    return fp.BoostedTreesClassifier(n_rounds, early_stopping=False, **settings)


def rows(n, d=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, (rng.random(n) < expit(2 * X[:, 0] - X[:, 1] * X[:, 2])).astype(int)


def orders(n, seed=0):
    """Return a table, its labels, and their true probabilities."""
    rng = np.random.default_rng(seed)
    shop, price = rng.integers(30, size=n), np.where(rng.random(n) < 0.2, np.nan, rng.random(n))
    p = expit(2.0 * (shop % 3 == 0) - 2 * np.isnan(price) - 0.5)
    table = {"shop": [f"s{i}" for i in shop], "price": price, "noise": rng.normal(size=n)}
    table["tag"] = [f"t{i}" for i in rng.integers(40, size=n)]
    return pd.DataFrame(table), rng.random(n) < p, p


@parametrize_with_checks([plain(5, learning_rate=0.5, min_samples_leaf=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def reference_scores(X, targets, weights, n_rounds, n_leaves, min_leaf, rate, lam):
    """Best-first Newton boosting in float64, by trying every cut."""
    binary = targets.shape[1] == 2
    log_totals = np.log(weights @ targets)
    scores = np.tile(log_totals - (log_totals[0] if binary else log_totals.mean()), (len(X), 1))
    cuts = [
        (x > value) | (np.isnan(x) & gaps) for x in X.T for value in np.unique(x) for gaps in (False, True)
    ]
    cuts = np.array(cuts)
    for _ in range(n_rounds):
        p = softmax(scores, axis=1)
        for k in range(binary, targets.shape[1]):
            g, h = weights * (p[:, k] - targets[:, k]), weights * p[:, k] * (1 - p[:, k])
            leaves = [np.ones(len(X), bool)]
            while len(leaves) < n_leaves:
                whole = np.array(leaves)[:, None]
                sides = whole & cuts, whole & ~cuts
                left, right, parent = ((part @ g) ** 2 / (part @ h + lam) for part in (*sides, whole))
                gains = (left + right - parent) * (np.minimum(*(side.sum(2) for side in sides)) >= min_leaf)
                leaf, cut = np.unravel_index(gains.argmax(), gains.shape)
                leaves[leaf : leaf + 1] = [side[leaf, cut] for side in sides]
            for leaf in leaves:
                factor = 1 if binary else 1 - 1 / targets.shape[1]
                scores[leaf, k] -= rate * factor * (leaf @ g) / (leaf @ h + lam)
    return scores[:, 1] if binary else scores


@pytest.mark.parametrize("n_noise", [0, 40])
@pytest.mark.parametrize(
    ("n_classes", "soft", "weighted"),
    [(2, False, False), (2, True, True), (3, False, True), (3, True, False)],
)
def test_against_exhaustive_search(n_classes, soft, weighted, n_noise, tier):
    rng = np.random.default_rng(n_classes)
    X = rng.integers(6, size=(300, 3)).astype(float)
    X[rng.random(300) < 0.2, 1] = np.nan
    exclusive = np.eye(4)[rng.integers(4, size=300)] * rng.integers(1, 4, size=(300, 1))
    X = np.c_[X, exclusive, rng.integers(2, size=(300, n_noise))]
    p = softmax(np.nan_to_num(X[:, :7], nan=2) @ rng.normal(size=(7, n_classes)) / 2, axis=1)
    labels = (p.cumsum(1) < rng.random((300, 1))).sum(1)
    weights = 1 + 0.9 * rng.random(300) * weighted
    model = plain(3, learning_rate=0.4, max_leaf_nodes=4, min_samples_leaf=9, lam=0.5)
    model.fit(X, fp.Distribution(p, range(n_classes)) if soft else labels, weights if weighted else None)
    expected = reference_scores(X, p if soft else np.eye(n_classes)[labels], weights, 3, 4, 9, 0.4, 0.5)
    assert_allclose(model.decision_function(X), expected, atol=1e-5)


def test_whole_weights_equal_repeated_rows():
    X, y = rows(1000)
    counts = np.arange(1000) % 4
    weighted, repeated = plain().fit(X, y, counts), plain().fit(X.repeat(counts, 0), y.repeat(counts))
    assert_array_equal(weighted.predict_proba(X), repeated.predict_proba(X))
    assert_allclose(weighted.contributions(X[:9]), repeated.contributions(X[:9]), atol=1e-12)


@pytest.mark.parametrize("scale", [1e-200, 1e-3])
def test_the_unit_of_small_weights_does_not_matter(scale):
    X, y = rows(500)
    assert_allclose(
        plain(3).fit(X, y, np.full(500, scale)).predict_proba(X),
        plain(3).fit(X, y).predict_proba(X),
        atol=1e-4,
    )


# Rows in parts; many columns, whose histograms outgrow their pool; a thread for each tree.
@pytest.mark.parametrize(
    ("n", "d", "n_classes", "leaves"), [(40_000, 12, 2, 31), (600, 700, 2, 60), (900, 5, 4, 8)]
)
def test_threads_change_no_bit(n, d, n_classes, leaves):
    X, y = rows(n, d)
    y += np.arange(n) % (n_classes - 1)
    before, results = fp.get_num_threads(), []
    try:
        for n_threads in 1, 3:
            fp.set_num_threads(n_threads)
            model = fp.BoostedTreesClassifier(
                2, max_leaf_nodes=leaves, min_samples_leaf=2, early_stopping=n_classes > 2
            )
            results.append(model.fit(X, y).predict_proba(X))
    finally:
        fp.set_num_threads(before)
    assert_array_equal(*results)


def test_histograms_that_are_summed_again_give_the_same_trees():
    X, y = rows(600, 4)
    settings = {"max_leaf_nodes": 60, "min_samples_leaf": 2}
    wide = np.tile(X, 300)  # A tie goes to the first column.
    assert_array_equal(
        plain(1, **settings).fit(wide, y).predict_proba(wide), plain(1, **settings).fit(X, y).predict_proba(X)
    )


def test_one_row_gives_the_bits_of_a_block(tier):
    X, y, _ = orders(700)
    model = plain(9).fit(X, y)
    assert_array_equal(
        np.vstack([model.predict_proba(X[i : i + 10]) for i in range(0, 300, 10)]),
        model.predict_proba(X[:300]),
    )


def test_a_flag_that_the_sample_of_rows_misses_keeps_its_bin():
    X = np.zeros((400_000, 1), np.float32)
    X[[5, 200_001]] = 1
    p = plain(2, min_samples_leaf=1).fit(X, X[:, 0]).predict_proba([[0], [1]])[:, 1]
    assert p[1] > 2 * p[0]


def test_categories_gaps_and_importances():
    (X, y, _), (queries, _, truth) = orders(3000), orders(1000, 1)
    model = fp.BoostedTreesClassifier().fit(X, y)
    assert abs(model.predict_proba(queries)[:, 1] - truth).mean() < 0.06
    shop, price, noise, tag = model.feature_importances_
    assert noise + tag < 0.02 < 0.2 < min(shop, price)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(queries), model.predict_proba(queries))


def test_random_labels_give_about_a_constant():
    X, y = rows(300, 10)[0], np.arange(300) % 3 == 0
    model = fp.BoostedTreesClassifier().fit(X, y)
    assert abs(model.predict_proba(rows(500, 10, 1)[0])[:, 1] - 1 / 3).mean() < 0.04


def test_the_curve_is_the_held_out_loss(capsys):
    X, y = rows(900)
    split = np.arange(600), np.arange(600, 900)
    model = fp.BoostedTreesClassifier(learning_rate=0.3, cv=[split], verbose=True).fit(X, y)
    curve = model.tuning_curve_
    assert (
        curve["n_estimators"][curve["average_nll"].argmin()]
        == model.n_estimators_
        < len(curve["n_estimators"])
    )
    assert_allclose(
        curve["average_nll"].min(),
        fp.metrics.average_nll(y[600:], model.predict_distribution(X[600:])),
        rtol=1e-5,
    )
    assert "average_nll" in capsys.readouterr().err


@pytest.mark.parametrize("early_stopping", [False, True])
def test_monotone_constraints(early_stopping):
    X, y = rows(800)
    X[::9, 0] = np.nan
    model = fp.BoostedTreesClassifier(20, monotonic={0: 1, "x1": -1}, early_stopping=early_stopping).fit(X, y)
    for column, sign in (0, 1), (1, -1):
        grid = X[:40, None].repeat(50, 1)
        grid[..., column] = np.linspace(-3, 3, 50)
        steps = sign * np.diff(model.decision_function(grid.reshape(-1, 4)).reshape(40, 50))
        assert steps.min() >= 0
        assert column or steps.max() > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_estimators": 0}, "n_estimators"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"max_leaf_nodes": 257}, "max_leaf_nodes"),
        ({"lam": -1}, "lam"),
        ({"monotonic": [1, 0]}, "each of the 4 columns"),
        ({"monotonic": {"price": 2}}, "1, -1 or 0"),
        ({"monotonic": {"cost": 1}}, "cost"),
        ({"monotonic": {"shop": 1}}, "'shop', whose categories"),
        ({"monotonic": {"price": 1}, "classes": [0, 1, 2]}, "two classes"),
    ],
)
def test_bad_settings(settings, message):
    X, y, _ = orders(200)
    with pytest.raises(ValueError, match=message):
        fp.BoostedTreesClassifier(**settings).fit(X, y.astype(int))


@pytest.mark.parametrize(("name", "value"), [("column", 4), ("column", -1), ("leaf", 200)])
def test_a_damaged_split_is_refused(name, value):
    state = plain(2).fit(*rows(200)).__getstate__()
    state["fields"]["splits"][name][1] = value
    with pytest.raises(ValueError, match="damaged"):
        fp.BoostedTreesClassifier().__setstate__(state)
