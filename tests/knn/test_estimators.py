"""The life of a model: scikit-learn's protocol, more rows, storage and bad input."""

import copy
import itertools
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp

each_kind = pytest.mark.parametrize("kind", [fp.KNNClassifier, fp.SoftKNNClassifier])

rng = np.random.default_rng(0)
X, Q = rng.standard_normal((90, 3)), rng.standard_normal((20, 3))
y = np.concatenate([rng.choice(["m", "t"], 40), rng.choice(["a", "m", "zebra"], 50)])


def expected_failures(model):
    if isinstance(model, fp.SoftKNNClassifier) and model.bandwidth != "auto":
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": "A weighted row is one neighbour, or one copy."}


@parametrize_with_checks(
    [fp.KNNClassifier(), fp.SoftKNNClassifier(), fp.SoftKNNClassifier(10.0, smoothing=0.01)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@each_kind
@pytest.mark.parametrize("class_weight", [None, "balanced", {"m": 2.5, "t": 1}])
@pytest.mark.parametrize("weighted", [slice(0), slice(40), slice(40, 90)], ids=["none", "first", "later"])
def test_partial_fit_equals_one_fit(kind, class_weight, weighted):
    weights = np.ones(90)
    weights[weighted] = (np.arange(90) % 3)[weighted]
    whole, parts = (kind(3, smoothing=0.1, class_weight=class_weight) for _ in range(2))
    whole.fit(X, y, weights)
    for part in slice(40), slice(40, 42), slice(42, 43), slice(43, 90):
        parts.partial_fit(
            X[part], y[part], sample_weight=None if (weights[part] == 1).all() else weights[part]
        )
    assert_array_equal(parts.classes_, whole.classes_)
    assert_allclose(parts.predict_proba(Q), whole.predict_proba(Q), rtol=1e-8)
    assert_array_equal(parts.kneighbors(Q, 6)[1], whole.kneighbors(Q, 6)[1])


@each_kind
def test_partial_fit_keeps_the_tuned_values_and_the_expected_labels(kind):
    model = kind().partial_fit(X[:40], y[:40], classes=["m", "t", "unseen"])
    tuned = {name: value for name, value in vars(model).items() if name.endswith("_") and np.isscalar(value)}
    model.partial_fit(X[40:], y[40:])
    assert tuned.items() <= {name: getattr(model, name) for name in tuned}.items()
    assert model.classes_.tolist() == ["a", "m", "t", "unseen", "zebra"]


@each_kind
@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (X[:2, :2], y[:2], "features"),
        (X[:2] * np.nan, y[:2], "NaN"),
        (X[:2], y[:3], "rows"),
        (X[:2], [1, 2], "mixes text"),
        (X[:2], ["m", "other"], "classes lacks"),
    ],
)
def test_a_refused_partial_fit_changes_nothing(kind, rows, labels, message):
    model = kind(classes=np.unique(y)).fit(X, y)
    before = model.predict_proba(Q)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(rows, labels)
    assert_array_equal(model.predict_proba(Q), before)


@each_kind
def test_partial_fit_refuses_to_lose_a_class(kind):
    model = kind().fit(X[:40], y[:40]).set_params(classes=["m"], class_weight={"t": 0})
    with pytest.raises(ValueError, match="lost 't'"):
        model.partial_fit(X[:1], ["m"])


@each_kind
def test_the_model_keeps_its_own_rows_and_weights(kind):
    rows, weights = X.copy(), np.linspace(1, 2, 90)
    model = kind(3, smoothing=0.1).fit(rows, y, weights)
    rows[:], weights[:] = 0, 1
    assert_array_equal(
        model.predict_proba(Q), kind(3, smoothing=0.1).fit(X, y, np.linspace(1, 2, 90)).predict_proba(Q)
    )


@each_kind
def test_a_stored_model_predicts_and_grows_alike(kind):
    model = kind(class_weight="balanced").fit(X[:60], y[:60], np.arange(60) % 4)
    loaded = pickle.loads(pickle.dumps(model))
    for each in model, loaded:
        each.partial_fit(X[60:], y[60:])
    assert_allclose(loaded.predict_proba(Q), model.predict_proba(Q), rtol=1e-9)
    assert_array_equal(loaded.kneighbors(Q)[1], model.kneighbors(Q)[1])


