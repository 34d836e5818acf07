"""A block: fixed rows and the structures built on them. A row is known here by its position."""

import numpy as np

from fastprob._index import planner
from fastprob._index.cache import SearchCache
from fastprob._index.nearest import NO_ROW, Nearest, fill_nearest, find_nearest, scan_allowed
from fastprob._index.repeats import RepeatSearcher, has_many_repeats
from fastprob._index.routing import Measured, measured, prepare_probing
from fastprob._index.structs import Request, Rows
from fastprob._utils.lazy import lazy
from fastprob._validation.checks import Floats


class Block:
    """Borrowed rows are the caller's or a file's. They are never merged with others."""

    def __init__(self, rows: Rows, borrowed: bool = False) -> None:
        self.cache, self.borrowed = SearchCache(rows), borrowed

    @lazy
    def repeats(self) -> RepeatSearcher | None:
        """None unless enough rows are equal to slow a search. That depends on the rows alone."""
        return RepeatSearcher.of(self.cache.rows) if has_many_repeats(self.cache.rows) else None

    def prepare(self, recall: float, queries: Floats | None) -> None:
        if not planner.is_worth_preparing(*self.cache.rows.values.shape) and not planner.forced.strategy:
            return
        self.cache.prepare()  # Even with repeats, since a search under a mask does not group them.
        self._unmasked.prepare()
        prepare_probing(self._unmasked, recall, queries, find_nearest)

    def measured(self, recall: float) -> Measured:
        return measured(self._unmasked, recall)

    @property
    def _unmasked(self) -> SearchCache:
        return self.repeats.distinct if self.repeats else self.cache

    def fill(self, queries: Floats, out: Nearest, request: Request, n_allowed: int) -> None:
        """Search among `n_allowed` rows, which are at least k."""
        rows, costs = self.cache.rows, planner.COSTS
        n, d = rows.values.shape
        may_group = planner.forced.group_repeats or planner.repays_set_up(n, d, self.cache.seen)
        if request.allowed is None:
            if may_group and self.repeats:
                self.repeats.fill(queries, out, request)
            else:
                fill_nearest(self.cache, queries, out, request)
            return
        is_few = len(queries) <= costs.brute_force_queries
        is_tight = n_allowed <= costs.gather_share * n
        if planner.forced.strategy:
            fill_nearest(self.cache, queries, out, request)
        elif is_few and is_tight:
            scan_allowed(self.cache, queries, out, request, n_allowed)
        elif not is_few and (is_tight or (may_group and self.repeats)):
            self._fill_from_copy(queries, out, request)
        else:
            fill_nearest(self.cache, queries, out, request)

    def _fill_from_copy(self, queries: Floats, out: Nearest, request: Request) -> None:
        """Gather the allowed rows into a block of their own, which builds what these queries repay."""
        assert request.allowed is not None
        positions = np.flatnonzero(request.allowed)
        gathered, ids = Block(self.cache.rows.take(positions)), out[1]
        gathered.cache.expect(len(queries))
        gathered.fill(queries, out, request._replace(allowed=None), len(positions))
        ids[:] = renamed(ids, positions)


def renamed(ids: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Return `names[ids]`, and leave NO_ROW as it is."""
    return np.where(ids == NO_ROW, NO_ROW, names.take(ids, mode="clip"))
