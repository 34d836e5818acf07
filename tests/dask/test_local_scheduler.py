"""Every kind of input and setting, on Dask's own threads."""

import pickle
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import TimeSeriesSplit

import fastprob as fp
from fastprob.dask import _knn
from fastprob.dask._tasks import fetch, task

rng = np.random.default_rng(0)
X, Q = rng.standard_normal((300, 4)), rng.standard_normal((21, 4))
encoded = (X @ rng.standard_normal((4, 3)) + rng.gumbel(size=(300, 3))).argmax(axis=1)
y = np.array(["ant", "bee", "cicada"])[encoded]
weights = np.where(np.arange(300) < 60, 0, rng.integers(3, size=300))

EXPLICIT = {
    "KNNClassifier": {"n_neighbors": 7, "weights": "distance", "smoothing": 0.1},
    "SoftKNNClassifier": {"bandwidth": 0.3, "smoothing": 0},
    "LogisticRegression": {"lam": 0.01},
}
each_model = pytest.mark.parametrize("name", EXPLICIT)
each_knn = pytest.mark.parametrize("name", ["KNNClassifier", "SoftKNNClassifier"])


def pair(name, **settings):
    return (getattr(module, name)(**EXPLICIT[name] | settings) for module in (fp, fp.dask))


def spread(values, chunks=(60, 0, 2, 138, 100)):
    return da.from_array(values, chunks=(chunks, *values.shape[1:]))


def unknown(values):
    return spread(values)[da.ones(300, dtype=bool, chunks=70)]


def assert_alike(model, local):
    assert_array_equal(model.classes_, local.classes_)
    assert_allclose(model.predict_log_proba(Q), local.predict_log_proba(Q), rtol=1e-6, atol=1e-6)


LAYOUTS = {
    "uneven": (spread(X), spread(y)),
    "other chunks for y": (spread(X), spread(y, (1, 0, 199, 100))),
    "split columns": (da.from_array(X, chunks=(100, 3)), y),
    "unknown sizes": (unknown(X), unknown(y)),
    "a tree of small chunks": (spread(X, 15), spread(y, 15)),
    "a series": (spread(X), dd.from_pandas(pd.Series(y, dtype="category"), npartitions=4)),
    "in memory": (X.tolist(), y.tolist()),
}


@each_model
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_chunks(name, layout):
    local, model = pair(name)
    assert_alike(model.fit(*layout), local.fit(X, y))


@each_model
@pytest.mark.parametrize("class_weight", ["balanced", {"ant": 2, "bee": 0}])
def test_weights_and_declared_classes(name, class_weight):
    local, model = pair(name, class_weight=class_weight, classes=["ant", "bee", "cicada", "drone"])
    assert_alike(model.fit(spread(X), spread(y), spread(weights, 77)), local.fit(X, y, weights))
    assert_allclose(model.to_local().predict_proba(Q), local.predict_proba(Q), atol=1e-6)


@each_model
def test_predictions_are_lazy_and_chunked_like_the_queries(name, monkeypatch):
    local, model = pair(name)
    local.fit(X, y), model.fit(spread(X), spread(y))
    monkeypatch.setattr(_knn, "QUERY_BYTES", 200)
    queries = spread(Q, (13, 0, 8))
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("It computed.")):
        lazy = model.predict(queries), model.predict_list(queries, 3), model.predict_proba(queries)
    assert [array.chunks[0] for array in lazy] == [(13, 0, 8)] * 3
    labels, lists, probs = da.compute(*lazy)
    assert_array_equal(labels, local.predict(Q))
    assert_array_equal(lists, local.predict_list(Q, 3))
    assert_allclose(probs, model.predict_distribution(Q).probs, rtol=1e-8)
    assert_allclose(model.score(unknown(X), y, spread(weights)), local.score(X, y, weights))


@each_knn
def test_indices_count_all_the_callers_rows(name):
    local, model = pair(name)
    for rows in slice(200), slice(200, 300):
        labels = np.where(np.arange(300) > 280, "aardvark", y)[rows]
        local.partial_fit(X[rows], labels, sample_weight=weights[rows])
        model.partial_fit(spread(X[rows], 45), labels, sample_weight=weights[rows])
    assert_alike(model, local)
    assert_array_equal(model.kneighbors(Q, 50, return_distance=False), local.kneighbors(Q, 50)[1])
    assert_array_equal(model.to_local().kneighbors(Q)[1], local.kneighbors(Q)[1])
    (indices, labels, *numbers), want = da.compute(*model.explain(Q)), local.explain(Q)
    assert_array_equal(indices, want.indices)
    assert_array_equal(labels, want.labels)
    assert_allclose(numbers, [want.distances, want.shares], rtol=1e-8)


