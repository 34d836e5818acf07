"""The k nearest among one block of rows: which strategy, and when to build what it needs."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fastprob._index.frame import FEW_DIMENSIONS, plain_frame, with_codes, with_guides
from fastprob._index.layout import NO_LAYOUT, NO_SKETCH, Layout, build_sweep, build_tree
from fastprob._index.structs import Frame, KdTree, Rows, Search
from fastprob._native import neighbors as native
from fastprob._native import runtime
from fastprob._utils.lazy import lazy

Nearest = tuple[np.ndarray, np.ndarray]

# What a call costs beyond its queries, in queries: a pass over the rows serves a few as quickly as one.
_QUERIES_PER_CALL = 8
_QUERIES_FOR_GUIDES = 384
# Below this many rows, sketching a query costs more than it saves.
_ROWS_FOR_CODES = 768
_WORK_FOR_A_THREAD = 1 << 18  # Values times queries.
_NEVER = 1 << 62
# From this k on, one row in _SAMPLE_STEP is searched first, for a guess at each query's k-th key.
_NEIGHBORS_FOR_A_GUESS, _SAMPLE_STEP = 20, 32
NO_ROW = np.iinfo(np.int64).max  # With a key of infinity, it ends a list that has too few rows.


def merge_nearest(parts: Sequence[Nearest], k: int) -> Nearest:
    """Return the first k by (key, id) of several (keys, ids) for the same queries."""
    part_keys, part_ids = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    shape = len(part_keys), min(k, part_keys.shape[1])
    keys, ids = np.empty(shape), np.empty(shape, np.int64)
    if keys.size:
        native.merge_nearest(
            np.ascontiguousarray(part_keys, float), np.ascontiguousarray(part_ids, np.int64), keys, ids
        )
    return keys, ids


class NearestSearcher:
    """Searches fixed rows. Threads may share one: at worst, two of them build the same thing.

    Each structure is built once the queries so far would have repaid it, so the total cost stays within a
    small factor of the best choice in hindsight. A structure is immutable, and is stored by one assignment
    once it is whole. The count of queries only steers that choice, so an update lost in a race is harmless.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        n, d = rows.values.shape
        self._queries_for_codes = 40 + 800 // d if n >= _ROWS_FOR_CODES else _NEVER
        self._queries_for_tree = max(128, 2 * d * d) if d <= FEW_DIMENSIONS else _NEVER
        self._n_queries = 0
        # A layout, and the number of queries at which a better one may repay its build.
        self._sweep: tuple[Layout, int] = NO_LAYOUT, 0
        self._tree_wins: dict[int, bool] = {}  # By the bit length of k.

    def expect(self, n_queries: int) -> None:
        """Announce queries that will come in several calls to `search`."""
        self._n_queries += n_queries + _QUERIES_PER_CALL

    @property
    def repays_set_up(self) -> bool:
        """Whether the queries so far, if scanned, would have cost as much as the lightest set-up."""
        n, d = self.rows.values.shape
        return self._n_queries * n * (d + 24) >= 1 << 22 and self._n_queries > 2 * _QUERIES_PER_CALL

    def find(self, values: np.ndarray, k: int) -> Nearest:
        """Announce and search some queries."""
        keys, ids = np.empty((len(values), k)), np.empty((len(values), k), np.int64)
        self.expect(len(values))
        self.search(values, keys, ids)
        return keys, ids

    def search(self, values: np.ndarray, keys: np.ndarray, ids: np.ndarray) -> None:
        """Fill (queries, k) keys and ids."""
        queries, k = self.rows.as_queries(values), keys.shape[1]
        strategy = self._choose_strategy(queries, k)
        if strategy == "tree":
            self._search_tree(queries, keys, ids)
        elif strategy == "sweep":
            self._search_sweep(queries, keys, ids)
        elif (self.rows.values.size + 64 * k) * len(keys) >= _WORK_FOR_A_THREAD:
            self._run(native.scan_nearest, NO_LAYOUT, queries, keys, ids)
        else:
            search = Search(self.rows, queries, *NO_LAYOUT, NO_SKETCH, None, len(keys), 1)
            native.scan_nearest(search, keys, ids)

    def _search_sweep(self, queries: Rows, keys: np.ndarray, ids: np.ndarray) -> None:
        k = keys.shape[1]
        layout, limits = self._sweep_layout(k), self._guess_last_keys(queries, k)
        self._run(partial(native.sweep_nearest, limits=limits), layout, queries, keys, ids)
        if limits is not None and len(short := np.flatnonzero(ids[:, -1] == NO_ROW)):
            found = keys[short], ids[short]
            self._run(native.sweep_nearest, layout, queries.take(short), *found)
            keys[short], ids[short] = found

    def _guess_last_keys(self, queries: Rows, k: int) -> np.ndarray | None:
        """Return keys that are rarely below the k-th.

        A sweep from an infinite radius computes about k log(n / k) keys, and from these about k.
        """
        m, expected = len(queries.values), k / _SAMPLE_STEP
        if k < _NEIGHBORS_FOR_A_GUESS or m < 32 or len(self.rows.values) < max(8 * k, 64 * _SAMPLE_STEP):
            return None
        keys, _ = self._sample.find(queries.values, math.ceil(expected + 3 * expected**0.5) + 1)
        return keys[:, -1].copy()

    def _run(
        self, kernel: Callable[..., None], layout: Layout, queries: Rows, keys: np.ndarray, ids: np.ndarray
    ) -> None:
        search = self._share_out(layout, queries, keys.shape[1])
        if search.n_parts == 1:
            kernel(search, keys, ids)
            return
        part_keys, part_ids = (np.empty((search.n_parts, *keys.shape), out.dtype) for out in (keys, ids))
        kernel(search, part_keys, part_ids)
        keys[:], ids[:] = merge_nearest(list(zip(part_keys, part_ids, strict=True)), keys.shape[1])

    def _choose_strategy(self, queries: Rows, k: int) -> str:
        (n, d), m = self.rows.values.shape, len(queries.values)
        seen = self._n_queries
        # Each call that uses a structure has a set-up of its own, which costs a scan of this many values.
        if 4 * k >= n or not self.repays_set_up or m * n * (d + 24) < 1 << 19:
            return "scan"
        if seen < self._queries_for_tree:
            few = m <= (24 if d > 8 else 12)
            return "scan" if few and seen < self._queries_for_codes else "sweep"
        return "tree" if m <= 2 or d <= 6 or self._tree_beats_sweep(queries, k) else "sweep"

    def _tree_beats_sweep(self, queries: Rows, k: int) -> bool:
        if k.bit_length() not in self._tree_wins:
            (n, d), probes = self.rows.values.shape, queries.sample(24)
            shape = len(probes.values), k
            visits = self._search_tree(probes, np.empty(shape), np.empty(shape, np.int64)) / shape[0]
            self._tree_wins[k.bit_length()] = visits * (7 * d + 70) < 0.45 * n + 400 * k
        return self._tree_wins[k.bit_length()]

    def _search_tree(self, queries: Rows, keys: np.ndarray, ids: np.ndarray) -> int:
        rows, layout, tree = self._tree
        batch = min(256, max(8, len(keys) // (8 * runtime.get_num_threads())))
        return native.tree_nearest(layout.plan(rows, queries, batch), tree, keys, ids)

    def _sweep_layout(self, k: int) -> Layout:
        seen, (layout, next_review) = self._n_queries, self._sweep
        if seen >= next_review:
            if seen < self._queries_for_codes:
                frame, next_review = self._frame, self._queries_for_codes
            elif seen < _QUERIES_FOR_GUIDES:
                frame, next_review = with_codes(self._frame, self.rows), _QUERIES_FOR_GUIDES
            else:
                frame = with_guides(self._frame, self.rows, seen, k)
                next_review = 8 * seen if seen < 4096 and frame.axes is not None else _NEVER
            layout = build_sweep(self.rows, frame)
            self._sweep = layout, next_review
        return layout

    def _share_out(self, layout: Layout, queries: Rows, k: int) -> Search:
        """Cut the work into tasks: by queries where there are enough, and otherwise by rows."""
        m, threads = len(queries.values), runtime.get_num_threads()
        # A batch shares the cost of moving rows for the float tile, so that wants a larger one than codes.
        widest = 128 if any(layout.frame.code_widths) else 256
        batch = min(widest, -(-m // (64 * threads)) * 32, m, max(1, (1 << 19) // (k * threads)))
        n_batches = -(-m // batch)
        worth_splitting = min(
            self.rows.values.size * batch // (_WORK_FOR_A_THREAD // 2), len(self.rows.values) // (16 * k)
        )
        n_parts = 1 if n_batches >= 2 * threads else max(1, min(threads, worth_splitting))
        return layout.plan(self.rows, queries, batch, n_parts)

    @lazy
    def _frame(self) -> Frame:
        return plain_frame(self.rows)

    @lazy
    def _sample(self) -> "NearestSearcher":
        return NearestSearcher(self.rows.sample(len(self.rows.values) // _SAMPLE_STEP))

    @lazy
    def _tree(self) -> tuple[Rows, Layout, KdTree]:
        return build_tree(self.rows, self._frame)
