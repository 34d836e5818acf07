"""`Calibrator` and `CalibratedClassifier`."""

import numpy as np
import pandas as pd
import pytest
from catalog import blobs
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp
from fastprob._models.calibration import repair

METHODS = ["auto", "temperature", "vector", "matrix", "isotonic"]
nll = fp.metrics.average_nll


def draw(n, n_classes, seed, spread=2):
    """Return labels, and the scores whose softmax they follow."""
    rng = np.random.default_rng(seed)
    z = spread * rng.standard_normal((n, n_classes))
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1), z


def softmax(z):
    return special.softmax(z, axis=1)


def excess_loss(method, distort, n, n_classes, seed=0, spread=2):
    (y, z), (truth, new) = draw(n, n_classes, seed, spread), draw(4000, n_classes, 99, spread)
    model = fp.Calibrator(method, classes=range(n_classes)).fit(distort(z), y)
    return nll(truth, model.predict_distribution(distort(new))) - nll(truth, softmax(new))


@pytest.mark.parametrize("warm_start_cells", [2**21, 2000])
def test_the_temperature_is_the_most_likely(warm_start_cells, tier, monkeypatch):
    monkeypatch.setattr(repair, "_WARM_START_CELLS", warm_start_cells)
    y, z = draw(3000, 7, 0)
    best = optimize.minimize_scalar(lambda t: nll(y, softmax(3 * z / t)), bounds=(1, 9)).x
    model = fp.Calibrator("temperature").fit(softmax(3 * z), y)
    assert_allclose(model.temperature_, best, rtol=1e-3)
    assert_allclose(model.predict_proba(softmax(3 * z)), softmax(3 * z / model.temperature_))
    assert (model.floor_, model.terms_) == (0, [])


@pytest.mark.parametrize(
    ("method", "n_classes", "distort"),
    [
        ("vector", 4, lambda z: softmax(2 * z + [0, 1, 2, 3])),
        ("matrix", 4, lambda z: softmax(z + 0.7 * np.roll(z, 1, axis=1))),
        ("isotonic", 2, lambda z: special.expit((z[:, 1] - z[:, 0] - 1) ** 3 / 50)),
    ],
)
def test_each_method_undoes_its_fault_and_auto_finds_it(method, n_classes, distort):
    assert excess_loss("temperature", distort, 3000, n_classes) > 0.05
    assert excess_loss(method, distort, 3000, n_classes) < 0.012
    assert excess_loss("auto", distort, 3000, n_classes) < 0.012


@pytest.mark.parametrize(("n_classes", "spread"), [(2, 1), (2, 10), (10, 2), (200, 4)])
def test_auto_leaves_a_calibrated_model_nearly_as_it_was(n_classes, spread):
    excesses = [excess_loss("auto", softmax, 50, n_classes, seed, spread) for seed in range(5)]
    assert np.mean(excesses) < 0.015


def test_a_thousand_classes_and_fifty_rows():
    y, z = draw(50, 1000, 0, 4)
    model = fp.Calibrator().fit(fp.Distribution.from_logits(3 * z), y)
    assert 2.4 < model.temperature_ < 3.7


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("decimals", [0, 1, 12], ids=["points", "zeros", "no zeros"])
def test_every_repaired_probability_is_positive(method, decimals):
    y, z = draw(200, 2, 0)
    model = fp.Calibrator(method).fit(softmax(z)[:, 1].round(decimals), y)
    logs = model.predict_log_proba([0, 1e-300, 0.5, 1])
    assert np.isfinite(logs).all()
    assert_allclose(np.exp(logs).sum(axis=1), 1)
    assert logs[0, 1] < logs[-1, 1]


def test_points_become_their_frequencies():
    stored, y = np.repeat([0.0, 1.0], 1000), np.repeat([0, 1, 0, 1], [900, 100, 300, 700])
    assert_allclose(fp.Calibrator().fit(stored, y).predict_proba([0, 1])[:, 1], [0.1, 0.7], atol=0.01)
    counted = fp.Calibrator().fit([0, 0, 1, 1], [0, 1, 0, 1], [900, 100, 300, 700])
    assert_allclose(counted.predict_proba([0, 1])[:, 1], [0.1, 0.7], atol=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_the_unit_of_the_weights_and_rows_without_weight_change_nothing(method):
    (y, z), weights = draw(300, 2, 0), np.arange(300) % 3 * 0.7
    p, kept = softmax(3 * z + [0, 2]), weights > 0
    wanted = fp.Calibrator(method).fit(p[kept], y[kept], weights[kept]).predict_proba(p)
    got = fp.Calibrator(method).fit(p, np.where(kept, y, 7), weights * 1e-9).predict_proba(p)
    assert_allclose(got, wanted, atol=1e-6)


def test_columns_go_by_label():
    (y, z), names, order = draw(300, 3, 0), np.array(["a", "b", "c"]), [2, 0, 1]
    p = softmax(2 * z + [0, 1, 2])
    forms = [p, fp.Distribution(p[:, order], names[order]), pd.DataFrame(p[:, order], columns=names[order])]
    wanted = fp.Calibrator().fit(p, names[y]).predict_proba(p)
    for fitted in forms:
        for asked in forms[1:]:
            assert_allclose(fp.Calibrator().fit(fitted, names[y]).predict_proba(asked), wanted)
    declared = fp.Calibrator(classes=names[order]).fit(p[:, order], names[y])
    assert_allclose(declared.predict_proba(p[:, order]), wanted)
    table = pd.DataFrame(p).add_prefix("p")
    assert_allclose(fp.Calibrator().fit(table, y).predict_proba(table.iloc[:, order]), wanted)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("p", "y"), [([[1.0]] * 3, "aaa"), ([[0.3, 0.7]], "a"), ([[0.3, 0.7]] * 9, "b" * 9)])
