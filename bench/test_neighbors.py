"""NeighborIndex beside exact peers, and its memory."""

import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest
from data import clustered, gaussian
from peers import libraries, one_at_a_time
from real_data import load

import fastprob as fp

# Data, rows, columns, queries, k, metric.
SEARCHES = [
    ("shuttle", 43_500, 9, 14_500, 8, "euclidean"),
    ("letter", 16_000, 16, 4000, 8, "euclidean"),
    ("satellite", 4435, 36, 2000, 8, "manhattan"),
    ("spam", 3000, 57, 1601, 8, "euclidean"),
    ("fashion", 60_000, 784, 2000, 8, "euclidean"),
    ("fashion", 60_000, 784, 100, 8, "euclidean"),
    ("sentences", 110_000, 384, 2000, 8, "cosine"),
    ("sentences", 110_000, 384, 1, 8, "euclidean"),
    ("sentences", 30_000, 384, 1000, 1000, "euclidean"),
    ("gaussian", 1_000_000, 3, 100_000, 8, "euclidean"),
    ("gaussian", 100_000, 8, 10_000, 8, "euclidean"),
    ("gaussian", 100_000, 128, 2000, 8, "euclidean"),
    ("gaussian", 100_000, 128, 1, 8, "euclidean"),
    ("gaussian", 10_000, 2000, 500, 8, "euclidean"),
    ("gaussian", 1000, 8, 300_000, 5, "euclidean"),
    ("gaussian", 100, 64, 300_000, 1, "euclidean"),
]


def build_with(library, X, k, metric):
    """Build the library's index, and return its search. Each library borrows X."""
    if library == "fastprob":
        return partial(fp.NeighborIndex(X, metric=metric, copy=False).search, k=k)
    if library == "pykdtree":
        from pykdtree.kdtree import KDTree

        return partial(KDTree(X).query, k=k)
    if library == "faiss":
        import faiss

        kind = {
            "euclidean": faiss.METRIC_L2,
            "cosine": faiss.METRIC_INNER_PRODUCT,
            "manhattan": faiss.METRIC_L1,
        }
        rows = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
        return partial(faiss.knn, xb=rows, k=k, metric=kind[metric])
    search = __import__(f"{library}.neighbors").neighbors.NearestNeighbors
    return search(n_neighbors=k, metric=metric, n_jobs=-1).fit(X).kneighbors


def rows_and_queries(data, n, d, m):
    return gaussian(n, d, m) if data == "gaussian" else (load(data).X[:n], load(data).X_test[:m])


@pytest.mark.parametrize("case", SEARCHES, ids=lambda case: "-".join(map(str, case)))
@libraries("fastprob", "faiss", "sklearnex", "pykdtree")
def test_build_and_search(race, library, case):
    data, n, d, m, k, metric = case
    if (library == "pykdtree" and d > 16) or (library == "faiss" and d <= 16 and n > 20_000):
        pytest.skip("not a job that this library is meant for")
    X, Q = rows_and_queries(data, n, d, m)
    job = f"{metric} kNN with build: {data} {n}x{d}, {m} queries, k={k}"
    _, ids = race(job, lambda: build_with(library, X, k, metric)(Q), rounds=3, queries=m)
    assert ids.shape == (m, k)


@pytest.mark.parametrize(("data", "n"), [("letter", 1000), ("shuttle", 43_500), ("fashion", 60_000)])
@libraries("fastprob", "faiss", "pykdtree")
def test_one_query_at_a_time(race, library, data, n):
    X, Q = load(data).X[:n], load(data).X_test
    if library == "pykdtree" and X.shape[1] > 16:
        pytest.skip("not a job that this library is meant for")
    if library == "fastprob":
        index = fp.NeighborIndex(X)
        index.prepare()
        search = partial(index.search, k=8)
    else:
        search = build_with(library, X, 8, "euclidean")
    race(f"kNN, one query on a built index: {data} {n}x{X.shape[1]}", one_at_a_time(search, Q), queries=1)


@pytest.mark.parametrize("n", [50_000, 500_000])
@pytest.mark.parametrize("values", ["continuous", "binary"])
@libraries("fastprob")
def test_search_among_equal_rows(race, library, n, values):
    X = gaussian(n, 3, 1)[0]
    X = (X > 0).astype(X.dtype) if values == "binary" else X
    race(
        f"kNN of every row with build: {values} {n}x3", lambda: fp.NeighborIndex(X).search(None, 8), queries=n
    )


@pytest.mark.parametrize("n", [10_000, 100_000])
@pytest.mark.parametrize("d", [32, 384])
def test_bytes_held_by_the_index(n, d, record_property):
    X, _, Q = clustered(n, d)
    tracemalloc.start()
    index = fp.NeighborIndex(X)
    index.search(Q, 8)
    for m in 1, 300, 3000:  # Calls of different sizes must not each keep a layout.
        index.soft_search(X[:m], 8, bandwidth=0.2)
    held = tracemalloc.get_traced_memory()[0] / X.nbytes
    tracemalloc.stop()
    record_property("bytes_per_byte_of_X", held)
    assert held <= 2.5


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("dtype", "d"), [("float32", 32), ("float16", 32), ("float16", 64), ("int8", 176), ("int8", 384)]
)
def test_bytes_held_with_an_inverted_file(dtype, d, metric, record_property):
    X = load("sentences").X[:, :d]
    X = (X * (127 / np.abs(X).max())).astype(dtype)
    tracemalloc.start()
    index = fp.NeighborIndex(X, metric=metric)
    index.prepare(recall=0.95)
    held = tracemalloc.get_traced_memory()[0] / X.nbytes
    tracemalloc.stop()
    record_property("bytes_per_byte_of_X", held)
    assert held <= 2.5


def peak_beyond_the_output(n, m, soft):
    """From the process's peak, which sees C's allocations too."""
    import resource

    X, Q = gaussian(n, 32, m)
    X[:, 4:] *= 0.01
    Q[:, 4:] *= 0.01
    index = fp.NeighborIndex(X)
    search = partial(index.soft_search, bandwidth=0.05) if soft else index.search
    search(Q[:5000], 8)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    output = search(Q, 8)
    return 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) - 2 * output[0].nbytes


@pytest.mark.skipif("sys.platform != 'linux'")
@pytest.mark.parametrize(
    ("n", "m", "soft"),
    [
        (20_000, 100_000, False),
        (20_000, 1_000_000, False),
        (200_000, 1_000_000, False),
        (1000, 1_000_000, True),
    ],
)
def test_memory_of_a_search(n, m, soft, record_property, monkeypatch, pytestconfig):
    # A plain fork is unsafe once JAX has run, and a spawned process would inherit this one's peak.
    monkeypatch.syspath_prepend(pytestconfig.rootpath)
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
        extra = fresh.submit(peak_beyond_the_output, n, m, soft).result()
    record_property("extra_bytes", extra)
    assert extra <= 64e6
