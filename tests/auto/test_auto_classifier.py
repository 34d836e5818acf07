"""AutoClassifier as its users meet it."""

import copy
import pickle
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from catalog import blobs
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, log_softmax
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils.estimator_checks import check_estimator

import fastprob as fp
from fastprob._auto import fitting, members

NAMES = ["logistic", "boosted trees", "network", "kernel ridge", "soft kNN"]


def loss(model, X, y):
    return fp.metrics.average_nll(y, model.predict_distribution(X))


def orders(n, seed=0):
    """Return a raw table, its labels, and the least loss that a model can expect."""
    rng = np.random.default_rng(seed)
    price, city = rng.lognormal(3, 1, n), rng.integers(4, size=n)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=n), "D")
    p = expit(1.5 * (np.log(price) - 3) * np.where(city % 2, 1, -1) + (day.day_of_week > 4))
    cities = np.array(["Oslo", "Lima", "Pune", "Kano"])[city]
    table = pd.DataFrame({"price": price, "city": cities, "day": day, "id": [f"o{i}" for i in range(n)]})
    table["noise"] = np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n))
    best = -(p * np.log(p) + (1 - p) * np.log1p(-p)).mean()
    return table, np.where(rng.random(n) < p, "kept", "returned"), best


@pytest.fixture(scope="module")
def model():
    return fp.AutoClassifier().fit(*orders(800)[:2])


@pytest.fixture
def quick(monkeypatch):
    """Leave two of the members, for tests of what lies around them."""
    monkeypatch.setattr(fitting, "CANDIDATES", (members.Logistic, members.Boosted))


def test_a_raw_table(model):
    table, truth, best = orders(4000, 1)
    assert loss(model, table, truth) < best + 0.04
    assert_array_equal(model.predict_proba(table[table.columns[::-1]]), model.predict_proba(table))
    assert np.isfinite(model.predict_log_proba(table.assign(city="Rome", price=1e300))).all()


def test_the_blend_pools_its_members(model):
    table, y, _ = orders(800)
    prior = np.log(np.unique(y, return_counts=True)[1] / len(y))
    parts = (
        weight * (model.members_[name].predict_log_proba(table) - prior)
        for name, weight in model.weights_.items()
    )
    assert len(model.weights_) > 1
    assert_allclose(model.predict_log_proba(table), log_softmax(prior + sum(parts), axis=1), atol=0.005)


def test_the_report_accounts_for_every_member(model):
    report = model.report_
    assert list(report) == ["blend", *NAMES, "constant"]
    assert report.n_rows == 800
    for name in NAMES:
        verdict = f"weight {model.weights_[name]:.2f}, adds" if name in model.weights_ else "dropped"
        assert report.notes[name].startswith(verdict)
        assert report.notes[name] in repr(report)
    assert "logistic" not in model.weights_  # The price acts only together with the city.
    assert f"{1 - report['blend'].average_nll / report['constant'].average_nll:.1%} below" in repr(report)
    assert report["blend"].average_nll == pytest.approx(loss(model, *orders(4000, 1)[:2]), abs=0.04)


def test_a_pickle_keeps_the_answers_and_the_report(model):
    loaded, table = pickle.loads(pickle.dumps(model)), orders(50, 1)[0]
    assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    assert repr(loaded.report_) == repr(model.report_)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["weights_"], {"constant": 1.0}),
        (["log_prior"], np.zeros(3)),
        (["features", "numbers", "gaps"], np.array([99])),
        (["features", "encodings"], []),
        (["members", "boosted trees", "reads_table"], False),
        (["members", "boosted trees", "shares"], []),
    ],
    ids=lambda part: part[-1] if isinstance(part, list) and part else "",
)
def test_a_damaged_state_is_refused(model, path, value):
    state = copy.deepcopy(model.__getstate__())
    reduce(getitem, path[:-1], state["fields"])[path[-1]] = value
    with pytest.raises(ValueError, match="is damaged"):
        fp.AutoClassifier().__setstate__(state)


def test_threads_change_no_bit(model):
    fp.set_num_threads(fp.get_num_threads() + 1)
    table, y, _ = orders(800)
    assert_array_equal(fp.AutoClassifier().fit(table, y).predict_proba(table), model.predict_proba(table))


def test_evaluate_compares_the_members(model):
    table, truth, _ = orders(500, 1)
    report = fp.evaluate({"auto": model, **model.members_}, table, truth)
    assert report["auto"].average_nll == pytest.approx(loss(model, table, truth))
    assert len(report) == 1 + len(model.weights_)


def test_conformal_sets_of_a_raw_table(quick):
    table, truth, _ = orders(3000, 1)
    conformal = fp.ConformalClassifier(fp.AutoClassifier()).fit(*orders(1500)[:2])
    covered = conformal.predict_set(table)[np.arange(3000), np.searchsorted(conformal.classes_, truth)]
    assert covered.mean() == pytest.approx(0.9, abs=0.04)


