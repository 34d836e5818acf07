"""An index in service: filters, files, radii, inner products, narrow rows and single changes."""

from functools import partial

import numpy as np
import pytest
from peers import libraries
from real_data import load

import fastprob as fp

ROWS, K = 110_000, 10
SHAPE = f"sentences {ROWS}x384"


def rows_and_queries():
    return load("sentences").X, load("sentences").X_test[:1000]


def prepared(X, metric="euclidean"):
    index = fp.NeighborIndex(X, metric=metric)
    index.prepare()
    return index


def flat(X, metric="euclidean"):
    import faiss

    index = (faiss.IndexFlatL2 if metric == "euclidean" else faiss.IndexFlatIP)(X.shape[1])
    index.add(X)
    return index


def one_by_one(search, Q):
    return np.vstack([search(query[None], K)[1] for query in Q])


@pytest.mark.parametrize("every", [2, 20, 1000])
@libraries("fastprob", "faiss")
def test_filter(race, library, every):
    (X, Q), allowed = rows_and_queries(), np.arange(ROWS) % every == 0
    if library == "fastprob":
        search = partial(prepared(X).search, allowed=allowed)
    else:
        import faiss

        bits = np.packbits(allowed, bitorder="little")
        search = partial(flat(X).search, params=faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bits)))
    job = f"index filter: 1 row in {every} of {SHAPE}, 50 single queries"
    assert allowed[race(job, partial(one_by_one, search, Q[:50]), rounds=3, queries=50)].all()


@libraries("fastprob", "faiss")
def test_reopen(race, library, tmp_path):
    (X, Q), path = rows_and_queries(), str(tmp_path / "index")
    if library == "fastprob":
        prepared(X).save(path)
        reopen = partial(fp.NeighborIndex.load, path)
    else:
        import faiss

        faiss.write_index(flat(X), path)
        reopen = partial(faiss.read_index, path, faiss.IO_FLAG_MMAP_IFC)
    job = f"index reopen: {SHAPE}, then 5 single queries"
    assert race(job, lambda: one_by_one(reopen().search, Q[:5]), rounds=5).shape == (5, K)
    (tmp_path / "index").unlink()


@pytest.mark.parametrize(("data", "n_found"), [("letter", 3), ("letter", 200), ("shuttle", 20)])
@libraries("fastprob", "scipy", "sklearn")
def test_radius(race, library, data, n_found):
    X, Q = load(data).X, load(data).X_test[:4000]
    radius = float(np.median(fp.NeighborIndex(X).search(Q[:200], n_found)[0][:, -1]))

    def build_and_search():
        if library == "fastprob":
            return fp.NeighborIndex(X).radius_search(Q, radius)[2][1:]
        if library == "scipy":
            from scipy.spatial import KDTree

            return KDTree(X).query_ball_point(Q, radius, workers=-1)
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(radius=radius, n_jobs=-1).fit(X).radius_neighbors(Q)[1]

    job = f"index radius with build: {data} {len(X)}x{X.shape[1]}, {len(Q)} queries that find about {n_found}"
    assert len(race(job, build_and_search, rounds=3, queries=len(Q))) == len(Q)


@libraries("fastprob", "faiss")
def test_inner_products(race, library):
    X, Q = rows_and_queries()
    X = X * np.random.default_rng(0).lognormal(0, 0.2, (ROWS, 1)).astype(X.dtype)  # or it would be cosine
    build = partial(fp.NeighborIndex if library == "fastprob" else flat, X, metric="inner_product")
    job = f"inner product kNN with build: {SHAPE}, {len(Q)} queries, k={K}"
    assert race(job, lambda: build().search(Q, K)[1], rounds=3, queries=len(Q)).shape == (len(Q), K)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@libraries("fastprob")
def test_narrow_rows(race, library, dtype):
    X, Q = rows_and_queries()
    scale = 127 / np.abs(X).max()
    search = prepared((X * scale).astype(dtype)).search
    race(f"kNN on {dtype} rows: {SHAPE}", partial(search, Q * scale, K), rounds=3, queries=len(Q))


@pytest.mark.parametrize("n", [4000, 40_000])
@libraries("fastprob")
def test_adding_one_row_at_a_time(race, library, n):
    """The rate should not fall as n grows."""
    X = rows_and_queries()[0][:n]

    def grow():
        index = fp.NeighborIndex(X[:0])
        for row in X:
            index.add(row[None])

    race(f"index add: {n} single rows of {X.shape[1]}", grow, rounds=1, rows=n)
