"""Single exact queries, and approximate search. A peer gets the fewest probes that reach the recall."""

from functools import cache, partial

import numpy as np
import pytest
from data import mixtures
from peers import libraries

import fastprob as fp

ROWS, COLUMNS, K, LISTS = 300_000, 384, 10, 547
SHAPE = f"{ROWS}x{COLUMNS}"


def rows_queries_and_sample():
    X, Q = mixtures(ROWS, COLUMNS)
    return X, Q[:1000], Q[1000:]


@cache
def true_neighbors():
    X, Q, _ = rows_queries_and_sample()
    return fp.NeighborIndex(X).search(Q, K)[1]


def recall_of(found):
    return (found[:, :, None] == true_neighbors()[: len(found), None]).any(axis=2).mean()


def build(library, recall):
    """Return search(Q, knob), whose knob is fastprob's recall or a peer's number of probes."""
    X, _, sample = rows_queries_and_sample()
    if library == "fastprob":
        index = fp.NeighborIndex(X)
        index.prepare(recall=recall, queries=sample)
        return lambda Q, knob: index.search(Q, K, recall=knob)[1]
    if library == "rabitqlib":
        import rabitqlib

        threads, index = fp.get_num_threads(), rabitqlib.IvfIndex(COLUMNS, LISTS, nbits=32, seed=0)
        index.train(X[::11], num_threads=threads)
        index.add(X, num_threads=threads)
        return lambda Q, knob: index.search(Q, K, knob, num_threads=min(threads, len(Q)))[0]
    import faiss

    exact, approximate = f"PCA{COLUMNS},FlatL2Panorama8_512", f"IVF{LISTS},PQ{COLUMNS // 2}x4fs,RFlat"
    index = faiss.index_factory(COLUMNS, exact if recall == 1 else approximate)
    index.train(np.ascontiguousarray(X[::10]))
    index.add(X)

    def search(Q, knob):
        if recall < 1:
            index.k_factor, faiss.extract_index_ivf(index).nprobe = 8 if recall > 0.98 else 4, knob
        return index.search(Q, K)[1]

    return search


def knob_for(library, search, recall):
    if library == "fastprob" or recall == 1:
        return recall
    Q, probes = (
        rows_queries_and_sample()[1],
        np.unique(np.geomspace(1, LISTS, 36).round().astype(int)).tolist(),
    )
    return next((count for count in probes if recall_of(search(Q, count)) >= recall), LISTS)


def tuned(library, recall):
    search = build(library, recall)
    return partial(search, knob=knob_for(library, search, recall))


def one_by_one(search, Q):
    return np.vstack([search(query[None]) for query in Q])


@libraries("fastprob", "faiss")
def test_one_exact_query(race, library):
    call = partial(one_by_one, tuned(library, 1), rows_queries_and_sample()[1][:200])
    assert recall_of(race(f"index exact: {SHAPE}, 200 single queries", call, rounds=3, queries=200)) > 0.999


@libraries("fastprob", "rabitqlib", "faiss")
def test_one_approximate_query(race, library):
    call = partial(one_by_one, tuned(library, 0.99), rows_queries_and_sample()[1])
    found = race(f"index recall 0.99: {SHAPE}, 1000 single queries", call, rounds=3, queries=1000)
    assert recall_of(found) >= 0.9875


@pytest.mark.parametrize("recall", [0.95, 0.99])
@libraries("fastprob", "rabitqlib", "faiss")
def test_a_batch(race, library, recall):
    call = partial(tuned(library, recall), rows_queries_and_sample()[1])
    found = race(f"index recall {recall}: {SHAPE}, one call of 1000 queries", call, rounds=5, queries=1000)
    assert recall_of(found) >= recall - (1 - recall) / 4


@libraries("fastprob", "rabitqlib", "faiss")
def test_a_batch_with_the_build(race, library):
    Q, knob = rows_queries_and_sample()[1], tuned(library, 0.99).keywords["knob"]
    job = f"index recall 0.99 with build: {SHAPE}, 1000 queries"
    assert recall_of(race(job, lambda: build(library, 0.99)(Q, knob), rounds=1, queries=1000)) >= 0.9875