def test_scikit_learns_checks(monkeypatch):
    monkeypatch.setattr(fitting, "CANDIDATES", (members.Logistic,))
    weights = [f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")]
    expected = dict.fromkeys(weights, "A row is held out whole.")
    check_estimator(fp.AutoClassifier(), expected_failed_checks=expected, on_skip=None)


@pytest.mark.parametrize("seed", range(3))
def test_noise_gives_the_constant(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(200, 8)), rng.random(200) < 0.3
    model = fp.AutoClassifier().fit(X, y)
    assert model.weights_ == {"constant": 1.0}
    assert_allclose(model.predict_proba(X), fp.ConstantClassifier().fit(X, y).predict_proba(X))
    assert "no member beats it" in model.report_.notes["blend"]


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[0], [1]], [0, 1]),
        ([[0], [1], [2]], [7, 7, 7]),
        (np.full((60, 2), np.nan), np.arange(60) % 3),
        (sparse.eye_array(600, format="csr"), np.arange(600) % 2),
    ],
    ids=["two rows", "one class", "only gaps", "no shared column"],
)
def test_nothing_to_learn_from(X, y):
    model = pickle.loads(pickle.dumps(fp.AutoClassifier().fit(X, y)))
    assert_allclose(model.predict_proba(X), 1 / len(set(y)))
    assert "the constant" in repr(model.report_)


def test_thirty_rows_and_a_label_seen_once():
    X, y = blobs(30, n_classes=2)
    X, y = np.r_[X, np.zeros((1, 5))], np.r_[y, 2]
    model = fp.AutoClassifier().fit(X, y)
    queries, truth = blobs(1000, n_classes=2, seed=1)
    assert loss(model, queries, truth) < loss(fp.LogisticRegression().fit(X, y), queries, truth) + 0.05
    assert 1e-3 < model.predict_proba(queries)[:, 2].mean() < 0.1
    assert model.report_.notes["boosted trees"] == "skipped, since 31 rows are too few to split"


def test_fifty_thousand_sparse_columns():
    def texts(seed):
        y, words = np.arange(300) % 3, np.random.default_rng(seed).integers(50_000, size=(300, 8))
        words[:, 0] = 10 * y + words[:, 0] % 10
        return sparse.csr_array((np.ones(2400), (np.arange(2400) // 8, words.ravel())), (300, 50_000)), y

    model, (X, y) = pickle.loads(pickle.dumps(fp.AutoClassifier().fit(*texts(0)))), texts(1)
    assert loss(model, X, y) < 0.05
    assert_allclose(model.predict_proba(X[:5].toarray()), model.predict_proba(X[:5]))
    assert model.report_.notes["soft kNN"] == "skipped, since X is sparse"


@pytest.mark.parametrize(
    ("shape", "suitable"),
    [
        ({"n_rows": 100_000, "n_classes": 1000}, ["logistic", "network", "soft kNN"]),
        ({"n_rows": 10**6}, ["logistic", "boosted trees", "network"]),
        ({"n_columns": 50_000, "width": 50_000, "is_sparse": True}, ["logistic"]),
    ],
)
def test_members_that_do_not_suit(shape, suitable):
    shape = members.Shape(1000, 2, 20, 20, False)._replace(**shape)
    assert [kind.name for kind in members.CANDIDATES if not kind(None, None).objection(shape)] == suitable


def test_counts_are_observations():
    doses, shares = np.array([[0.0], [1], [2], [3]]), np.array([0.1, 0.7, 0.4, 0.9])
    counts = (np.r_[1 - shares, shares] * 10_000).round()
    model = fp.AutoClassifier().fit(np.tile(doses, (2, 1)), np.repeat([0, 1], 4), counts)
    assert_allclose(model.predict_proba(doses)[:, 1], shares, atol=0.02)


def test_class_weights_shift_the_odds():
    (X, y), queries = blobs(400, 2, 2), blobs(2000, 2, 2, seed=1)[0]
    odds = [
        np.diff(fp.AutoClassifier(class_weight={0: 1, 1: weight}).fit(X, y).predict_log_proba(queries))
        for weight in (1, 4)
    ]
    assert np.median((odds[1] - odds[0])[abs(odds[0]) < 2]) == pytest.approx(np.log(4), abs=0.4)


def test_copies_are_held_out_together():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 5)).repeat(4, axis=0), (rng.random(100) < 0.5).repeat(4)
    assert fp.AutoClassifier().fit(X, y).weights_ == {"constant": 1.0}


def test_the_users_splits():
    X, y = blobs(200)
    model = fp.AutoClassifier(cv=TimeSeriesSplit(3)).fit(X, y)
    assert model.report_.n_rows == 150
    assert (
        loss(model, *blobs(2000, seed=1))
        < loss(fp.LogisticRegression().fit(X, y), *blobs(2000, seed=1)) + 0.04
    )


def test_one_progress_bar(capsys):
    fp.AutoClassifier(verbose=True).fit(*blobs(60))
    frames = capsys.readouterr().err.strip().split("\r")
    assert all(frame.startswith("AutoClassifier") for frame in frames)
    assert "100%" in frames[-1]


def _fail(self, data, splits):
    raise MemoryError("no room")


def _spoil(self, data, splits):
    return members.Trial(None, [np.full((len(rows), data.n_classes), np.nan) for _, rows in splits])


@pytest.mark.parametrize(("fault", "cause"), [(_fail, "MemoryError: no room"), (_spoil, "not finite")])
def test_a_member_that_fails_is_reported(quick, monkeypatch, fault, cause):
    monkeypatch.setattr(members.Boosted, "try_out", fault)
    with pytest.warns(UserWarning, match=f"boosted trees: failed with .*{cause}"):
        model = fp.AutoClassifier().fit(*blobs(90))
    assert list(model.weights_) == ["logistic"]
    assert cause in repr(model.report_)


def test_an_interrupt_is_no_failure_of_a_member(quick, monkeypatch):
    def interrupt(self, data, splits):
        raise KeyboardInterrupt

    X, y = blobs(90)
    model = fp.AutoClassifier().fit(X, y)
    before = pickle.dumps(model)
    monkeypatch.setattr(members.Boosted, "try_out", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :2], y)
    assert pickle.dumps(model) == before
