"""On two worker processes, against one machine."""

import os
import pickle
import signal
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import wait
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastprob as fp
from fastprob._models.knn.records import Records
from fastprob.dask import _boosting_rounds, _rows

rng = np.random.default_rng(0)
# Whole numbers, so that many distances tie. The rows are sorted by label, so that chunks lack classes.
X, Q = rng.integers(-3, 4, (600, 3)).astype(float), rng.integers(-3, 4, (50, 3)).astype(float)
y = (X @ rng.standard_normal((3, 4)) + rng.gumbel(size=(600, 4))).argmax(axis=1)
X, y = X[y.argsort()], np.sort(y)
CHUNKS = (250, 0, 3, 147, 200)


def spread(values):
    return da.from_array(values, chunks=(CHUNKS, *values.shape[1:]))


def busiest_worker(client):
    return max(client.has_what().items(), key=lambda item: len(item[1]))[0]


def close_worker(client, address):
    """End one of the cluster's workers at once, with all that it holds. Its nanny starts another."""
    os.kill(client.run(os.getpid, workers=[address])[address], getattr(signal, "SIGKILL", signal.SIGTERM))


def test_the_same_neighbors_in_the_same_order(client):
    local, model = fp.KNNClassifier().fit(X, y), fp.dask.KNNClassifier().fit(spread(X), spread(y))
    assert (model.n_neighbors_, model.smoothing_) == (local.n_neighbors_, local.smoothing_)
    queries = da.from_array(Q, chunks=(30, 3))
    (distances, indices), probs, lists = da.compute(
        model.kneighbors(queries, 12), model.predict_proba(queries), model.predict_list(queries, 4)
    )
    assert_array_equal((distances, indices), local.kneighbors(Q, 12))
    assert_array_equal(probs, local.predict_proba(Q))
    assert_array_equal(lists, local.predict_list(Q, 4))


def test_the_same_soft_votes(client):
    local, model = fp.SoftKNNClassifier().fit(X, y), fp.dask.SoftKNNClassifier().fit(spread(X), spread(y))
    assert (model.bandwidth_, model.smoothing_) == (local.bandwidth_, local.smoothing_)
    assert_allclose(model.predict_log_proba(Q), local.predict_log_proba(Q), rtol=2e-9, atol=2e-9)


def test_the_same_optimum_from_a_frame(client):
    table = pd.DataFrame(X, columns=list("abc")).assign(label=np.array(list("wxyz"))[y])
    frame = dd.from_pandas(table, npartitions=3)
    frame, table = frame[frame.a > -3], table[table.a > -3]
    local = fp.LogisticRegression(0.01).fit(table[list("abc")], table.label)
    model = fp.dask.LogisticRegression(0.01).fit(frame[list("abc")], frame.label)
    assert_allclose(model.coef_, local.coef_, atol=1e-7)

    loss = fp.dask.average_nll(frame.label, model.predict_proba(frame[list("abc")]), classes=model.classes_)
    assert_allclose(loss, fp.metrics.average_nll(table.label, local.predict_distribution(table[list("abc")])))
    served = pickle.dumps(model.to_local())
    assert b"dask" not in served
    assert_array_equal(pickle.loads(served).predict(table[list("abc")]), local.predict(table[list("abc")]))


@pytest.mark.parametrize("n_chunks", [2, 4])
def test_rows_stay_where_they_are(client, n_chunks):
    def received(dask_worker):
        return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

    def indexes(dask_worker):
        return {key: id(value.index) for key, value in dask_worker.data.items() if isinstance(value, Records)}

    rows = da.random.default_rng(0).standard_normal((40_000, 16), chunks=(40_000 // n_chunks, 16))
    before = sum(client.run(received).values())
    fp.dask.LogisticRegression(0.01).fit(rows, rows[:, 0] > 0)
    model = fp.dask.KNNClassifier(3, smoothing=0.1).fit(rows, rows[:, 0] > 0)
    built = client.run(indexes)
    for _ in range(2):
        model.predict_list(da.ones((20, 16), chunks=10), 2).compute()
    assert sum(map(len, built.values())) == n_chunks
    assert client.run(indexes) == built
    assert sum(client.run(received).values()) - before < rows.nbytes / n_chunks / 2


def test_sparse_shards_can_be_copied_in_the_middle_of_tuning(client, monkeypatch):
    fetch = _rows.fetch_sum

    def fetch_and_copy_the_shards(values):
        result = fetch(values)
        client.replicate(client.futures_of(values))
        return result

    monkeypatch.setattr(_rows, "fetch_sum", fetch_and_copy_the_shards)
    model = fp.dask.LogisticRegression().fit(spread(X).map_blocks(sparse.csr_array), spread(y))
    want = fp.LogisticRegression(model.lam_).fit(X, y)
    assert_allclose(model.predict_proba(Q), want.predict_proba(Q), atol=0.01)


def test_a_worker_closed_during_a_fit(client, monkeypatch):
    fetch, rounds = _rows.fetch_sum, []

    def fetch_and_lose_a_worker(values):
        rounds.append(values)
        if len(rounds) == 6:
            close_worker(client, busiest_worker(client))
        return fetch(values)

    want = fp.dask.LogisticRegression(0.01).fit(spread(X), spread(y))
    monkeypatch.setattr(_rows, "fetch_sum", fetch_and_lose_a_worker)
    got = fp.dask.LogisticRegression(0.01).fit(spread(X), spread(y))
    assert len(rounds) > 6
    assert_array_equal(got.coef_, want.coef_)
    assert_allclose(got.coef_, fp.LogisticRegression(0.01).fit(X, y).coef_, atol=1e-7)


def test_boosting_outlives_a_worker_and_the_copying_of_shards(client, monkeypatch):
    finish, rounds = _boosting_rounds._finish, []

    def finish_after_a_mishap(trees, shards, states):
        rounds.append(trees)
        if len(rounds) == 3:
            close_worker(client, busiest_worker(client))
        finish(trees, shards, states)
        if len(rounds) == 1:
            client.replicate(client.futures_of([*shards, *states]))

    monkeypatch.setattr(_boosting_rounds, "_finish", finish_after_a_mishap)
    got = fp.dask.BoostedTreesClassifier(4, max_leaf_nodes=4).fit(spread(X), spread(y))
    want = fp.BoostedTreesClassifier(4, max_leaf_nodes=4).fit(X, y)
    assert len(rounds) == 4
    assert_array_equal(got.predict_proba(Q), want.predict_proba(Q))


def test_a_worker_closed_during_a_search(client, tmp_path):
    def late(block):
        """Hold back the queries' second half until the worker has gone."""
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return block

    model = fp.dask.KNNClassifier(9, smoothing=0.1).fit(spread(X), spread(y))
    queries = da.concatenate([da.from_array(Q[:25]), da.from_array(Q[25:]).map_blocks(late, meta=Q[:0])])
    indices = model.kneighbors(queries)[1].persist()
    close_worker(client, client.who_has(client.futures_of(model._records.shards[0])).popitem()[1][0])
    (tmp_path / "go").touch()
    wait(indices, timeout=60)
    assert_array_equal(indices, fp.KNNClassifier(9, smoothing=0.1).fit(X, y).kneighbors(Q)[1])
