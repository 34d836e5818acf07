"""Narrow rows are held as they are, and give the results of their float copy."""

import pickle
import tracemalloc

import numpy as np
import pytest
from neighbor_cases import assert_same, hostile, plain_scan, plans_for
from numpy.testing import assert_allclose

import fastprob as fp
from fastprob._index import METRICS, planner, segments_of
from fastprob._index.row_types import ROW_TYPES, widened
from fastprob._index.structs import INDEX_METRICS

NARROW = ["float16", "bfloat16", "int8", "uint8"]


def narrowed(X, name):
    if name == "bfloat16":
        return (X.astype("f4").view("u4") >> 16).astype("u2").view(ROW_TYPES[name])
    return (X * 30).astype("i8").astype(name) if "int" in name else X.astype(name)


@pytest.mark.parametrize("metric", INDEX_METRICS)
@pytest.mark.parametrize("name", NARROW)
def test_every_strategy_reads_them(tier, name, metric):
    for kind, d, query_type in ("sparse", 5, "f4"), ("low rank", 141, "f4"), ("gaussian", 128, "f8"):
        X, Q = hostile(kind, 0, 300, 35, d, query_type)
        X = narrowed(X, name)
        wanted = plain_scan(widened(X), Q, 4, metric)
        for plan in *plans_for(d), {"group_repeats": True}:
            with planner.force(**plan):
                assert_same(fp.NeighborIndex(X, metric=metric).search(Q, 4), wanted)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["low rank", "duplicates"])
@pytest.mark.parametrize("name", NARROW)
def test_soft_weights_among_them(name, kind, metric):
    X = narrowed(hostile(kind, 0, 300, 1, 33, "f8")[0], name)
    found, wanted = (
        fp.NeighborIndex(rows, metric=metric).soft_search(None, 3, bandwidth=40)
        for rows in (X, widened(X).astype(float))
    )
    assert_allclose(found, wanted, rtol=1e-8 if "int" in name else 2e-4)


@pytest.mark.parametrize("name", NARROW)
def test_they_keep_their_type_until_another_joins_them(name):
    X, Q = hostile("gaussian", 0, 60, 5, 7, "f8")
    X = narrowed(X, name)
    index = fp.NeighborIndex(X[:30])
    index.add(X[30:][::-1])
    index = pickle.loads(pickle.dumps(index))
    assert [part.values.dtype for part in segments_of(index).parts] == [X.dtype]
    index.add(Q)
    assert_same(
        index.search(None, 3), plain_scan(np.vstack([widened(X[:30]), widened(X[:29:-1]), Q]), None, 3)
    )


@pytest.mark.parametrize("name", NARROW)
def test_tensors_and_tables_keep_their_type(name):
    torch, pd = pytest.importorskip("torch"), pytest.importorskip("pandas")
    tables = [] if name == "bfloat16" else [pd.DataFrame(np.eye(3, dtype=name))]
    for X in torch.eye(3).to(getattr(torch, name)), *tables:
        index = fp.NeighborIndex(X)
        assert segments_of(index).parts[0].values.dtype == ROW_TYPES[name]
        assert index.search(X, 1)[1].ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_infinity_is_refused(name):
    with pytest.raises(ValueError, match="infinity in row 1, column 0"):
        fp.NeighborIndex(narrowed(np.array([[1.0], [-np.inf]]), name))


@pytest.mark.parametrize(("name", "d"), [("int8", 48), ("uint8", 160), ("float16", 96)])
def test_an_index_holds_at_most_two_and_a_half_times_their_bytes(name, d):
    X = narrowed(hostile("low rank", 0, 20_000, 1, d, "f4")[0], name)
    tracemalloc.start()
    try:
        index = fp.NeighborIndex(X, metric="cosine")
        index.search(X[:400], 3)
        index.soft_search(X[:256], 3, bandwidth=0.01)
        assert tracemalloc.get_traced_memory()[0] <= 2.5 * X.nbytes
    finally:
        tracemalloc.stop()
