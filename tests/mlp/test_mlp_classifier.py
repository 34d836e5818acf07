import pickle

import numpy as np
import pytest
from child import posix_only, run_child
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp

X, y = load_digits(return_X_y=True)


def brief(*hidden, **settings):
    return fp.MLPClassifier(*hidden, **{"max_epochs": 4, **settings})


@parametrize_with_checks(
    [fp.MLPClassifier((16,), max_epochs=40)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "a repeated row falls into several batches"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_defaults_learn_digits(layout):
    model = fp.MLPClassifier().fit(layout(X[::2]), y[::2])
    assert log_loss(y[1::2], model.predict_proba(layout(X[1::2]))) < 0.2


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_only_the_seed_changes_the_fit(layout):
    def fitted(n_threads, seed):
        fp.set_num_threads(n_threads)
        model = brief((150, 60), batch_size=200, random_state=seed).fit(layout(X), y)
        return np.r_[model.predict_proba(layout(X)).ravel(), model.loss_curve_]

    assert_array_equal(fitted(1, 0), fitted(3, 0))
    assert not np.array_equal(fitted(1, 0), fitted(1, 1))


def test_the_best_weights_are_kept():
    noisy = np.where(np.arange(len(y)) % 3, y, y[::-1])
    train, test = np.arange(600), np.arange(600, len(y))
    weights = np.linspace(1, 3, len(y))
    model = fp.MLPClassifier(cv=[(train, test)]).fit(X, noisy, weights)
    losses = model.tuning_curve_["average_nll"]
    assert losses.argmin() + 10 < model.n_iter_ == len(losses) < 100
    assert_allclose(
        log_loss(noisy[test], model.predict_proba(X[test]), sample_weight=weights[test]), losses.min()
    )


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-40, 0), (2.0**60, 0), (1, 2.0**30)])
def test_units_do_not_matter(scale, offset):
    moved = X * scale + offset
    assert_allclose(brief().fit(moved, y).predict_proba(moved), brief().fit(X, y).predict_proba(X), atol=0.02)


@pytest.mark.parametrize("scale", [1e-300, 1e307])
def test_extreme_units_still_learn(scale):
    assert brief().fit((X - 8) * scale, y).score((X - 8) * scale, y) > 0.9


def test_far_queries_stay_finite():
    assert np.isfinite(brief().fit(X, y).predict_log_proba([[1e308] * 64, [-1e308] * 64])).all()


def test_soft_labels_and_weights_set_the_probabilities():
    rows, settings = np.repeat([[0.0], [1.0]], 20, axis=0), {"lam": 0, "early_stopping": False}
    probs = np.repeat([[0.2, 0.8], [0.7, 0.3]], 20, axis=0)
    soft = fp.MLPClassifier(**settings).fit(rows, fp.Distribution(probs, ["a", "b"]))
    weighted = fp.MLPClassifier(**settings).fit(rows.repeat(2, axis=0), ["a", "b"] * 40, probs.ravel())
    for model in soft, weighted:
        assert_allclose(model.predict_proba(rows), probs, atol=0.02)


@pytest.mark.parametrize("fit_layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_coefficients_give_the_predictions_for_either_layout(fit_layout, index_type):
    model = brief((20,)).fit(fit_layout(X), y)
    (first, second), (first_bias, second_bias) = model.coefs_, model.intercepts_
    expected = softmax(np.maximum(X @ first + first_bias, 0) @ second + second_bias, axis=1)
    rows = sparse.csr_array(X.astype("f4"))
    rows.indices, rows.indptr = rows.indices.astype(index_type), rows.indptr.astype(index_type)
    for queries in X, X.astype("f4"), rows:
        assert_allclose(model.predict_proba(queries), expected, atol=1e-5)
    assert model.predict_proba(X[:0]).shape == (0, 10)


def test_sparse_rows_are_never_densified():
    labels = np.arange(100_000) % 2
    rows = sparse.csr_array((np.ones(len(labels)), labels * 199_999, np.arange(len(labels) + 1)))
    assert brief((2,), max_epochs=1).fit(rows, labels).score(rows, labels) == 1


@pytest.mark.parametrize("n_rows", [1, 2, 49, 50, 150])
def test_few_rows_and_absent_classes(n_rows):
    rows, labels = load_iris(return_X_y=True)
    chosen = np.random.default_rng(0).permutation(150)[:n_rows]
    model = fp.MLPClassifier(classes=[-1, 0, 1, 2]).fit(rows[chosen], labels[chosen])
    assert np.isfinite(model.predict_log_proba(rows)).all()
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1)
    assert n_rows < 10 or model.score(rows, labels) > 0.9


def test_a_class_with_one_row_is_never_held_out():
    model = fp.MLPClassifier(max_epochs=60).fit(X[:60], np.arange(60))
    assert model.score(X[:60], np.arange(60)) == 1


@pytest.mark.parametrize(
    "setting",
    [
        {"hidden_layer_sizes": (10, 0)},
        {"hidden_layer_sizes": "big"},
        {"hidden_layer_sizes": [2] * 64},
        {"lam": -1},
        {"batch_size": 0},
        {"max_epochs": 0},
        {"learning_rate": 1e30},
        {"random_state": "x"},
        {"early_stopping": "yes"},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises((TypeError, ValueError), match=next(iter(setting))):
        brief(**setting).fit(X, y)


def test_verbose_shows_the_losses(capsys):
    brief(verbose=True).fit(X, y)
    assert "held_out=" in capsys.readouterr().err


@pytest.mark.parametrize("field", ["layers", "centers", "factors"])
def test_a_damaged_pickle_is_refused(field):
    model = brief(max_epochs=1).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    state = model.__getstate__()
    state["fields"][field] = state["fields"][field][:-1]
    with pytest.raises(ValueError, match="damaged"):
        fp.MLPClassifier().__setstate__(state)


@posix_only
def test_ctrl_c_leaves_the_model_unfitted():
    code = """
        import signal, threading
        import numpy as np
        import fastprob as fp

        model = fp.MLPClassifier((500, 500), max_epochs=10**6, early_stopping=False)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            model.fit(np.random.default_rng(0).random((5000, 20)), np.arange(5000) % 2)
        except KeyboardInterrupt:
            print(hasattr(model, "classes_"))
    """
    assert run_child(code) == "False"