DAMAGE = {
    "label": lambda model: model._records.labels.__setitem__(0, 4),
    "too few labels": lambda model: setattr(model._records, "labels", model._records.labels[1:]),
    "weight": lambda model: model._records.sample_weights.__setitem__(0, -1),
    "classes": lambda model: setattr(model, "classes_", model.classes_[1:]),
    "width": lambda model: setattr(model, "n_features_in_", 9),
    "smoothing": lambda model: setattr(model, "smoothing_", np.nan),
    "setting": lambda model: vars(model).update(n_neighbors_=91, bandwidth_=0.0),
}


@each_kind
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_is_found_on_loading(kind, damage):
    model = kind(3, smoothing=0.1).fit(X, y, np.ones(90))
    damage(model)
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))


@each_kind
def test_shallow_copies_grow_apart(kind):
    model = kind(3, smoothing=0.1).fit(X[:50], y[:50])
    twin = copy.copy(model).partial_fit(Q, ["new"] * 20)
    model.partial_fit(X[50:], y[50:])
    assert_allclose(model.predict_proba(Q), kind(3, smoothing=0.1).fit(X, y).predict_proba(Q))
    assert len(twin.kneighbors()[1]) == 70


@each_kind
def test_partial_fit_is_all_or_nothing_wherever_ctrl_c_lands(kind):
    start = kind(3, smoothing=0.1).fit(X[:40], y[:40])
    outcomes = [m.predict_proba(Q) for m in (start, copy.copy(start).partial_fit(X[40:], y[40:]))]
    for when in itertools.count(1):
        model, events = copy.copy(start), itertools.count(1)

        def interrupt(frame, event, arg, when=when, events=events):
            if event == "return" and "fastprob" in frame.f_code.co_filename and next(events) == when:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            model.partial_fit(X[40:], y[40:])
        except KeyboardInterrupt:
            assert_allclose(model.predict_proba(Q), outcomes[len(model.classes_) > 2])
        else:
            break
        finally:
            sys.setprofile(None)
    assert when > 20


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fp.KNNClassifier(0), "n_neighbors"),
        (fp.KNNClassifier(91), "n_neighbors"),
        (fp.KNNClassifier(2.5), "n_neighbors"),
        (fp.KNNClassifier(weights="heavy"), "weights"),
        (fp.KNNClassifier(metric="hamming"), "metric"),
        (fp.KNNClassifier(smoothing=1.5), "smoothing"),
        (fp.KNNClassifier(cv=[([0], [90])]), "cv"),
        (fp.SoftKNNClassifier(0), "bandwidth"),
        (fp.SoftKNNClassifier(np.inf), "bandwidth"),
        (fp.SoftKNNClassifier("best"), "bandwidth"),
    ],
)
def test_a_bad_setting_is_named_and_leaves_no_fit(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.kneighbors(Q)


@each_kind
def test_bad_requests(kind):
    model = kind(3, smoothing=0.1).fit(pd.DataFrame(X, columns=list("abc")), y)
    queries = pd.DataFrame(Q, columns=list("abc"))
    with pytest.raises(ValueError, match="n_neighbors"):
        model.kneighbors(queries, 91)
    with pytest.raises(ValueError, match="n_neighbors"):
        model.kneighbors(None, 90)
    with pytest.raises(ValueError, match="k must"):
        model.predict_list(queries, 5)
    with pytest.raises(ValueError, match="order"):
        model.explain(queries[list("cba")])


@each_kind
def test_many_threads_share_a_model(kind):
    model = kind(3, smoothing=0.1, class_weight="balanced").fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        for probs in pool.map(model.predict_proba, [Q] * 12):
            assert_allclose(probs, model.predict_proba(Q), rtol=1e-9)


@each_kind
@pytest.mark.parametrize("verbose", [False, True])
def test_progress_bars(kind, verbose, capsys):
    kind(verbose=verbose).fit(X, y).predict(np.tile(Q, (60, 1)))
    shown = capsys.readouterr().err
    assert ("Tuning" in shown and "1200/1200" in shown) if verbose else not shown


class Penalised(fp.KNNClassifier):
    def __init__(self, lambda_=0.5):
        super().__init__(3, smoothing=0.1)
        self.lambda_ = lambda_


def test_a_parameter_that_ends_in_an_underscore_is_no_fitted_attribute():
    model = pickle.loads(pickle.dumps(Penalised(2.0)))
    with pytest.raises(NotFittedError):
        model.predict(Q)
    model.partial_fit(X, y).fit(X, y)
    assert pickle.loads(pickle.dumps(model)).get_params() == {"lambda_": 2.0}