@each_knn
@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_other_metrics(name, metric):
    local, model = pair(name, metric=metric)
    assert_alike(model.fit(spread(X), y), local.fit(X, y))


@each_knn
def test_tuning_draws_the_same_sample(name):
    rows = np.random.default_rng(1).standard_normal((2500, 2))
    local, model = (getattr(module, name)() for module in (fp, fp.dask))
    local.fit(rows, rows[:, 0] > 0), model.fit(spread(rows, 900), rows[:, 0] > 0)
    assert_equal_curves(model, local, 1e-12)


def assert_equal_curves(model, local, rtol):
    assert model.tuning_curve_.keys() == local.tuning_curve_.keys()
    assert_allclose(list(model.tuning_curve_.values()), list(local.tuning_curve_.values()), rtol=rtol)


@each_model
def test_cv(name):
    local, model = (getattr(module, name)(cv=list(TimeSeriesSplit(2).split(X))) for module in (fp, fp.dask))
    assert_equal_curves(model.fit(spread(X), y, weights), local.fit(X, y, weights), 1e-4)


@pytest.mark.parametrize(
    ("n", "layout", "cv"), [(500, np.asarray, 3), (500, sparse.csr_array, None), (9000, np.asarray, None)]
)
def test_auto_lam_and_the_units_are_the_local_ones(n, layout, cv):
    rng = np.random.default_rng(2)
    rows = rng.lognormal(0, np.linspace(0.2, 2, 30), (n, 30)) * (
        rng.random((n, 30)) < np.geomspace(1, 0.01, 30)
    )
    labels = np.log1p(rows) @ rng.standard_normal(30) + rng.logistic(size=n) > 0
    rows, labels = rows[np.argsort(labels)], np.sort(labels)
    local = fp.LogisticRegression(cv=cv).fit(layout(rows), labels)
    with dask.config.set(scheduler="synchronous"):
        model = fp.dask.LogisticRegression(cv=cv).fit(spread(rows, n // 3 + 7).map_blocks(layout), labels)
    assert_allclose(model.scale_, local.scale_, rtol=1e-9)
    assert model.lam_ == pytest.approx(local.lam_, rel=0.01)


def test_auto_lam_is_the_local_one_even_from_single_rows():
    local = fp.LogisticRegression().fit(X[:24], y[:24])
    with dask.config.set(scheduler="synchronous"):
        model = fp.dask.LogisticRegression().fit(spread(X[:24], 1), y[:24])
    assert model.lam_ == pytest.approx(local.lam_, rel=1e-6)
    assert_alike(model, local)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("layout", ["float32", "sparse"])
def test_large_fits_reach_the_same_objective(layout, l1_ratio):
    rng = np.random.default_rng(1)
    rows = rng.standard_normal((26_000, 40), np.float32) * (rng.uniform(size=(26_000, 40)) < 0.3)
    labels = (rows @ rng.standard_normal((40, 4)) + rng.gumbel(size=(26_000, 4))).argmax(axis=1)
    chunks = spread(rows, 9000).map_blocks(sparse.csr_array) if layout == "sparse" else spread(rows, 9000)

    def objective(model):
        penalty = abs(model.coef_).sum() if l1_ratio else (model.coef_**2).sum() / 2
        return -model.predict_log_proba(rows)[range(len(rows)), labels].mean() + 1e-3 * penalty

    local, model = pair("LogisticRegression", lam=1e-3, l1_ratio=l1_ratio, standardize=False)
    assert_allclose(
        objective(model.fit(chunks, labels).to_local()), objective(local.fit(rows, labels)), rtol=1e-4
    )


def test_two_classes_and_a_warm_start():
    local, model = pair("LogisticRegression", warm_start=True)
    cold = model.fit(spread(X), encoded > 0).n_iter_
    assert model.fit(spread(X), encoded > 0).n_iter_ < cold
    assert_allclose(model.decision_function(Q), local.fit(X, encoded > 0).decision_function(Q), atol=1e-6)


@pytest.mark.parametrize("labels", [np.sort(y), np.sort(encoded)], ids=["text", "numbers"])
def test_average_nll_where_blocks_lack_classes_and_weight(labels):
    probs = fp.softmax(X[:, :3])
    got = fp.dask.average_nll(spread(labels, 40), unknown(probs), sample_weight=spread(weights))
    assert_allclose(got, fp.metrics.average_nll(labels, probs, sample_weight=weights))


def test_average_nll_asks_for_classes():
    with pytest.raises(ValueError, match="classes"):
        fp.dask.average_nll(spread(np.sort(y), 150), spread(fp.softmax(X[:, :2]), 150))


@each_model
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spread(np.where(np.arange(300)[:, None] == 205, np.nan, X)), y), "row 200: X has a gap .* row 5"),
        ((spread(X), y[1:]), "300 rows but y has 299"),
        ((spread(X[:, 0]), y), "2-D"),
        ((spread(X)[:0], y[:0]), "0 sample"),
        ((spread(X), y, -weights), "sample_weight"),
        ((spread(X), y, 0 * weights), "weight is zero"),
        ((spread(X), X[:, 0]), "continuous"),
    ],
)
def test_bad_training_input_leaves_no_fit(name, arguments, message):
    _, model = pair(name)
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    with pytest.raises(NotFittedError):
        model.predict(Q)