def test_one_class_one_row_or_one_label(method, p, y):
    model = fp.Calibrator(method, classes=list("ab"[: len(p[0])])).fit(p, list(y))
    assert_allclose(model.predict_proba(p).sum(axis=1), 1)
    assert model.predict_proba(np.array(p)[:0]).shape == (0, len(p[0]))


def test_threads_change_no_bit(threads):
    y, z = draw(1400, 50, 0)
    p = softmax(2 * z + np.arange(50) / 20)
    got = fp.Calibrator("vector").fit(p, y).predict_proba(p)
    fp.set_num_threads(1)
    assert_array_equal(got, fp.Calibrator("vector").fit(p, y).predict_proba(p))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, y: fp.Calibrator("sigmoid").fit(p, y), "method must be one of"),
        (lambda p, y: fp.Calibrator("isotonic").fit(p, y), "for two classes, but there are 3"),
        (lambda p, y: fp.Calibrator().fit(np.log(p), y), "from_logits"),
        (lambda p, y: fp.Calibrator().fit(p[1:], y), "y has 60 labels, but p has 59 rows"),
        (lambda p, y: fp.Calibrator(classes=[0, 1, 5]).fit(p, y), "no column for: 2"),
        (lambda p, y: fp.Calibrator().fit(p, y).predict(p[:, 0]), "2 classes"),
        (lambda p, y: fp.Calibrator().fit(p, y).predict(fp.Distribution(p, list("abc"))), "in fit it had"),
        (lambda p, y: fp.Calibrator().predict(p), "not fitted"),
    ],
)
def test_mistakes(call, message):
    y, z = draw(60, 3, 0)
    with pytest.raises(ValueError, match=message):
        call(softmax(z), y)


@parametrize_with_checks(
    [fp.CalibratedClassifier(fp.LogisticRegression(0.01), method="temperature", cv=2)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "Uneven weights are worth fewer observations."
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_calibrator_learns_from_held_out_predictions():
    (X, y), cv = blobs(200), KFold(4)
    model = fp.CalibratedClassifier(GaussianNB(), method="temperature", cv=cv).fit(X, y)
    held_out = cross_val_predict(GaussianNB(), X, y, cv=cv, method="predict_proba")
    wanted = (
        fp.Calibrator("temperature").fit(held_out, y).predict_proba(GaussianNB().fit(X, y).predict_proba(X))
    )
    assert_allclose(model.predict_proba(X), wanted)


def test_copies_are_held_out_together():
    (X, y), (Q, truth) = blobs(150), blobs(600, seed=1)
    model = fp.CalibratedClassifier(KNeighborsClassifier(1)).fit(X.repeat(3, axis=0), y.repeat(3))
    assert fp.metrics.calibration_error(truth, model.predict_proba(Q)) < 0.08


def test_sorted_text_with_a_label_of_one_row():
    texts, y = [f"{word} {i}x" for word in ("wet", "dry") for i in range(20)], ["rain"] * 20 + ["sun"] * 20
    model = fp.CalibratedClassifier(make_pipeline(CountVectorizer(), MultinomialNB()))
    model.fit([*texts, "icy"], [*y, "hail"])
    assert model.predict(["wet", "dry"]).tolist() == ["rain", "sun"]
    assert np.isfinite(model.predict_log_proba(["icy"])).all()


def test_a_prefitted_model_without_probabilities():
    inner, (Q, truth) = RidgeClassifier().fit(*blobs(200)), blobs(900, seed=2)
    model = fp.CalibratedClassifier(inner, prefit=True).fit(*blobs(300, seed=1))
    assert model.estimator_ is inner
    best = fp.LogisticRegression().fit(*blobs(500)).predict_proba(Q)
    assert nll(truth, model.predict_proba(Q)) < nll(truth, best) + 0.05


@pytest.mark.parametrize("method", ["auto", "isotonic"])
def test_swapped_columns_get_a_warning(method):
    y, z = draw(100, 2, 0)
    with pytest.warns(UserWarning, match="wrong order"):
        fp.Calibrator(method).fit(softmax(z)[:, 0], y)
