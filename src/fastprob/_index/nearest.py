"""Runs the planner's strategy for the k nearest among one block of rows."""

from collections.abc import Callable, Sequence

import numpy as np

from fastprob._index import planner
from fastprob._index.cache import SearchCache
from fastprob._index.inner_product import scaled_to
from fastprob._index.layout import NO_LAYOUT, NO_SKETCH, Layout
from fastprob._index.routing import probe
from fastprob._index.structs import ANY_ROW, INNER_PRODUCT, Request, Rows, Search
from fastprob._index.tasks import is_one_task, nearest_tasks, tree_batch
from fastprob._native import neighbors as native

# A reduced distance rises with the distance, and is cheaper to compute: see csrc/neighbors/distance.h.
Nearest = tuple[np.ndarray, np.ndarray]  # Reduced distances and ids, each (queries, k), nearest first.

NO_ROW = np.iinfo(np.int64).max  # At a distance of infinity, it ends a list that has too few rows.
_TRIAL_QUERIES = 24  # Sampled to estimate how many nodes of the kd-tree a query visits.


def empty_nearest(*shape: int) -> Nearest:
    return np.empty(shape), np.empty(shape, np.int64)


def merge_nearest(parts: Sequence[Nearest], k: int) -> Nearest:
    """Return the first k by (reduced distance, id) of several results for the same queries."""
    part_rdists, part_ids = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    rdists, ids = empty_nearest(len(part_ids), min(k, part_ids.shape[1]))
    if ids.size:
        native.merge_nearest(
            np.ascontiguousarray(part_rdists, float), np.ascontiguousarray(part_ids, np.int64), rdists, ids
        )
    return rdists, ids


def find_nearest(cache: SearchCache, values: np.ndarray, k: int, request: Request = ANY_ROW) -> Nearest:
    """Return the k nearest, and add the queries to `cache.seen`, which decides what is worth building."""
    found = empty_nearest(len(values), k)
    cache.expect(len(values))
    fill_nearest(cache, values, found, request)
    return found


def fill_nearest(cache: SearchCache, values: np.ndarray, out: Nearest, request: Request = ANY_ROW) -> None:
    """Write the k nearest into `out`. The caller has already called `cache.expect` for these queries."""
    queries, (n, d), (m, k) = cache.rows.as_queries(values), cache.rows.values.shape, out[0].shape
    if probe(cache, queries, out, request, find_nearest):
        return
    strategy = planner.forced.strategy or planner.choose_strategy(n, d, m, k, cache.seen)
    is_product = cache.rows.metric == INNER_PRODUCT
    if strategy == "brute force":
        brute_force(cache.rows, queries, out, request)
    elif not is_product and (strategy == "kd-tree" or (not strategy and _tree_wins_trial(cache, queries, k))):
        search_tree(cache, queries, out, request)
    elif (layout := cache.layout(k, planner.layout_steps(n, d, m))) is NO_LAYOUT:
        brute_force(cache.rows, queries, out, request)
    elif is_product:
        _scan_for_products(cache, layout, queries, out, request)
    else:
        _batched_scan(cache, layout, queries, out, request.allowed, request.limits(m))


def brute_force(rows: Rows, queries: Rows, out: Nearest, request: Request) -> None:
    (n, d), (m, k) = rows.values.shape, out[0].shape
    if is_one_task(n, d, m, k):
        # No structures or query order, one batch of m queries, and the rows in one part.
        search = Search(rows, queries, *NO_LAYOUT, NO_SKETCH, None, m, 1, request.allowed)
        native.brute_force_nearest(search, *out, request.limits(m))
    else:
        _run(native.brute_force_nearest, rows, NO_LAYOUT, queries, out, request.allowed, request.limits(m))


def scan_allowed(
    cache: SearchCache, values: np.ndarray, out: Nearest, request: Request, n_allowed: int
) -> None:
    """Read only the rows that a tight filter allows, or their quantized vectors if there are any."""
    rows, layout, queries = cache.rows, cache.built_layout, cache.rows.as_queries(values)
    width = 0 if rows.metric == INNER_PRODUCT else layout.transform.quantized_widths[1]
    if width and planner.repays_gathering(len(rows.values), n_allowed, rows.values[0].nbytes - width):
        limits = request.limits(len(values))
        _run(native.batched_nearest, rows, layout.without_leaves(), queries, out, request.allowed, limits)
    else:
        brute_force(rows, queries, out, request)


def search_tree(cache: SearchCache, queries: Rows, out: Nearest, request: Request = ANY_ROW) -> int:
    """Return the number of nodes visited."""
    (rows, layout, tree), m = cache.tree, len(queries.values)
    search = layout.prepare(rows, queries, tree_batch(m), 1, request.allowed)
    return native.tree_nearest(search, tree, *out, request.limits(m))


def _tree_wins_trial(cache: SearchCache, queries: Rows, k: int) -> bool:
    """Decide by a trial where the planner could not. Values of k of one bit length share the result."""
    if k.bit_length() not in cache.tree_wins:
        (n, d), probes = cache.rows.values.shape, queries.sample(_TRIAL_QUERIES)
        visits = search_tree(cache, probes, empty_nearest(len(probes.values), k)) / len(probes.values)
        cache.tree_wins[k.bit_length()] = planner.tree_wins(n, d, k, visits)
    return cache.tree_wins[k.bit_length()]


def _scan_for_products(
    cache: SearchCache, layout: Layout, queries: Rows, out: Nearest, request: Request
) -> None:
    rdists, m = out[0], len(out[0])
    queries, factors = scaled_to(layout.leaves, queries)
    with np.errstate(over="ignore", under="ignore"):
        limits = None if (limits := request.limits(m)) is None else limits * factors
        _batched_scan(cache, layout, queries, out, request.allowed, limits)
        rdists /= factors[:, None]


def _batched_scan(
    cache: SearchCache,
    layout: Layout,
    queries: Rows,
    out: Nearest,
    allowed: np.ndarray | None,
    limits: np.ndarray | None,
) -> None:
    """Scan within a radius guessed from a sample of the rows, and rescan queries that find fewer than k.

    From an infinite radius a scan computes about k log(n / k) distances, and from a good guess about k.
    """
    (rdists, ids), (m, k) = out, out[0].shape
    rank = planner.guess_rank(len(cache.rows.values), m, k) if limits is None else None
    if rank:
        among = Request(None if allowed is None else allowed[cache.sampled])
        limits = find_nearest(cache.sample, queries.values, rank, among)[0][:, -1].copy()
    _run(native.batched_nearest, cache.rows, layout, queries, out, allowed, limits)
    if rank and len(short := np.flatnonzero(ids[:, -1] == NO_ROW)):  # The guess was too low for these.
        found = empty_nearest(len(short), k)
        _run(native.batched_nearest, cache.rows, layout, queries.take(short), found, allowed, None)
        rdists[short], ids[short] = found


def _run(
    kernel: Callable[..., None],
    rows: Rows,
    layout: Layout,
    queries: Rows,
    out: Nearest,
    allowed: np.ndarray | None,
    limits: np.ndarray | None,
) -> None:
    (n, d), (m, k) = rows.values.shape, out[0].shape
    batch, n_parts = nearest_tasks(n, d, m, k, any(layout.transform.quantized_widths))
    parts = out if n_parts == 1 else empty_nearest(n_parts, m, k)
    kernel(layout.prepare(rows, queries, batch, n_parts, allowed), *parts, limits)
    if n_parts > 1:
        out[0][:], out[1][:] = merge_nearest(list(zip(*parts, strict=True)), k)
