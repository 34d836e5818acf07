import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from fastprob._judging.distribution import most_probable

P = fp.Distribution([[0.1, 0.7, 0.2], [0.5, 0, 0.5]], ["sun", "rain", "fog"])


def test_look_up_by_label():
    assert_array_equal(P("rain"), [0.7, 0])
    assert_array_equal(P(pd.Series(["fog", "sun"], index=[9, 3])), [0.2, 0.5])
    assert_array_equal(P.log_prob("rain"), [np.log(0.7), -np.inf])


def test_an_unknown_label_is_named():
    with pytest.warns(UserWarning, match="never saw: 'hail'"):
        assert_array_equal(P(["hail", "fog"]), [0, 0.5])


def test_one_label_for_each_row():
    with pytest.raises(ValueError, match="y has 1 labels, but there are 2 rows"):
        P(["sun"])


def test_ties_follow_the_classes():
    assert P.mode().tolist() == ["rain", "sun"]
    assert P.top(3).tolist() == [["rain", "fog", "sun"], ["sun", "fog", "rain"]]


def test_logits_keep_what_underflows():
    p = fp.Distribution.from_logits(np.float32([[-2000, 0, -1000]]), [5, 6, 7])
    assert p.log_prob(5) == -2000
    assert p.top(3).tolist() == [[6, 7, 5]]
    assert p.smallest_set(1).all()


def test_the_sigmoid_is_the_two_class_softmax():
    scores = np.linspace(-50, 50, 21)
    p = fp.Distribution.from_logits(np.column_stack([0 * scores, scores]), [False, True])
    assert_allclose(p(True), fp.sigmoid(scores), rtol=1e-13)
    assert_allclose(p.log_prob(False), fp.log_sigmoid(-scores), rtol=1e-13)


def test_points_and_modes_undo_each_other():
    p = fp.Distribution.from_points(list("bab"), list("cba"))
    assert p.mode().tolist() == list("bab")
    assert_array_equal(p.entropy(), 0)
    assert fp.Distribution.from_points([7, 3]).classes.tolist() == [3, 7]


def test_decisions_have_the_least_expected_cost():
    assert_array_equal(P.decide(1 - np.eye(3)), P.mode())
    missing_fog_is_dear = [[0, 1, 1], [1, 0, 1], [9, 9, 0]]
    assert P.decide(missing_fog_is_dear).tolist() == ["fog", "fog"]
    table = pd.DataFrame(missing_fog_is_dear, P.classes, P.classes).sort_index()
    assert P.decide(table).tolist() == ["fog", "fog"]


@pytest.mark.parametrize(
    ("mass", "mask"),
    [(0, "000 000"), (0.5, "010 100"), (0.7, "010 101"), (0.9, "011 101"), (0.91, "111 101"), (1, "111 101")],
)
def test_smallest_set(mass, mask):
    assert P.smallest_set(mass).tolist() == [[digit == "1" for digit in row] for row in mask.split()]


def test_samples_follow_the_probabilities():
    draws = P.sample(np.random.default_rng(0), size=20_000)
    assert_allclose((draws[..., None] == P.classes).mean(axis=0), P.probs, atol=0.012)
    assert "rain" not in draws[:, 1]
    assert_array_equal(P.sample(3), P.sample(3))


def test_rows_and_single_distributions():
    assert (len(P), P[::-1].mode().tolist(), P[[False, True]].shape) == (2, ["sun", "rain"], (1, 3))
    one = P[0]
    assert (one("rain"), one.mode(), one.top(2).tolist()) == (0.7, "rain", ["rain", "fog"])
    assert_array_equal(one(["sun", "fog", "sun"]), [0.1, 0.2, 0.1])
    assert one.sample(0) in P.classes
    assert one.smallest_set(0.8).tolist() == [False, True, True]


def test_it_cannot_be_changed():
    probs = np.array([[0.5, 0.5]])
    p = fp.Distribution(probs, [0, 1])
    probs[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(p)).probs, 0.5)
    with pytest.raises(ValueError, match="read-only"):
        p.probs[0] = 1


def test_numpy_reads_the_probabilities():
    assert_array_equal(np.asarray(P), P.probs)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fp.Distribution([[0.5, 0.4]], [0, 1]), "row 0 sums to 0.9"),
        (lambda: fp.Distribution([[1.5, -0.5]], [0, 1]), "from_logits"),
        (lambda: fp.Distribution([[np.nan, 1]], [0, 1]), "NaN"),
        (lambda: fp.Distribution([[0.5, 0.5]], [0, 1, 2]), "3 classes"),
        (lambda: fp.Distribution([[0.5, 0.5]], [0, 0]), "repeat"),
        (lambda: fp.Distribution.from_logits([[-np.inf, -np.inf]], [0, 1]), "logits"),
        (lambda: fp.Distribution.from_points([2], [0, 1]), "lacks: 2"),
        (lambda: P.top(4), "k must be from 1 to 3"),
        (lambda: P.decide(np.eye(2)), "costs"),
        (lambda: P.smallest_set(90), "mass"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_most_probable_of_many_rows_ties_as_exp_rounds():
    rng = np.random.default_rng(0)
    log_probs = -0.2 + 2.0**-55 * rng.integers(4, size=(3000, 6)) - rng.integers(2, size=(3000, 6))
    assert (log_probs.argmax(axis=1) != np.exp(log_probs).argmax(axis=1)).any()
    assert most_probable(log_probs).tolist() == np.exp(log_probs).argmax(axis=1).tolist()


def test_logits_of_any_leading_shape_and_no_classes():
    rng = np.random.default_rng(0)
    logits, y = rng.normal(size=(2, 3, 5)).astype(np.float16), rng.integers(5, size=(2, 3))
    p, flat = fp.Distribution.from_logits(logits), fp.Distribution.from_logits(logits.reshape(6, 5), range(5))
    assert p.classes.tolist() == [0, 1, 2, 3, 4]
    np.testing.assert_array_equal(p.log_prob(y), flat.log_prob(y.ravel()).reshape(2, 3))
    for of in (lambda d: d(4), lambda d: d.entropy(), lambda d: d.top(2)[..., 1], lambda d: d.sample(0)):
        np.testing.assert_array_equal(of(p), of(flat).reshape(2, 3))
    np.testing.assert_array_equal(p[1].probs, flat[3:].probs)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(p)).log_probs, p.log_probs)
    with pytest.raises(ValueError, match=r"y has shape \(3, 2\)"):
        p(y.T)
