"""Soft-kNN sums over one block of rows.

Unlike the nearest rows, these depend on the strategy in their last digits. So it is chosen from the shapes
alone, and never from the number of threads or from earlier calls.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fastprob._index import planner
from fastprob._index.layout import NO_LAYOUT, SMALL_CLASS, Layout, build_leaves, queries_per_chunk
from fastprob._index.repeats import Groups, distinct_queries
from fastprob._index.row_types import widened
from fastprob._index.structs import COSINE, LeafClasses, Rows
from fastprob._index.tasks import brute_force_soft_tasks, soft_tasks
from fastprob._index.transform import plain_transform, with_bounds
from fastprob._kernels import logsumexp
from fastprob._native import neighbors as native
from fastprob._utils.lazy import lazy

LogSums = tuple[np.ndarray, np.ndarray]

# More sums than the L2 cache holds are best filled in order, though the rows are then read out of order.
_MOST_SCATTERED_SUMS = 1 << 16


def merge_log_sums(parts: Sequence[LogSums], bandwidth: float) -> LogSums:
    """Add several (log_sums, shift) for the same queries and classes."""
    if len(parts) == 1:
        return parts[0]
    sums, shifts = (np.array(arrays) for arrays in zip(*parts, strict=True))
    return _merged(sums, shifts, bandwidth)


def _merged(sums: np.ndarray, shifts: np.ndarray, bandwidth: float) -> LogSums:
    """Add along the first axis. This may change `sums`."""
    shift = shifts[0]
    if len(sums) == 1:
        return sums[0], shift
    if shifts.any():
        # A part whose every term is zero has no say in the shift.
        shift = np.where(sums.max(axis=2) > -np.inf, shifts, np.inf).min(axis=0)
        shift[np.isinf(shift)] = 0
        with np.errstate(over="ignore"):
            sums -= (np.maximum(shifts - shift, 0) / bandwidth**2)[:, :, None]
    return logsumexp(sums, axis=0), shift


class SoftSummer:
    """Sums over fixed rows with fixed labels: all of them, or those where `live` is true."""

    def __init__(
        self, rows: Rows, labels: np.ndarray, n_classes: int, live: np.ndarray | None = None
    ) -> None:
        self.rows, self.labels, self.n_classes, self.live = rows, labels, n_classes, live
        self._layouts: dict[planner.Bounds, tuple[Layout, LeafClasses]] = {}
        self.has_adopted = False

    def log_sums(
        self,
        values: np.ndarray,
        bandwidth: float,
        costs: np.ndarray | None,
        floor: float,
        double_precision: bool,
        leave_out: bool,
    ) -> LogSums:
        """With `leave_out`, the queries are these rows, of one class and no cost, and each skips itself."""
        m, d = values.shape
        shape = len(self.labels), d, m, self.n_classes
        if planner.sums_by_brute_force(*shape):
            batch, n_parts = brute_force_soft_tasks(*shape)
            is_scattered = batch * self.n_classes > _MOST_SCATTERED_SUMS
            layout, classes = self._by_class if is_scattered else NO_LAYOUT, LeafClasses(self.labels, None)
        else:
            (batch, n_parts), (layout, classes) = soft_tasks(*shape), self._layout(m)
        log_sums, shifts = np.empty((n_parts, m, self.n_classes)), np.empty((n_parts, m))
        chunk = m if n_parts > 1 else queries_per_chunk(d, 0)
        for start in range(0, m, chunk):
            part = slice(start, start + chunk)
            search = layout.prepare(self.rows, self.rows.as_queries(values[part]), batch, n_parts, self.live)
            own = start if leave_out else len(self.labels)
            native.soft_sums(
                search,
                double_precision,
                classes,
                costs,
                own,
                bandwidth,
                floor,
                log_sums[:, part],
                shifts[:, part],
            )
        return _merged(log_sums, shifts, bandwidth)

    @lazy
    def _by_class(self) -> Layout:
        return build_leaves(self.rows, NO_LAYOUT.transform, self.labels)

    def adopt(self, layout: Layout) -> None:
        """Use the leaves of a nearest-neighbour search from now on. All rows are of one class."""
        classes = LeafClasses(self.labels, np.full(len(layout.leaves.starts) - 1, len(self.labels)))
        self._layouts = dict.fromkeys(("none", "projected"), (layout, classes))
        self.has_adopted = True

    def _layout(self, n_queries: int) -> tuple[Layout, LeafClasses]:
        bounds, planned, k = planner.choose_soft_bounds(len(self.labels), n_queries)
        if bounds not in self._layouts:
            transform = with_bounds(plain_transform(self.rows), self.rows, bounds, planned, k)
            if self.rows.values.itemsize == 1:  # There is no room to quantize such rows a second time.
                transform = transform._replace(quantized_widths=(0, 0))
            layout = build_leaves(self.rows, transform, self.labels)
            order, starts = layout.leaves[:2]
            sizes = np.bincount(self.labels)[self.labels[order[starts[:-1]]]]
            sizes = np.where(np.diff(starts) > sizes, np.maximum(sizes, SMALL_CLASS), sizes)
            self._layouts[bounds] = layout, LeafClasses(self.labels, sizes)
        return self._layouts[bounds]


class RepeatSummer:
    """Sums over rows that repeat. The equal rows of a class make one term, with all their weight."""

    def __init__(self, rows: Rows, groups: Groups, labels: np.ndarray, n_classes: int) -> None:
        self.labels, self.n_classes = labels, n_classes
        cells = groups.numbers.astype(np.int64) * n_classes + labels
        _, firsts, terms, self._sizes = np.unique(
            cells, return_index=True, return_inverse=True, return_counts=True
        )
        self._terms = terms.astype(np.int32)  # Of each row.
        self._summer = SoftSummer(rows.take(firsts), labels[firsts], n_classes)
        self._last_costs: tuple[np.ndarray | None, np.ndarray] = None, -np.log(self._sizes)

    def log_sums(
        self,
        values: np.ndarray,
        bandwidth: float,
        costs: np.ndarray | None,
        floor: float,
        double_precision: bool,
        leave_out: bool,
    ) -> LogSums:
        term_costs = self._term_costs(costs)
        least = term_costs.min()
        over_terms = partial(
            self._summer.log_sums,
            bandwidth=bandwidth,
            costs=term_costs - least,
            floor=floor,
            double_precision=double_precision,
        )
        if leave_out:
            log_sums, shift = over_terms(self._summer.rows.values, leave_out=True)
            log_sums, shift = merge_log_sums([(log_sums - least, shift), self._copies()], bandwidth)
            return log_sums[self._terms], shift[self._terms]
        log_sums, shift = np.empty((len(values), self.n_classes)), np.empty(len(values))
        for some, distinct, numbers in distinct_queries(
            values, self._summer.rows.metric, 32 * self.n_classes
        ):
            sums, shifts = over_terms(distinct, leave_out=False)
            log_sums[some], shift[some] = (sums - least)[numbers], shifts[numbers]
        return log_sums, shift

    def _copies(self) -> LogSums:
        """Return what a row gets from the others of its term. Under cosine, zero vectors have d**2 = 2."""
        rows = self._summer.rows
        rdists = np.where((rows.metric == COSINE) & ~widened(rows.values).any(axis=1), 2.0, 0.0)
        with np.errstate(divide="ignore"):
            return np.log(self._sizes - 1)[:, None], rdists

    def _term_costs(self, costs: np.ndarray | None) -> np.ndarray:
        """Return -log sum(exp(-cost)) over the rows of each term. A model asks for the same each time."""
        last, term_costs = self._last_costs
        if last is costs or (last is not None and costs is not None and np.array_equal(last, costs)):
            return term_costs
        each = np.zeros(len(self._terms)) if costs is None else costs
        least = np.full(len(self._sizes), np.inf)
        np.minimum.at(least, self._terms, each)
        with np.errstate(under="ignore"):
            term_costs = least - np.log(np.bincount(self._terms, np.exp(least[self._terms] - each)))
        self._last_costs = costs, term_costs
        return term_costs
