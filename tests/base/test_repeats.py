"""The rule for repeated rows, on tables whose origin is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.special import expit

from fastprob._estimator.repeats import find_repeats, repeat_rule, row_hashes, sample_repeats


def rng():
    return np.random.default_rng(0)


def labelled(X, intercept=0.0):
    scores = (X - X.mean(0)) / X.std(0) @ rng().normal(size=X.shape[1]) / np.sqrt(X.shape[1])
    return X.astype(float), (np.random.default_rng(1).random(len(X)) < expit(2 * scores + intercept)) * 1


def continuous(d=5, **options):
    return labelled(rng().normal(size=(600, d)), **options)


def survey(**options):
    """Discrete answers: most combinations occur once, and some a few times."""
    return labelled(rng().binomial(3, 0.3, size=(1500, 7)), **options)


def tiled(X, y, times):
    return np.tile(X, (times, 1)), np.tile(y, times)


def picked(X, y, rows):
    return X[rows], y[rows]


def oversampled(X, y):
    return picked(X, y, np.r_[: len(y), rng().choice(np.flatnonzero(y), len(y) - 2 * y.sum())])


def counted(X, y):
    cells, counts = np.unique(np.c_[X, y], axis=0, return_counts=True)
    return cells[:, :-1].copy(), cells[:, -1].astype(int), counts.astype(float)


def looked_up(codes, purity=1.0):
    labels = rng().integers(2, size=codes.max() + 1)[codes]
    return codes[:, None].astype(float), labels ^ (np.random.default_rng(1).random(len(codes)) > purity)


def parity():
    X = rng().integers(2, size=(2000, 4))
    return X.astype(float), X.sum(1) % 2


def one_hot(X, y):
    return sparse.csr_array(np.eye(int(X.max()) + 1)[X[:, 0].astype(int)]), y


def twice_labelled():
    X, y = continuous()
    return np.r_[X, X], np.r_[y, y ^ (np.random.default_rng(2).random(len(y)) < 0.3)]


COPIES = {
    "twice": lambda: tiled(*continuous(), 2),
    "50 times": lambda: tiled(*continuous(), 50),
    "one column, 10 times": lambda: tiled(*continuous(1), 10),
    "whole numbers, 10 times": lambda: tiled(*labelled(rng().integers(16, size=(600, 8))), 10),
    "bootstrap": lambda: picked(*continuous(), rng().integers(600, size=600)),
    "oversampled": lambda: oversampled(*continuous(intercept=-4)),
    "survey twice": lambda: tiled(*survey(), 2),
    "survey oversampled": lambda: oversampled(*survey(intercept=-3)),
    "two labels for each row": twice_labelled,
    "whole weights": lambda: (*continuous(), np.ceil(rng().lognormal(3, 2, 600))),
    "counts scaled to sum to 1": lambda: (*counted(*survey())[:2], counted(*survey())[2] / 1500),
}
NATURAL = {
    "yes or no": lambda: labelled(rng().integers(2, size=(5000, 3))),
    "survey": survey,
    "survey with a rare class": lambda: survey(intercept=-3),
    "survey, counted": lambda: counted(*survey()),
    "parity": parity,
    "parity, counted": lambda: counted(*parity()),
    "codes": lambda: looked_up(rng().integers(600, size=3000), 0.9),
    "scaled codes": lambda: (0.37 * (table := looked_up(rng().integers(600, size=3000), 0.9))[0], table[1]),
    "one-hot codes": lambda: one_hot(*looked_up(rng().integers(400, size=6000))),
    "doses, counted": lambda: counted(*labelled(rng().normal(size=50).repeat(200)[:, None])),
}


def rule_of(X, y, weights=None):
    return find_repeats(X, y, weights)


@pytest.mark.parametrize("name", [*COPIES, *NATURAL])
def test_copies_are_told_from_natural_repeats(name):
    rule, hashes = rule_of(*(COPIES | NATURAL)[name]())
    share = rule.is_natural(np.unique(hashes)).mean()
    assert share > 0.9 if name in NATURAL else share < 0.1


@pytest.mark.parametrize("label", [0, None])
def test_a_crowd_of_blank_rows_is_natural_among_distinct_ones(label):
    X, y = continuous()
    X[:200] = 0
    y[:200] = y[:200] if label is None else label
    rule, hashes = rule_of(X, y)
    np.testing.assert_array_equal(rule.is_natural(hashes), np.arange(600) < 200)


def test_survey_weights_on_natural_rows_are_not_counts():
    X, y = survey()
    weights = rng().integers(1000, 9000, len(y)).astype(float)
    rule, hashes = rule_of(X, y, weights)
    assert rule.all_natural
    assert (rule.observations(hashes, weights) == 1).all()


def test_distinct_rows_have_no_repeats():
    assert not rule_of(*continuous())[0].has_repeats


def test_folds_keep_copies_together_and_cover_each_row_once():
    rule, hashes = rule_of(*COPIES["twice"]())
    shares = np.array([rule.held_out_shares(hashes, None, fold, 5) for fold in range(5)])
    np.testing.assert_array_equal(shares[:, :600], shares[:, 600:])
    np.testing.assert_array_equal(shares.sum(0), 1)


def test_a_fold_takes_a_binomial_part_of_each_count():
    X, y, counts = NATURAL["doses, counted"]()
    rule, hashes = rule_of(X, y, counts)
    taken = rule.held_out_shares(hashes, counts, 0, 5) * counts
    np.testing.assert_allclose(taken, taken.round(), atol=1e-9)
    assert 0.7 < ((taken - counts / 5) / np.sqrt(counts * 0.16)).std() < 1.3


@pytest.mark.parametrize("name", ["twice", "survey oversampled", "survey, counted", "one-hot codes"])
def test_shards_decide_and_split_as_one_machine_does(name):
    X, y, weights = (*(COPIES | NATURAL)[name](), None)[:3]
    rule, hashes = rule_of(X, y, weights)
    parts = [slice(0, 7), slice(7, 7), slice(7, 500), slice(500, None)]
    shards = [(X[part], hashes[part], y[part], None if weights is None else weights[part]) for part in parts]
    shared = repeat_rule([sample_repeats(*shard) for shard in shards])
    shares = [shared.held_out_shares(s[1], s[3], 1, 4, p.start) for s, p in zip(shards, parts, strict=True)]
    np.testing.assert_array_equal(np.concatenate(shares), rule.held_out_shares(hashes, weights, 1, 4))


def test_a_large_table_is_judged_from_a_sample():
    X, y = labelled(rng().normal(size=(50_000, 2)))
    X[:100] = 0
    rule, hashes = rule_of(*tiled(X, y, 2))
    assert rule.has_repeats
    assert rule.is_natural(hashes).sum() == 200


@given(arrays(np.float32, (30, 3), elements=st.sampled_from([0.0, -0.0, 1.0, -1.0, 2.0, 0.5, np.nan])))
def test_hashes_are_equal_just_for_equal_rows_in_any_layout(X):
    hashes = row_hashes(X)
    equal = ((X[:, None] == X) | (np.isnan(X[:, None]) & np.isnan(X))).all(2)
    np.testing.assert_array_equal(hashes[:, None] == hashes, equal)
    for other in X.astype(np.float64), sparse.csr_array(X):
        np.testing.assert_array_equal(row_hashes(other), hashes)


def test_binary_rows_do_not_collide():
    X = (np.arange(2**16)[:, None] >> np.arange(16) & 1).astype(np.float32)
    assert len(np.unique(row_hashes(X))) == 2**16