@each_model
def test_bad_queries(name):
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcd")), npartitions=2)
    _, model = pair(name)
    with pytest.raises(ValueError, match="order"):
        model.fit(frame, y).predict(frame[list("dcba")])
    with pytest.raises(ValueError, match="3 features"):
        model.fit(X, y).predict(Q[:, :3])
    with pytest.raises(ValueError, match="infinity"):
        model.predict(Q + np.inf).compute()


@each_knn
def test_rows_on_workers_are_stored_through_the_local_class(name):
    _, model = pair(name)
    model = clone(pickle.loads(pickle.dumps(model))).fit(spread(X), y)
    with pytest.raises(TypeError, match="to_local"):
        pickle.dumps(model)
    assert_alike(model, pickle.loads(pickle.dumps(model.to_local())))


def test_running_tasks_share_the_threads():
    together = threading.Barrier(3, timeout=30)

    def count_threads():
        together.wait()
        threads = fp.get_num_threads()
        together.wait()
        return threads

    fp.set_num_threads(4)
    with dask.config.set(num_workers=3):
        assert fetch([task(count_threads)() for _ in range(3)]) == [2, 2, 2]
    assert fp.get_num_threads() == 4


@pytest.mark.parametrize("k", [1, 4, 40])
def test_ties_are_shared_across_shards(k):
    rows = np.round(X[:, :2])
    queries = np.r_[rows[:10], rows[:10] + 0.5, X[:5, :2]]
    local, model = pair("KNNClassifier", n_neighbors=k, weights="uniform")
    local.fit(rows, y, weights), model.fit(spread(rows), spread(y), spread(weights))
    assert_allclose(model.predict_proba(queries), local.predict_proba(queries))
    assert_array_equal(model.predict_list(queries, 3), local.predict_list(queries, 3))
    assert_allclose(model.explain(queries, 6).shares, local.explain(queries, 6).shares)
    assert_allclose(model.explain(queries).shares, local.explain(queries).shares)


@each_knn
@pytest.mark.parametrize("rows", [np.round(2 * X[:, :2]), X[np.arange(300) % 100]], ids=["natural", "copies"])
def test_a_stream_of_repeated_rows_is_tuned_as_on_one_machine(name, rows):
    labels = y[np.arange(300) % 100]
    model = getattr(fp.dask, name)().partial_fit(spread(rows[:1], (1,)), spread(labels[:1], (1,)))
    model.partial_fit(spread(rows[1:], (59, 140, 100)), spread(labels[1:], (59, 140, 100)))
    want = getattr(fp, name)().fit(rows, labels).tuning_curve_
    assert_allclose(model.tuning_curve_["average_nll"], want["average_nll"], rtol=1e-6)


@pytest.mark.parametrize("wanted", [1, 3, 6])
def test_a_setting_made_while_tasks_run_stays(wanted):
    together = threading.Barrier(3, timeout=30)
    lazy = [task(lambda: (together.wait(), together.wait()))() for _ in range(2)]
    fp.set_num_threads(4)
    with dask.config.set(num_workers=2):
        running = threading.Thread(target=fetch, args=[lazy])
        running.start()
        together.wait()
        before = fp.get_num_threads()
        fp.set_num_threads(wanted)
        together.wait()
        running.join()
    assert (before, fp.get_num_threads(), fetch([task(fp.get_num_threads)()])) == (4, wanted, [wanted])


def test_familiarity_is_one_machines_and_forgetting_is_refused():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    lazy = fp.dask.KNNClassifier(3, smoothing=0.1).fit(da.from_array(rows, (70, 3)), rows[:, 0] > 0)
    got = lazy.familiarity(da.from_array(rows + 0.3, (90, 3))).compute()
    np.testing.assert_allclose(got, lazy.to_local().familiarity(rows + 0.3))
    with pytest.raises(TypeError, match="to_local"):
        lazy.forget([0])
