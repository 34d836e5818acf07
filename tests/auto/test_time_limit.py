"""time_limit, on a clock that moves a fixed amount each time it is read."""

from itertools import count

import numpy as np
import pytest
from catalog import blobs

import fastprob as fp
from fastprob._auto import classifier, clock, fitting, folds, members


@pytest.fixture
def now(monkeypatch):
    ticks = (0.01 * tick for tick in count())
    for module in classifier, clock:
        monkeypatch.setattr(module, "monotonic", ticks.__next__)
    return ticks.__next__


def rings(n, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, 2))
    return X, (X**2).sum(axis=1) > 1.4


@pytest.mark.parametrize("limit", [0.5, 1.5])
def test_members_stop_in_time_with_a_usable_model(now, limit):
    model = fp.AutoClassifier(time_limit=limit).fit(*rings(500))
    assert now() < limit + 0.05
    assert "stopped by time_limit" in model.report_.notes["boosted trees"]
    X, y = rings(1000, 1)
    assert fp.metrics.average_nll(y, model.predict_proba(X)) < 0.5


def test_a_limit_that_reading_uses_up_still_gives_a_model(now):
    assert fp.AutoClassifier(time_limit=1e-9).fit(*rings(500)).score(*rings(500, 1)) > 0.9


def test_no_time_for_any_member_gives_the_constant_and_says_so(monkeypatch):
    monkeypatch.setattr(clock, "monotonic", count().__next__)
    monkeypatch.setattr(classifier, "monotonic", lambda: 0)
    with pytest.warns(UserWarning, match="Allow more time"):
        model = fp.AutoClassifier(time_limit=1).fit(*rings(500))
    assert model.weights_ == {"constant": 1.0}
    assert model.report_.notes["network"] == "did not finish within time_limit"


def test_an_ample_limit_changes_nothing():
    X, y = blobs(90)
    limited, free = (fp.AutoClassifier(time_limit=limit).fit(X, y) for limit in (1e6, None))
    np.testing.assert_array_equal(limited.predict_proba(X), free.predict_proba(X))


def test_a_long_table_is_sampled_and_keeps_its_labels(now):
    X, y = rings(100_000)
    model = fp.AutoClassifier(time_limit=0.5).fit(X, np.r_[2, y[1:]])
    assert model.report_.notes["rows"] == "time_limit allowed 10,000 of the 100,000"
    assert model.score(X, y) > 0.9
    assert model.predict_proba(X[:1])[0, 2] > 0


def test_a_thousand_classes_leave_time_to_learn(now):
    X, y = blobs(4000, 8, 1000)
    model = fp.AutoClassifier(time_limit=0.6).fit(X, y)
    assert model.report_.n_rows < 200
    assert model.report_["blend"].average_nll < model.report_["constant"].average_nll - 0.5


@pytest.mark.parametrize(("steps", "note"), [(0, "allowed 0 of 4"), (3, "further folds did not finish")])
def test_further_folds_are_whole_or_left_out(monkeypatch, steps, note):
    monkeypatch.setattr(folds, "_ENOUGH_HELD_OUT", 100)
    monkeypatch.setattr(fitting, "CANDIDATES", (members.Boosted,))
    readings = iter(())
    monkeypatch.setattr(classifier, "monotonic", lambda: 0)
    monkeypatch.setattr(clock, "monotonic", lambda: next(readings, 0))
    extended = fitting.Fit._extended

    def late(*arguments):
        nonlocal readings
        readings = iter([0] * (4 + steps) * bool(steps) + [99] * 99)
        return extended(*arguments)

    monkeypatch.setattr(fitting.Fit, "_extended", late)
    model = fp.AutoClassifier(time_limit=10).fit(*rings(500))
    assert note in model.report_.notes["boosted trees"]
    assert model._members["boosted trees"].shares == [1.0]


@pytest.mark.parametrize("limit", [0, -1, np.nan, "1 minute"])
def test_a_bad_limit(limit):
    with pytest.raises((ValueError, TypeError), match="time_limit"):
        fp.AutoClassifier(time_limit=limit).fit(*blobs(30))
