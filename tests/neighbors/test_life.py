"""An index through many changes: against a plain scan, beside readers, and when a change fails."""

import copy
import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from neighbor_cases import assert_same, hostile, scan_among, scan_within

import fastprob as fp
from fastprob._index import planner, segments, segments_of
from fastprob._index.structs import INDEX_METRICS


@pytest.mark.parametrize("metric", INDEX_METRICS)
@pytest.mark.parametrize(
    ("kind", "d", "dtype"), [("low rank", 150, "f4"), ("ties", 20, "f2"), ("duplicates", 60, "f8")]
)
def test_a_long_random_life(tmp_path, monkeypatch, metric, kind, d, dtype):
    # Cheap structures and small blocks, so that few rows meet every strategy and many merges.
    monkeypatch.setattr(segments, "SMALL_SIZE", 4 * d)
    monkeypatch.setattr(planner.choose_strategy, "__defaults__", (planner.COSTS._replace(call_set_up=0),))
    monkeypatch.setattr(planner, "is_worth_preparing", lambda n, _: n > 100)
    rng, (X, Q) = np.random.default_rng(d), hostile(kind, 0, 12_000, 30, d, dtype)
    index, live, end = fp.NeighborIndex(X[:800], metric=metric), np.arange(800), 800
    for step in range(120):
        action = rng.choice(["add", "remove", "file", "pickle", "prepare"], p=[0.45, 0.4, 0.05, 0.05, 0.05])
        if action == "add":
            numbers = index.add(X[end : end + rng.choice([1, 1, 7, 60, 300])])
            assert numbers[0] == end
            live, end = np.append(live, numbers), numbers[-1] + 1
        elif action == "remove":
            count = min(rng.choice([1, 5, 300]), len(live) - 1)
            gone = rng.choice(live, count, replace=False) if step % 3 else live[len(live) - count :]
            index.remove(gone)
            live = np.setdiff1d(live, gone)
        elif action == "file":
            index.save(tmp_path / "index")
            index = fp.NeighborIndex.load(tmp_path / "index")
        elif action == "pickle":
            index = pickle.loads(pickle.dumps(index))
        else:
            index.prepare()
        assert (index.numbers.tolist(), len(index), index.next_number) == (live.tolist(), len(live), end)
        allowed = rng.random(end) < rng.choice([0.05, 0.6, 1])
        allowed[live[0]] = True
        among, queries = live[allowed[live]], Q[: rng.choice([1, 3, 30], p=[0.5, 0.4, 0.1])]
        k = min(rng.choice([1, 5, 40]), len(among))
        wanted = scan_among(X, among, queries, k, metric)
        assert_same(index.search(queries, k, allowed=None if allowed.all() else allowed), wanted)
        if step % 5 == 0:
            radius = wanted[0][0, -1]
            assert_same(
                index.radius_search(queries, radius, allowed=allowed),
                scan_within(X, among, queries, radius, metric),
            )


def test_readers_see_each_change_whole():
    """Rows come and go in groups of ten, which lie in several blocks once some are removed."""
    index, is_over = fp.NeighborIndex(np.zeros((10, 600))), threading.Event()

    def read():
        for count in itertools.count(1):
            numbers = index.radius_search(np.zeros((1, 600)), np.inf)[1]
            assert set(np.bincount(numbers // 10)) <= {0, 10}
            if is_over.is_set():
                return count
        return 0

    with ThreadPoolExecutor(2) as pool:
        readers, groups = [pool.submit(read) for _ in range(2)], []
        try:
            for step in range(150):
                groups.append(index.add(np.full((10, 600), step)))
                if step % 4 == 3:
                    index.remove(np.concatenate([groups.pop(0), groups.pop(), groups.pop(len(groups) // 2)]))
        finally:
            is_over.set()
        assert all(reader.result() for reader in readers)


def test_a_copy_is_a_snapshot():
    index = fp.NeighborIndex(np.eye(8))
    snapshot = copy.copy(index)
    index.remove(3)
    assert snapshot.search(np.eye(8)[3:4], 1)[1].item() == 3


def test_rows_added_one_at_a_time_are_seldom_copied(monkeypatch):
    d, n, copied, concatenated = 256, 4000, [], segments.concatenated
    monkeypatch.setattr(
        segments, "concatenated", lambda blocks: copied.append(sum(map(len, blocks))) or concatenated(blocks)
    )
    index = fp.NeighborIndex(np.zeros((1, d), "f4"))
    for number in range(n):
        index.add(np.full((1, d), number, "f4"))
        if number % 5 == 0:
            index.remove(number // 2)
    assert sum(copied) / n < planner.SMALL_SIZE / d  # The last, small block takes nearly all of it.
    assert len(segments_of(index).parts) <= 6
