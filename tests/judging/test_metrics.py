import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

import fastprob as fp
from fastprob import metrics

rng = np.random.default_rng(0)
P, Q = rng.dirichlet(np.ones(4), (2, 60))
Y, WEIGHTS = rng.integers(4, size=(2, 60))
SCORES = [
    metrics.average_nll,
    metrics.negative_log_likelihood,
    metrics.likelihood,
    metrics.perplexity,
    metrics.brier_score,
    metrics.calibration_error,
]


def test_definitions():
    truth = P[np.arange(60), Y]
    assert_allclose(metrics.average_nll(Y, P, sample_weight=WEIGHTS), log_loss(Y, P, sample_weight=WEIGHTS))
    assert_allclose(metrics.negative_log_likelihood(Y, P), -np.log(truth).sum())
    assert_allclose(metrics.likelihood(Y, P), truth.prod())
    assert_allclose(metrics.perplexity(Y, P), 1 / stats.gmean(truth))
    assert_allclose(metrics.brier_score(Y, P), np.square(P - np.eye(4)[Y]).sum(axis=1).mean())


@pytest.mark.parametrize("score", SCORES)
def test_weights_repeat_rows(score):
    assert_allclose(score(Y, P, sample_weight=WEIGHTS), score(Y.repeat(WEIGHTS), P.repeat(WEIGHTS, axis=0)))


@pytest.mark.parametrize("score", SCORES)
def test_every_way_to_name_the_columns(score):
    names, order = np.array(list("abcd")), [2, 0, 3, 1]
    results = [
        score(names[Y], P),
        score(names[Y], P[:, order], classes=names[order]),
        score(names[Y], fp.Distribution(P[:, order], names[order])),
        score(names[Y], pd.DataFrame(P[:, order], columns=names[order])),
    ]
    assert_allclose(results, score(Y, P))


@pytest.mark.parametrize("score", SCORES)
def test_one_column_is_the_second_class(score):
    second = P[:, 0]
    assert_allclose(score(Y > 1, second), score(Y > 1, np.column_stack([1 - second, second])))


@pytest.mark.parametrize("score", SCORES)
def test_one_distribution_stands_for_all_rows(score):
    assert_allclose(score(Y, fp.Distribution(P[0], range(4))), score(Y, np.tile(P[0], (60, 1))))


def test_tiny_losses_are_kept():
    assert_allclose(metrics.average_nll([0], [1e-30]), 1e-30)
    assert_allclose(metrics.brier_score([0], [1e-30]), 2e-60)


def test_zeros_are_not_clipped_unless_the_row_has_no_weight():
    assert metrics.average_nll([0, 1], [1.0, 1.0]) == metrics.perplexity([0, 1], [1.0, 1.0]) == np.inf
    assert metrics.average_nll([0, 1], [1.0, 1.0], sample_weight=[0, 1]) == 0


def test_an_unseen_label():
    p = fp.Distribution([[0.5, 0.5]], ["a", "b"])
    for score, value in (metrics.average_nll, np.inf), (metrics.brier_score, 1.5):
        with pytest.warns(UserWarning, match="never saw: 'z'.*classes=") as caught:
            assert score(["z"], p) == value
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("y", "p", "message"),
    [
        (["a", "b"], P[:2], "classes="),
        ([1, 4], P[:2], "classes="),
        ([-1, -1], [0.5, 0.5], "classes="),
        ([0], P[:2], "y has 1 labels, but p has 2 rows"),
        ([0], [[0.5, 0.6]], "sum to 1"),
        ([0], [1.2], "from 0 to 1"),
        ([0], [-1e-6], "from 0 to 1"),
        ([0], [1 + 1e-6], "from 0 to 1"),
        ([], P[:0], "at least one"),
        (["a", None], [0.5, 0.5], "missing label"),
    ],
)
def test_bad_input(y, p, message):
    with pytest.raises(ValueError, match=message):
        metrics.average_nll(y, p)


def test_calibration_bins():
    # 0.5 and 0.625 share a bin, with one of two right. So do 0.75 and 1, with both right.
    error = metrics.calibration_error([0, 0, 1, 1], [0.5, 0.625, 0.75, 1], bins=4)
    assert_allclose(error, (abs(0.5 - 0.5625) + abs(1 - 0.875)) / 2)


def test_the_scorer_is_minus_the_loss():
    score = partial(cross_val_score, LogisticRegression(), P, Y, cv=3)
    assert_allclose(score(scoring=metrics.nll_scorer), score(scoring="neg_log_loss"))


def test_ragged_lists():
    y, lists = list("abcd"), [["a"], ["c", "b", "b"], [], np.array(list("abcd"))]
    assert_allclose(metrics.rank_accuracy(y, lists), [0.25, 0.5, 0.5, 0.75])
    assert metrics.list_score(y, lists) == 1.25
    assert metrics.list_score(y, lists, points=[9, 5, 3, 2, 1], sample_weight=[0, 1, 0, 3]) == 2.75
    assert metrics.rank_accuracy(y, [[]] * 4).shape == (0,)


def test_a_bare_label_is_a_list_of_one():
    assert_array_equal(metrics.rank_accuracy(["sun", "s"], ["sun", "sun"]), [0.5])


