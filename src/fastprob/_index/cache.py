"""The structures built so far on one block of rows, and the count of queries that justifies them."""

import math

import numpy as np

from fastprob._index import planner
from fastprob._index.layout import NO_LAYOUT, Layout, build_tree, building_leaves
from fastprob._index.probing import Prober
from fastprob._index.steps import GradualBuild, Steps
from fastprob._index.structs import INNER_PRODUCT, KdTree, Rows, Transform
from fastprob._index.transform import plain_transform, with_bounds
from fastprob._utils.lazy import lazy
from fastprob._utils.sampling import even_fractions


class SearchCache:
    """Threads may share one: at worst, two of them build the same thing.

    A structure is immutable, and is stored by one assignment once it is whole. The count of queries only
    steers the planner, so an update lost in a race is harmless.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows, self.seen, self.is_prepared = rows, 0, False
        self.tree_wins: dict[int, bool] = {}  # The outcomes of trials, by the bit length of k.
        self._layout = NO_LAYOUT, 0  # And the value of `seen` at which to choose again.
        self.prober: Prober | None = None
        # The cycles spent on calls that an inverted file could have served, since one was last built or
        # measured. Minus infinity if these rows can have none.
        self.spent = 0.0
        self.next_prober: GradualBuild[Prober | None] = GradualBuild()
        self.next_layout: GradualBuild[tuple[Layout, int]] = GradualBuild()

    def expect(self, n_queries: int) -> None:
        """Count queries before they are searched for, perhaps in several calls."""
        self.seen += n_queries + planner.COSTS.call_queries

    def prepare(self) -> None:
        """Build all that the planner would in the end, so that no query builds anything."""
        (n, d), costs = self.rows.values.shape, planner.COSTS
        if self.is_prepared or not planner.is_worth_preparing(n, d):
            return
        next_review = self._layout[1]
        self.seen = max(self.seen, costs.settled_queries, 0 if next_review == planner.NEVER else next_review)
        layout = self.layout(costs.prepared_neighbors)
        if d <= planner.FEW_DIMENSIONS and self.rows.metric != INNER_PRODUCT:
            _ = self.tree
        if planner.guess_rank(n, costs.guess_queries, costs.guess_neighbors):
            self.sample.prepare()
        self.settle(layout)

    def settle(self, layout: Layout) -> None:
        """Keep this layout for good."""
        self.seen = max(self.seen, planner.COSTS.settled_queries)
        self._layout, self.is_prepared = (layout, planner.NEVER), True

    def layout(self, k: int, n_steps: float = math.inf) -> Layout:
        """Return the leaves for a batched scan. Until new ones are whole it is the old ones, or NO_LAYOUT."""
        if self.seen >= self._layout[1]:
            steps = _reviewing(self.rows, self._transform, self.seen, k)
            self.next_layout.advance(steps, n_steps, self._keep_layout)
        return self._layout[0]

    def _keep_layout(self, reviewed: tuple[Layout, int]) -> None:
        if reviewed[1] > self._layout[1]:  # Or else another thread has gone further meanwhile.
            self._layout = reviewed

    @property
    def built_layout(self) -> Layout:
        return self._layout[0]

    def streamed_bytes(self) -> int:
        """Return how much of each row a scan without the inverted file reads, once it has its bounds."""
        widths = self._layout[0].transform.quantized_widths
        return widths[0] or self.rows.values.shape[1]

    @lazy
    def tree(self) -> tuple[Rows, Layout, KdTree]:
        return build_tree(self.rows, self._transform)

    @lazy
    def sampled(self) -> np.ndarray:
        """The positions of the rows of `sample`."""
        n = len(self.rows.values)
        return (even_fractions(n // planner.SAMPLE_STEP) * n).astype(np.intp)

    @lazy
    def sample(self) -> "SearchCache":
        return SearchCache(self.rows.take(self.sampled))

    @lazy
    def _transform(self) -> Transform:
        return plain_transform(self.rows)


def _reviewing(rows: Rows, plain: Transform, seen: int, k: int) -> Steps[tuple[Layout, int]]:
    n, d = rows.values.shape
    bounds, next_review = planner.choose_bounds(n, d, seen)
    transform = with_bounds(plain, rows, bounds, seen, k)
    yield
    return (yield from building_leaves(rows, transform)), next_review
