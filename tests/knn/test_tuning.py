"""The "auto" settings, against a plain leave-one-out over all pairs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import fastprob as fp
from fastprob._models.knn.held_out import Source, hold_out
from fastprob._models.knn.soft_shares import SoftShares

AUTO = {
    "uniform": fp.KNNClassifier(),
    "distance": fp.KNNClassifier(weights="distance"),
    "soft-weights": fp.KNNClassifier(weights="soft"),
    "soft-weights-given-k": fp.KNNClassifier(2, weights="soft"),
    "soft": fp.SoftKNNClassifier(),
}
each_auto = pytest.mark.parametrize("model", AUTO.values(), ids=AUTO)
each_kind = pytest.mark.parametrize("kind", [fp.KNNClassifier, fp.SoftKNNClassifier])


def noisy_rows(n, d=3, classes=3, signal=2.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    return X, (signal * X @ rng.standard_normal((d, classes)) + rng.gumbel(size=(n, classes))).argmax(axis=1)


def with_settings(model, **settings):
    return clone(model).set_params(**settings)


def chosen(model):
    names = "n_neighbors", "bandwidth", "smoothing"
    return {name: getattr(model, f"{name}_") for name in names if hasattr(model, f"{name}_")}


def loss_over(splits, model, X, y, weights):
    """Refit for each split, with the settings that the model chose."""
    fixed = with_settings(model, cv=None, **chosen(model))
    losses = [
        -fixed.fit(X[train], y[train], weights[train]).predict_log_proba(X[test])[range(len(test)), y[test]]
        for train, test in splits
    ]
    return np.average(np.concatenate(losses), weights=np.concatenate([weights[test] for _, test in splits]))


def squares_to_others(X):
    return cdist(X, X, "sqeuclidean") + np.diag(np.full(len(X), np.inf))


@each_auto
def test_the_curve_holds_the_leave_one_out_loss(model):
    X, y = noisy_rows(60)
    weights = np.linspace(0.5, 2, 60)
    model = clone(model).fit(X, y, weights)
    splits = [(np.delete(np.arange(60), i), [i]) for i in range(60)]
    curve = model.tuning_curve_
    assert_allclose(curve["average_nll"].min(), loss_over(splits, model, X, y, weights), rtol=1e-5)
    for name in curve.keys() - {"average_nll"}:
        assert curve[name][curve["average_nll"].argmin()] == chosen(model)[name]


@each_auto
def test_cv_replaces_leave_one_out(model):
    X, y = noisy_rows(120)
    model = with_settings(model, cv=TimeSeriesSplit(2)).fit(X, y)
    splits = list(TimeSeriesSplit(2).split(X))
    assert min(len(train) for train, _ in splits) >= chosen(model).get("n_neighbors", 0)
    want = loss_over(splits, model, X, y, np.ones(120))
    assert_allclose(model.tuning_curve_["average_nll"].min(), want, rtol=1e-5)


@each_kind
def test_groups_keep_near_copies_from_flattering_the_model(kind):
    X, y = (part.repeat(4, axis=0) for part in noisy_rows(150, signal=1))
    X += 1e-6 * np.random.default_rng(1).standard_normal(X.shape)
    splits = list(GroupKFold(3).split(X, y, np.arange(600) // 4))
    flattered, honest = kind().fit(X, y), kind(cv=splits).fit(X, y)
    assert flattered.tuning_curve_["average_nll"].min() < 0.05
    assert honest.tuning_curve_["average_nll"].min() > 0.5


def test_k_is_nearly_the_best_of_all():
    X, y = noisy_rows(1000, signal=0.5)
    model = fp.KNNClassifier(smoothing=0.01).fit(X, y)
    shares = (y[squares_to_others(X).argsort()[:, :-1]] == y[:, None]).cumsum(axis=1) / np.arange(1, 1000)
    losses = -np.log(0.99 * shares + 0.01 / 3).mean(axis=0)
    assert model.n_neighbors_ > 32
    assert losses[model.n_neighbors_ - 1] < losses.min() + 0.004


@pytest.mark.parametrize(("d", "signal"), [(2, 0.5), (2, 20), (30, 1)])
def test_the_bandwidth_is_nearly_the_best_of_all(d, signal):
    X, y = noisy_rows(900, d, signal=signal)
    squares, matches = squares_to_others(X), y == y[:, None]

    def loss(bandwidth):
        return -np.log(
            0.99 * (softmax(-squares / bandwidth**2, axis=1) * matches).sum(axis=1) + 0.01 / 3
        ).mean()

    best = fp.SoftKNNClassifier(smoothing=0.01).fit(X, y).bandwidth_
    assert loss(best) < min(map(loss, best * np.geomspace(0.4, 2.5, 9))) + 0.004


def test_the_sampled_tail_stands_for_all_far_rows():
    X, _ = noisy_rows(2000)
    y = X[:, 0] > 0
    records = fp.SoftKNNClassifier(1.0, smoothing=0).fit(X, y)._records
    held_out = hold_out([Source(records)], 2000, 64, tail=True)
    assert_allclose(held_out.near.weights.sum(axis=1).mean(), 1999, rtol=0.2)
    want = (softmax(-squares_to_others(X) / 1.5**2, axis=1) * (y == y[:, None])).sum(axis=1)
    assert abs(SoftShares(held_out).of_truth(1.5) - want).mean() < 0.05


@pytest.mark.parametrize("model", [fp.KNNClassifier(3), fp.SoftKNNClassifier(0.05)], ids=["knn", "soft"])
def test_smoothing_alone_finds_the_share_of_random_labels(model):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1500, 1))
    curve = (
        clone(model)
        .fit(X, np.where(rng.uniform(size=1500) < 0.3, rng.integers(4, size=1500), 0))
        .tuning_curve_
    )
    assert list(curve) == ["smoothing", "average_nll"]
    assert (np.diff(curve["average_nll"]) > 0).all()


@each_kind
def test_a_sample_is_seeded_and_ignores_removed_rows_and_threads(kind):
    X, y = noisy_rows(2400, signal=8)
    fp.set_num_threads(1)
    want = kind().fit(X[100:], y[100:])
    fp.set_num_threads(3)
    got = kind().fit(X, y, np.arange(2400) >= 100)
    assert chosen(got) == chosen(want)
    assert_array_equal(got.tuning_curve_["average_nll"], want.tuning_curve_["average_nll"])


def test_a_sample_follows_the_weights():
    X, _ = noisy_rows(2000)
    y = np.arange(2000) < 10
    records = fp.KNNClassifier(1, smoothing=0, class_weight="balanced").fit(X, y)._records
    held_out = hold_out([Source(records)], 200, 1, tail=False)
    assert held_out.labels.sum() == 10
    assert_allclose(np.average(held_out.labels, weights=held_out.weights), 0.5, atol=0.06)


def test_light_held_out_rows_are_still_drawn():
    X, y = noisy_rows(2400)
    split = [(np.arange(200), np.arange(200, 2400))]
    light = fp.KNNClassifier(cv=split).fit(X, y, np.where(np.arange(2400) < 200, 1, 2.0**-40))
    assert chosen(light) == chosen(fp.KNNClassifier(cv=split).fit(X, y))


@pytest.mark.parametrize("scale", [2.0**-300, 2.0**300])
def test_the_bandwidth_follows_the_units(scale):
    X, y = noisy_rows(300)
    plain, scaled = (fp.SoftKNNClassifier().fit(rows, y) for rows in (X, X * scale))
    assert_allclose(scaled.bandwidth_, plain.bandwidth_ * scale, rtol=1e-6)


AWKWARD = {
    "two rows": ([[0.0], [1.0]], [0, 1]),
    "one class": (np.arange(9.0)[:, None], [7] * 9),
    "one point": (np.ones((300, 2)), np.arange(300) % 3),
    "few points": ((np.arange(400) % 2)[:, None], np.arange(400) % 3),
    "all labels differ": (np.arange(30.0)[:, None], np.arange(30)),
    "separable": (np.arange(40.0)[:, None] + 1e3 * (np.arange(40) > 19)[:, None], np.arange(40) > 19),
    "an outlier": (np.append(np.arange(20.0), 1e100)[:, None], np.arange(21) % 2),
}


@each_auto
@pytest.mark.parametrize(("X", "y"), AWKWARD.values(), ids=AWKWARD)
def test_log_probabilities_are_finite_on_awkward_rows(model, X, y):
    log_probs = clone(model).fit(X, y).predict_log_proba(np.add(X, 0.25))
    assert np.isfinite(log_probs).all()
    assert_allclose(np.exp(log_probs).sum(axis=1), 1)


@each_kind
def test_one_row_gives_fixed_values(kind):
    model = kind(classes=["a", "b"]).fit([[1.0]], ["b"])
    assert_allclose(model.predict_proba([[3.0]]), [[0.25, 0.75]])
    assert not len(model.tuning_curve_["average_nll"])


@each_kind
def test_no_smoothing_still_tunes_the_rest(kind):
    X, y = noisy_rows(400, signal=6)
    model = kind(smoothing=0).fit(X[:300], y[:300])
    assert model.smoothing_ == 0
    assert np.isfinite(model.tuning_curve_["average_nll"]).all()
    assert model.score(X[300:], y[300:]) > 0.75


def test_the_sampled_tail_never_misses_a_heavy_row():
    X, y = noisy_rows(1000)
    records = fp.SoftKNNClassifier(1.0, smoothing=0).fit(X, y, np.r_[1e6, np.ones(999)])._records
    near = hold_out([Source(records, np.arange(900), np.arange(900, 1000))], 100, 32, tail=True).near
    assert_allclose(near.weights.sum(axis=1), 1e6, rtol=0.01)