def test_ranks_of_a_distribution():
    ranks = (P[np.arange(60), Y][:, None] < P).sum(axis=1)
    assert_allclose(metrics.rank_accuracy(Y, fp.Distribution(P, range(4))), np.bincount(ranks).cumsum() / 60)


@pytest.mark.parametrize("lists", [P, P > 0.2, Y.astype(str)[:, None]], ids=["probabilities", "mask", "text"])
def test_lists_that_are_not_labels(lists):
    with pytest.raises(ValueError, match="lists must hold labels"):
        metrics.rank_accuracy(Y, lists)


def test_cross_entropy_is_entropy_plus_divergence():
    assert_allclose(metrics.entropy(Q), stats.entropy(Q, axis=1))
    assert_allclose(metrics.kl_divergence(Q, P), stats.entropy(Q, P, axis=1))
    assert_allclose(metrics.cross_entropy(Q, P), metrics.entropy(Q) + metrics.kl_divergence(Q, P))
    assert (metrics.kl_divergence(Q, Q * (1 + 1e-15)) >= 0).all()


def test_zeros_in_divergences():
    assert metrics.kl_divergence([1, 0], [1, 0]) == 0
    assert metrics.kl_divergence([0.5, 0.5], [1, 0]) == np.inf
    assert metrics.cross_entropy(fp.Distribution.from_logits([0, -2000], [0, 1]), [1, 0]) == np.inf


def test_distributions_are_matched_by_label():
    q, p = fp.Distribution([0.2, 0.8], ["a", "b"]), fp.Distribution([0.4, 0.5, 0.1], ["b", "c", "a"])
    assert_allclose(metrics.kl_divergence(q, p), np.log(2))
    assert metrics.cross_entropy(p, q) == np.inf
    with pytest.raises(ValueError, match="same classes and rows"):
        metrics.cross_entropy(Q, P[:2])


def test_the_empirical_distribution_is_the_best_constant_guess():
    best = metrics.empirical_distribution(Y)
    assert_allclose(metrics.average_nll(Y, best), metrics.entropy(best))
    for guess in fp.Distribution(P[:10], range(4)):
        excess = metrics.average_nll(Y, guess) - metrics.average_nll(Y, best)
        assert excess > 0
        assert_allclose(excess, metrics.kl_divergence(best, guess))


def test_metrics_need_only_numpy():
    code = "import sys, fastprob; fastprob.metrics.average_nll([0], [0.5]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "sklearn", "pandas", "matplotlib"} & set(loaded)


@pytest.mark.parametrize("classes", [[-1, 1], [1, 2], [1, 2, 3], [-1, 0, 1], [0, 5, 9]])
def test_as_many_integers_as_columns_are_sorted(classes):
    p = np.random.default_rng(0).dirichlet(np.ones(len(classes)), len(classes))
    want = -np.log(np.fliplr(p).diagonal()).mean()
    for given in p, pd.DataFrame(p), *([p[:, 1]] if len(classes) == 2 else []):
        assert_allclose(metrics.average_nll(classes[::-1], given), want)


def test_integers_that_may_count_from_one():
    p = np.array([[0.2, 0.3, 0.5]] * 3)
    with pytest.warns(UserWarning, match="read as column numbers.*classes="):
        assert_allclose(metrics.likelihood([1, 2], p[:2]), 0.3 * 0.5)
    assert_allclose(metrics.likelihood([1, 2, 3], p, sample_weight=[1, 1, 0]), 0.2 * 0.3)
    assert_allclose(metrics.likelihood([0, 2, -1], p, sample_weight=[1, 1, 0]), 0.2 * 0.5)
    assert_allclose(metrics.likelihood([1, 2], pd.DataFrame(p[:2], columns=["3", "2", "1"])), 0.5 * 0.3)


STORED = {
    "float16": lambda p: p.astype(np.float16),
    "float16, widened": lambda p: p.astype(np.float16).tolist(),
    "bfloat16": lambda p: np.ldexp(np.rint(np.frexp(p)[0] * 256) / 256, np.frexp(p)[1]),
    "2 places": lambda p: p.round(2),
    "3 places in float32": lambda p: p.round(3).astype(np.float32),
    "3 digits": lambda p: np.char.mod("%.3g", p**4 / (p**4).sum(axis=1, keepdims=True)).astype(float),
}


@pytest.mark.parametrize("store", STORED.values(), ids=STORED)
def test_rounded_probabilities_are_rescaled(store):
    stored = store(np.random.default_rng(0).dirichlet(np.full(10, 5), 200))
    before, y = np.array(stored, float), np.arange(200) % 10
    want = before / before.sum(axis=1, keepdims=True)
    assert_allclose(metrics.average_nll(y, stored), -np.log(want[range(200), y]).mean(), atol=1e-4)
    assert_allclose(fp.Distribution(stored, range(10)).probs, want, atol=1e-4)
    assert_array_equal(stored, before)


@pytest.mark.parametrize("row", [[0.5, 0.48], [0.5, 0.49876543], [0.5, 0.4] + [0] * 98, [0] * 1000])
def test_sums_that_rounding_does_not_explain(row):
    with pytest.raises(ValueError, match="sum to 1"):
        metrics.entropy(row)
