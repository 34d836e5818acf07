"""When a block's inverted file is built, measured and used."""

import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from fastprob._index import planner
from fastprob._index.cache import SearchCache
from fastprob._index.probing import Found, Prober, Setting
from fastprob._index.recall import DEEPEST, USUAL_K, sample_size
from fastprob._index.structs import MANHATTAN, Request, Rows

CacheSearch = Callable[[SearchCache, np.ndarray, int], Found]  # An exact one, by any strategy.


class Measured(NamedTuple):
    """What a sample of queries showed, for k = 10. The defaults stand for an exact search."""

    recall: float = 1.0
    n_queries: int = 0
    scanned: float = 1.0  # The share of the rows whose codes a query reads.

    @classmethod
    def of_all(cls, blocks: Sequence["Measured"], sizes: Sequence[int]) -> Self:
        """Weigh the blocks by their rows."""
        if not (n_queries := max(each.n_queries for each in blocks)):
            return cls()
        recall, _, scanned = np.average(blocks, axis=0, weights=sizes).tolist()
        return cls(recall, n_queries, scanned)


def probe(cache: SearchCache, queries: Rows, out: Found, request: Request, search: CacheSearch) -> bool:
    """Search the inverted file, if that is the fastest way. Return whether it was."""
    (m, k), forced = out[0].shape, planner.forced.strategy
    if forced not in (None, "inverted file") or not (cache.prober or _may_invert(cache.rows)):
        return False
    (n, d), allowed = cache.rows.values.shape, request.allowed
    unfiltered_k = k if allowed is None else k * n / max(np.count_nonzero(allowed), 1)
    recall = request.recall if unfiltered_k <= DEEPEST else 1
    if recall == 1 and m > planner.COSTS.inverted_queries and not forced:
        return False
    otherwise = math.inf if forced else planner.uninverted_cycles(n, cache.streamed_bytes(), m)
    if not _is_ready(cache.prober, recall) and (recall < 1 or not cache.is_prepared):
        cache.spent += max(otherwise - planner.COSTS.inverted_call, 0) if cache.spent >= 0 else 0
        if cache.spent >= (cycles := _set_up_cycles(cache, recall)):
            n_steps = math.inf if otherwise >= cycles else planner.build_steps(n, d, m)
            _set_up(cache, recall, request.typical_queries if recall < 1 else None, search, n_steps)
    prober = cache.prober
    if prober is None or prober.cycles(setting := prober.setting(recall), m, unfiltered_k) >= otherwise:
        return False
    prober.file.fill(queries, out, setting.effort, allowed, request.limits(m))
    return True


def prepare_probing(
    cache: SearchCache, recall: float, queries: np.ndarray | None, search: CacheSearch
) -> None:
    """Build and measure all that searches at this recall would."""
    if not _may_invert(cache.rows) or (recall == 1 and not _is_worth_inverting(cache)):
        return
    prober, queries = cache.prober, queries if recall < 1 else None
    if not _is_ready(prober, recall) or (prober and not prober.is_measured_on(queries)):
        _set_up(cache, recall, queries, search, math.inf)
    if cache.prober:
        cache.prober.setting(recall)


def measured(cache: SearchCache, recall: float) -> Measured:
    prober = cache.prober
    if prober is None or not _is_approximate(cache, prober, setting := prober.setting(recall)):
        return Measured()
    assert prober.sample is not None
    scanned = min(setting.work_at(USUAL_K)[0] / len(cache.rows.values), 1)
    return Measured(prober.sample_recall(setting), len(prober.sample.own), scanned)


def _may_invert(rows: Rows) -> bool:
    is_forced = planner.forced.strategy == "inverted file" and len(rows.values) > DEEPEST + 1
    return rows.metric != MANHATTAN and (is_forced or planner.may_invert(rows))


def _is_worth_inverting(cache: SearchCache) -> bool:
    """Whether one exact query could gain much."""
    cycles = planner.uninverted_cycles(len(cache.rows.values), cache.streamed_bytes(), 1)
    return cycles > planner.COSTS.slow_query or planner.forced.strategy == "inverted file"


def _is_ready(prober: Prober | None, recall: float) -> bool:
    return prober is not None and (recall == 1 or prober.is_measured_for(recall))


def _is_approximate(cache: SearchCache, prober: Prober, setting: Setting) -> bool:
    """Whether it beats an exact search, for one query or for many."""
    n, row_bytes = len(cache.rows.values), cache.streamed_bytes()
    return len(setting.effort.gaps) > 0 and (
        planner.forced.strategy == "inverted file"
        or any(
            prober.cycles(setting, m, USUAL_K) < planner.uninverted_cycles(n, row_bytes, m) for m in (1, 1000)
        )
    )


def _set_up_cycles(cache: SearchCache, recall: float) -> float:
    n, d = cache.rows.values.shape
    measuring = 0 if recall == 1 else 2 * planner.uninverted_cycles(n, d, sample_size(recall))
    return measuring + (0 if cache.prober else planner.inverting_cycles(n, d))


def _set_up(
    cache: SearchCache, recall: float, queries: np.ndarray | None, search: CacheSearch, n_steps: float
) -> None:
    def keep(prober: Prober | None) -> None:
        cache.prober = prober
        cache.next_layout.cancel()  # Perhaps no search would go on with it.
        if prober is None or _is_ready(prober, recall):
            cache.spent = 0 if prober else -math.inf

    at_once = planner.NEVER if n_steps == math.inf else planner.COSTS.step_queries
    if cache.prober is None and cache.spent >= 0:
        cache.next_prober.advance(Prober.building(cache.rows, at_once), n_steps, keep)
    if cache.prober and recall < 1:
        exact = partial(search, weakref.proxy(cache))  # A paused build must not keep its own block alive.
        cache.next_prober.advance(cache.prober.measuring(queries, recall, exact, at_once), n_steps, keep)
