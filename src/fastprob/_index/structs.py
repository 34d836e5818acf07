"""The structs of csrc/neighbors/neighbors.h, field for field."""

import math
from typing import NamedTuple, Self

import numpy as np

from fastprob._index.row_types import widened
from fastprob._native import neighbors as native
from fastprob._utils.sampling import even_fractions

METRICS = ("euclidean", "cosine", "manhattan")  # The distances, which classifiers take.
INDEX_METRICS = (*METRICS, "inner_product")
EUCLIDEAN, COSINE, MANHATTAN, INNER_PRODUCT = range(4)


class Rows(NamedTuple):
    values: np.ndarray
    metric: int
    lengths: np.ndarray | None

    @classmethod
    def of(cls, values: np.ndarray, metric: int) -> Self:
        if metric not in (COSINE, INNER_PRODUCT):
            return cls(values, metric, None)
        rows = cls(values, metric, np.empty((len(values), 3)))
        native.measure_lengths(rows)
        return rows

    def as_queries(self, values: np.ndarray) -> "Rows":
        """Prepare `values` to be searched for among these rows."""
        values = widened(values)
        return Rows.of(
            values if values.itemsize >= self.values.itemsize else values.astype(float), self.metric
        )

    def sample(self, size: int) -> "Rows":
        """Return up to `size` rows."""
        n = len(self.values)
        if n <= size:
            return self
        return self.take((even_fractions(size) * n).astype(np.intp))

    def take(self, chosen: np.ndarray | slice) -> "Rows":
        return Rows(self.values[chosen], self.metric, None if self.lengths is None else self.lengths[chosen])


class Transform(NamedTuple):
    centre: np.ndarray | None = None
    scale: float = 1.0
    axes: np.ndarray | None = None
    n_coords: int = 0
    quantized_widths: tuple[int, int] = (0, 0)


class Sketch(NamedTuple):
    coords: np.ndarray
    norms: np.ndarray | None = None
    quantized: tuple[np.ndarray | None, ...] = (None, None)


class Leaves(NamedTuple):
    order: np.ndarray
    starts: np.ndarray
    boxes: np.ndarray | None = None
    quantized: tuple[np.ndarray | None, ...] = (None, None)
    largest_squares: np.ndarray | None = None


class KdTree(NamedTuple):
    points: np.ndarray
    boxes: np.ndarray
    first_child: np.ndarray
    root: int


class LeafClasses(NamedTuple):
    labels: np.ndarray
    sizes: np.ndarray | None


class Search(NamedTuple):
    rows: Rows
    queries: Rows
    transform: Transform
    leaves: Leaves
    query_sketch: Sketch
    query_order: np.ndarray | None
    batch: int
    n_parts: int
    allowed: np.ndarray | None = None


class Request(NamedTuple):
    """What narrows a search, beside its queries and k. This one is no struct."""

    allowed: np.ndarray | None = None  # Boolean: by number for an index, and by position for a block.
    limit: float = math.inf  # Rows at a larger reduced distance are not wanted, but may be listed.
    recall: float = 1.0
    typical_queries: np.ndarray | None = None  # To measure the recall on, if a block has yet to.

    def limits(self, n_queries: int) -> np.ndarray | None:
        return None if self.limit == math.inf else np.full(n_queries, self.limit)


ANY_ROW = Request()
