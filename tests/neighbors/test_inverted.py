"""The inverted file's exact search, and its stored form."""

import numpy as np
import pytest
from neighbor_cases import KINDS, assert_same, hostile, plain_scan, scan_among

import fastprob as fp
from fastprob._index import planner, segments_of, steps
from fastprob._index.inverted import Effort
from fastprob._index.probing import Prober
from fastprob._native import neighbors as native

METRICS = ["euclidean", "cosine", "inner_product"]
NO_LONGEST_ROW = ("outliers", "inner_product"), ("constant", "inner_product")  # To scale queries to.


@pytest.fixture(autouse=True)
def inverted():
    with planner.force(strategy="inverted file", group_repeats=False):
        yield


def cache_of(index):
    return segments_of(index).parts[0].cache


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(27, "f8"), (100, "f4")])
def test_hostile_rows_are_searched_exactly(kind, metric, d, dtype):
    X, Q = hostile(kind, 3, 500, 15, d, dtype)
    index = fp.NeighborIndex(X, metric=metric)
    assert_same(index.search(Q, 5), plain_scan(X, Q, 5, metric))
    assert cache_of(index).prober is not None or (kind, metric) in NO_LONGEST_ROW


@pytest.mark.parametrize(("kind", "d"), [("low rank", 70), ("gaussian", 530)])
def test_every_tier_and_k_with_a_mask(kind, d, tier, threads):
    X, Q = hostile(kind, 4, 700, 11, d, "f4")
    index, allowed = fp.NeighborIndex(X), np.arange(700) % 3 > 0
    for k in 1, 40, 466:
        assert_same(index.search(Q, k, allowed=allowed), scan_among(X, np.flatnonzero(allowed), Q, k))


@pytest.mark.parametrize("dtype", ["f2", "i1", "u1"])
def test_narrow_rows(dtype):
    X, Q = (np.abs(10 * part).clip(0, 127) for part in hostile("low rank", 9, 400, 9, 200, "f4"))
    index = fp.NeighborIndex(X := X.astype(dtype))
    assert_same(index.search(Q, 5), plain_scan(X, Q, 5))
    assert index.prepare(recall=0.9).n_queries


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_rows_at_an_extreme_scale_take_another_strategy(scale):
    X, Q = (part * scale for part in hostile("gaussian", 5, 300, 4, 30, "f8"))
    with np.errstate(all="ignore"), pytest.warns() if scale > 1 else np.errstate():
        assert_same(fp.NeighborIndex(X).search(Q, 3, recall=0.9), plain_scan(X, Q, 3))


def test_a_query_too_far_out_to_sketch():
    X, Q = hostile("low rank", 6, 400, 3, 40, "f8")
    for recall in 1, 0.9:
        assert_same(fp.NeighborIndex(X).search(Q * 1e14, 3, recall=recall), plain_scan(X, Q * 1e14, 3))


def test_the_planner_builds_one_once_single_queries_have_repaid_it():
    X, Q = hostile("gaussian", 7, 30_000, 1, 128, "f4")
    index, wanted = fp.NeighborIndex(X), plain_scan(X, Q, 3)
    with planner.force(strategy=None):
        index.search(Q[:1], 3)
        assert cache_of(index).prober is None
        for _ in range(500):
            index.search(Q[:1], 3)
        assert cache_of(index).prober is not None
        assert_same(index.search(Q[:1], 3), wanted)


@pytest.mark.parametrize("recall", [1, 0.9])
def test_single_queries_share_a_build_in_steps(recall, monkeypatch):
    X, Q = hostile("low rank", 7, 40_000, 1, 128, "f4")
    index, wanted, counts = fp.NeighborIndex(X), plain_scan(X, Q, 3), []
    sketch_rows = native.sketch_rows

    def counted(rows, *arguments):
        counts[-1] += len(rows.values)
        sketch_rows(rows, *arguments)

    monkeypatch.setattr(native, "sketch_rows", counted)
    monkeypatch.setattr(steps, "_CHUNK_BYTES", 2 << 20)
    with planner.force(strategy=None):
        for _ in range(900):
            counts.append(0)
            found, prober = index.search(Q, 3, recall=recall), cache_of(index).prober
            if prober and (recall == 1 or prober.sample):
                break
            assert_same(found, wanted)
        else:
            pytest.fail("no inverted file was built")
    assert sum(counts) > 3 * len(X) > 9 * max(counts)


def test_a_failed_step_ends_its_build_and_the_next_call_begins_another():
    def building(result):
        yield
        return 1 / result

    build, kept = steps.GradualBuild(), []
    build.advance(building(0), 1, kept.append)
    with pytest.raises(ZeroDivisionError):
        build.advance(building(1), 1, kept.append)
    for result in 2, 4:
        build.advance(building(result), 1, kept.append)
    assert kept == [0.5]


def test_a_query_whose_lists_hold_too_few_rows_scans_the_others():
    X, Q = hostile("gaussian", 7, 600, 9, 40, "f4")
    index = fp.NeighborIndex(X)
    index.prepare()
    file, found = cache_of(index).prober.file, (np.empty((9, 128)), np.empty((9, 128), np.int64))
    file.fill(file.rows.as_queries(Q), found, Effort(np.zeros(128, "f4"), np.ones(128, "f4"), np.inf))
    assert found[1].max() < len(X)


class TestStored:
    @pytest.fixture
    def prepared(self):
        X, Q = hostile("low rank", 8, 600, 20, 64, "f4")
        index = fp.NeighborIndex(X)
        index.prepare(recall=0.9)
        return index, Q

    def test_it_finds_the_same_rows(self, prepared):
        index, Q = prepared
        cache, before = cache_of(index), [index.search(Q, 4, recall=recall) for recall in (0.9, 0.7)]
        cache.prober.settings.pop(0.7)
        cache.prober = Prober.from_fields(cache.prober.fields(), cache.rows)
        for recall, wanted in zip((0.9, 0.7), before, strict=True):
            assert_same(index.search(Q, 4, recall=recall), wanted)

    @pytest.mark.parametrize(
        ("name", "damage"),
        [
            ("order", lambda order: order + 1),
            ("order", lambda order: np.minimum(order, 598)),
            ("starts", lambda starts: starts[::-1]),
            ("blocks", lambda blocks: blocks[:-1]),
            ("axes", lambda axes: axes[:, :-1]),
            ("radii", lambda radii: radii[1:]),
        ],
    )
    def test_damage_is_refused(self, prepared, name, damage):
        cache = cache_of(prepared[0])
        stored = cache.prober.fields()
        stored["file"][name] = damage(stored["file"][name])
        with pytest.raises(ValueError, match=r"order|starts|axes|radii"):
            Prober.from_fields(stored, cache.rows)
