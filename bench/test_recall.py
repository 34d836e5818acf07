"""Single exact queries, and approximate search. A peer gets the fewest probes that reach the recall."""

import math
from bisect import bisect_left
from functools import cache, partial

import numpy as np
import pytest
from peers import libraries
from real_data import load

import fastprob as fp

K, QUERIES, SAMPLE = 10, 1000, 300


def queries(data):
    return load(data).X_test[:QUERIES]


def shape(data):
    return "{} {}x{}".format(data, *load(data).X.shape)


def count_lists(data):
    return math.isqrt(len(load(data).X))


@cache
def kth_distances(data):
    return fp.NeighborIndex(load(data).X).search(queries(data), K)[0][:, -1:]


def recall_of(data, found):
    """A row that ties with the k-th nearest is as good."""
    gaps = load(data).X[found].astype(float) - queries(data)[: len(found), None]
    return np.mean(np.linalg.norm(gaps, axis=2) <= kth_distances(data)[: len(found)] * (1 + 1e-9))


def build(library, data, recall):
    """Return search(Q, knob), whose knob is fastprob's recall or a peer's number of probes."""
    X, d, lists = load(data).X, load(data).X.shape[1], count_lists(data)
    if library == "fastprob":
        index = fp.NeighborIndex(X)
        index.prepare(recall=recall, queries=load(data).X_test[-SAMPLE:])
        return lambda Q, knob: index.search(Q, K, recall=knob)[1]
    training = np.ascontiguousarray(X[:: len(X) // (40 * lists)])
    if library == "rabitqlib":
        import rabitqlib

        threads, index = fp.get_num_threads(), rabitqlib.IvfIndex(d, lists, nbits=32, seed=0)
        index.train(training, num_threads=threads)
        index.add(X, num_threads=threads)
        return lambda Q, knob: index.search(Q, K, knob, num_threads=min(threads, len(Q)))[0]
    import faiss

    exact, approximate = f"PCA{d},FlatL2Panorama8_512", f"IVF{lists},PQ{d // 2}x4fs,RFlat"
    index = faiss.index_factory(d, exact if recall == 1 else approximate)
    index.train(training)
    index.add(X)

    def search(Q, knob):
        if recall < 1:
            index.k_factor, faiss.extract_index_ivf(index).nprobe = 4, knob
        return index.search(Q, K)[1]

    return search


@cache
def approximate_search(library, data):
    return build(library, data, 0.99)


@cache
def tuned(library, data, recall):
    search, probes = approximate_search(library, data), range(1, count_lists(data))
    if library == "fastprob":
        return partial(search, knob=recall)
    too_few = bisect_left(probes, recall, key=lambda knob: recall_of(data, search(queries(data), knob)))
    return partial(search, knob=too_few + 1)


def one_by_one(search, Q):
    return np.vstack([search(query[None]) for query in Q])


def assert_reaches(recall, data, found):
    """Allow for the sampling error of these queries."""
    assert recall_of(data, found) >= recall - (1 - recall) / 4


@pytest.mark.parametrize("data", ["sentences", "fashion"])
@libraries("fastprob", "faiss")
def test_one_exact_query(race, library, data):
    call = partial(one_by_one, partial(build(library, data, 1), knob=1), queries(data)[:100])
    found = race(f"index exact: {shape(data)}, 100 single queries", call, rounds=3, queries=100)
    assert_reaches(0.99, data, found)


@pytest.mark.parametrize("data", ["sentences", "fashion"])
@libraries("fastprob", "rabitqlib")
def test_one_approximate_query(race, library, data):
    call = partial(one_by_one, tuned(library, data, 0.99), queries(data))
    job = f"index recall 0.99: {shape(data)}, {QUERIES} single queries"
    assert_reaches(0.99, data, race(job, call, rounds=3, queries=QUERIES))


@pytest.mark.parametrize("recall", [0.95, 0.99])
@pytest.mark.parametrize("data", ["sentences"])
@libraries("fastprob", "rabitqlib", "faiss")
def test_a_batch(race, library, recall, data):
    call = partial(tuned(library, data, recall), queries(data))
    job = f"index recall {recall}: {shape(data)}, one call of {QUERIES} queries"
    assert_reaches(recall, data, race(job, call, rounds=5, queries=QUERIES))


@pytest.mark.parametrize("data", ["sentences"])
@libraries("fastprob", "rabitqlib")
def test_a_batch_with_the_build(race, library, data):
    knob = tuned(library, data, 0.99).keywords["knob"]
    job = f"index recall 0.99 with build: {shape(data)}, {QUERIES} queries"
    found = race(job, lambda: build(library, data, 0.99)(queries(data), knob), rounds=2, queries=QUERIES)
    assert_reaches(0.99, data, found)
