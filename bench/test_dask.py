"""Two worker processes beside one process on the same cores, and the client's memory as the rows grow.

Each job takes around ten seconds on two cores. SCALE multiplies their rows.
"""

import os
import tracemalloc

import numpy as np
import pytest
from peers import libraries

import fastprob as fp

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

SCALE = float(os.environ.get("SCALE", 1))
N_WORKERS = 2


@pytest.fixture(scope="module")
def client():
    threads = max(fp.get_num_threads() // N_WORKERS, 1)
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with distributed.Client(n_workers=N_WORKERS, threads_per_worker=1, **options) as client:
        client.run(fp.set_num_threads, threads)
        client.run(lambda: fp.dask.__name__)  # Imports are not part of a job.
        yield client


def on_workers(n_rows, n_columns, n_classes, seed=0):
    """Return rows and labels that are made on the workers, and stay there."""
    rng = da.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns), chunks=(-(-n_rows // N_WORKERS), -1), dtype=np.float32)
    W = np.random.default_rng(1).standard_normal((n_columns, n_classes), np.float32) * 4 / n_columns**0.5

    def labels(rows):
        return (rows @ W + np.random.default_rng(2).gumbel(size=(len(rows), n_classes))).argmax(axis=1)

    X = X.persist()
    y = X.map_blocks(labels, drop_axis=1, dtype=np.int64).persist()
    distributed.wait([X, y])
    return X, y


# The model, its settings, the shape of the training set, and the number of queries.
JOBS = {
    "logistic": ("LogisticRegression", {"lam": 1e-4}, (800_000, 256, 150), 0),
    "knn": ("KNNClassifier", {"n_neighbors": 10, "smoothing": 0.01}, (400_000, 128, 10), 40_000),
    "soft-knn": ("SoftKNNClassifier", {"bandwidth": 4.0, "smoothing": 0.01}, (400_000, 128, 10), 15_000),
}


@pytest.mark.parametrize("job", JOBS)
@libraries("fastprob", "fastprob-dask")
def test_job(race, client, library, job):
    name, settings, (n_rows, *shape), n_queries = JOBS[job]
    X, y = on_workers(int(SCALE * n_rows), *shape)
    Q = on_workers(n_queries, *shape, seed=3)[0] if n_queries else None
    if library == "fastprob":
        X, y, Q = da.compute(X, y, Q)

    def call():
        model = getattr(fp if library == "fastprob" else fp.dask, name)(**settings).fit(X, y)
        return model.coef_ if Q is None else np.asarray(model.predict_proba(Q))

    assert np.isfinite(race(f"{job} on {X.shape}", call, rounds=1, rows=len(X))).all()


@pytest.mark.parametrize("name", ["LogisticRegression", "KNNClassifier", "SoftKNNClassifier"])
def test_client_memory_does_not_grow_with_the_rows(client, name, record_property):
    """With "auto" settings, from where the sample for tuning has reached its full size."""
    peaks = []
    for n_rows in 200_000, 2_000_000:
        X, y = on_workers(n_rows, 8, 5)
        Q, truth = on_workers(2000, 8, 5, seed=3)
        tracemalloc.start()
        model = getattr(fp.dask, name)().fit(X, y)
        fp.dask.average_nll(truth, model.predict_proba(Q), classes=model.classes_)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    record_property("peak_bytes", peaks)
    assert peaks[1] < 2 * peaks[0] + 4e6
