"""The tree on raw tables. Splits of categories are checked against all subsets."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy

import fastprob as fp


def cost(totals, criterion):
    weight = totals.sum(axis=-1)
    if criterion == "gini":
        return weight - (totals**2).sum(axis=-1) / weight
    return xlogy(weight, weight) - xlogy(totals, totals).sum(axis=-1)


@pytest.mark.parametrize("criterion", ["entropy", "gini"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n_rows", "n_categories", "n_classes"), [(40, 5, 12), (3000, 12, 2), (3000, 8, 4)])
def test_the_best_subset_is_found(criterion, weighted, n_rows, n_categories, n_classes):
    rng = np.random.default_rng(0)
    codes = np.arange(n_rows) % n_categories
    y = (rng.normal(size=(n_categories, n_classes))[codes] + rng.gumbel(size=(n_rows, n_classes))).argmax(1)
    weights = rng.lognormal(size=n_rows) if weighted else None
    X = pd.DataFrame({"a": [f"c{code}" if code else None for code in codes]})
    model = fp.TreeClassifier(criterion=criterion, max_depth=1, shrinkage=0).fit(X, y, weights)
    totals, sides = np.zeros((n_categories, n_classes)), np.zeros((2, n_classes))
    np.add.at(totals, (codes, y), weights if weighted else 1)
    np.add.at(sides, (model.apply(X) - 1, y), weights if weighted else 1)
    subsets = np.array(list(product([0, 1], repeat=n_categories)))[1:-1]
    best = (cost(subsets @ totals, criterion) + cost((1 - subsets) @ totals, criterion)).min()
    assert_allclose(cost(sides, criterion).sum(), best)
    assert_allclose(model._tree.nodes["weight"][1:], sides.sum(axis=1))


def test_a_full_tree_tells_all_categories_apart():
    codes = np.arange(254 * 5) % 254
    X = pd.DataFrame({"a": [*(f"c{code}" for code in codes), "rare", None]})
    y = np.r_[codes % 20, 20, 21]
    assert_array_equal(fp.TreeClassifier(shrinkage=0).fit(X, y).predict(X), y)


def test_text_names_categories_and_dates():
    X = pd.DataFrame({"relation": ["Wife", "Child", "Husband", "Other", "Single"] * 2})
    model = fp.TreeClassifier(shrinkage=0).fit(X, list("ynynn") * 2)
    assert model.to_text().splitlines()[1:] == [
        "|  relation in {Husband, Wife}: y (p=1.000, n=4)",
        "|  relation not in {Husband, Wife}: n (p=1.000, n=6)",
    ]
    assert model.predict(pd.DataFrame({"relation": ["Wife", "new", None]})).tolist() == list("ynn")
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=28, freq="2D")})
    assert "start <= 2024-01-06:" in model.fit(days, np.arange(28) < 3).to_text(feature_names=["start"])
    assert "day (weekday) in {Sat, Sun}" in model.fit(days, days.day.dt.day_of_week >= 5).to_text()


def orders(n, seed):
    rng = np.random.default_rng(seed)
    city, day = (
        rng.integers(30, size=n),
        pd.Timestamp("2024") + pd.to_timedelta(rng.integers(700, size=n), "D"),
    )
    p = fp.sigmoid(2.0 * (city % 3 == 0) + 1.5 * (day.day_of_week >= 5) - 1)
    columns = {"noise": rng.integers(250, size=n), "id": np.arange(n) + seed * n, "city": city}
    X = pd.DataFrame({name: [f"v{x}" for x in values] for name, values in columns.items()})
    return X.assign(x=rng.random(n), day=day), rng.random(n) < p, p


def test_noise_with_many_categories_earns_nothing():
    (X, y, _), (Q, truth, best) = orders(4000, 0), orders(4000, 1)
    model = fp.TreeClassifier().fit(X, y)
    loss = fp.metrics.average_nll(truth, model.predict_distribution(Q))
    assert loss < -np.log(np.where(truth, best, 1 - best)).mean() + 0.02
    assert model.feature_importances_[[2, 4]].sum() > 0.95
    assert model.feature_importances_.shape == (5,)


def test_column_order_threads_and_storage_change_nothing():
    X, y, _ = orders(9000, 0)
    fp.set_num_threads(1)
    model = fp.TreeClassifier(shrinkage=5).fit(X, y)
    fp.set_num_threads(3)
    other = pickle.loads(pickle.dumps(fp.TreeClassifier(shrinkage=5).fit(X.iloc[:, ::-1], y)))
    assert_array_equal(other.predict_proba(X), model.predict_proba(X))
    assert_array_equal(other.feature_importances_[::-1], model.feature_importances_)


def test_integer_weights_repeat_rows():
    X, y, _ = orders(600, 0)
    counts = np.arange(600) % 4
    model = fp.TreeClassifier(shrinkage=3, min_samples_leaf=4)
    weighted = model.fit(X, y, counts).predict_proba(X)
    assert_allclose(model.fit(X.loc[X.index.repeat(counts)], y.repeat(counts)).predict_proba(X), weighted)
