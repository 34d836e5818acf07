"""Labelled rows in a neighbour index. `fastprob.dask` offers the same methods over many shards."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastprob._checks import Doubles, Floats, Indices
from fastprob._knn.evidence import Codes, Neighbors, join, merge_neighbors
from fastprob._lazy import lazy
from fastprob._neighbors import NeighborIndex, segments_of
from fastprob._neighbors.nearest import NO_ROW
from fastprob._neighbors.segments import Segments
from fastprob._neighbors.soft import LogSums
from fastprob._stored import Stored, require, stored_array

# From records' ids and weights to a mask over them.
Choice = Callable[[Indices, Doubles], np.ndarray]

_TINY = math.ulp(0)


class Drawn(NamedTuple):
    X: Floats
    labels: Codes
    weights: Doubles
    ids: Indices


@dataclass(eq=False, repr=False)
class Records(Stored):
    """Rows with labels and positive weights. There may be none."""

    metric: str
    index: NeighborIndex
    labels: Codes
    class_factors: Doubles
    sample_weights: Doubles | None = None  # None: all 1.
    ids: Indices | None = None  # Rising. None: 0, 1, ...

    _transient = ("weights", "_log_weights")

    @property
    def n_classes(self) -> int:
        return len(self.class_factors)

    @lazy
    def weights(self) -> Doubles | None:
        """Sample weights times class factors, or None if all are 1."""
        if (self.class_factors == 1).all():
            return self.sample_weights
        factors = self.class_factors.take(self.labels)
        return factors if self.sample_weights is None else np.maximum(factors * self.sample_weights, _TINY)

    def __len__(self) -> int:
        return len(self.labels)

    def nearest(self, Q: Floats, k: int) -> Neighbors:
        """Return each query's `k` nearest records, or all if there are fewer."""
        if not len(self):
            return Neighbors.fillers(self.metric, len(Q), 0)
        keys, rows = self._segments().nearest(Q, min(k, len(self)))
        ids = rows if self.ids is None else self.ids.take(rows)
        weights = None if self.weights is None else self.weights.take(rows)
        return Neighbors(self.metric, keys, ids, self.labels.take(rows), weights)

    def nearest_classes(self, Q: Floats, count: int) -> Neighbors:
        """Return the nearest record of each query's `count` nearest classes."""
        present = np.flatnonzero(np.bincount(self.labels))
        count = min(count, len(present))
        found, pending, width = [], np.arange(len(Q)), 8 * count
        # Ever wider searches, for as long as they cost less than an index for each class.
        while count and len(pending) and (width <= 32 * count or len(pending) * width <= len(self)):
            leaders = self.nearest(Q[pending], width).leaders(count, self.n_classes)
            done = leaders.ids[:, -1] != NO_ROW
            found.append((pending[done], leaders.of_queries(done)))
            pending, width = pending[~done], 4 * width
        nearest = Neighbors.fillers(self.metric, len(pending), count)
        for label in present if len(pending) and count else ():
            of_class = self._subset(np.flatnonzero(self.labels == label))
            nearest = merge_neighbors([nearest, of_class.nearest(Q[pending], 1)], count)
        queries, parts = zip(*found, (pending, nearest), strict=True)
        return join(parts, axis=0).of_queries(np.argsort(np.concatenate(queries)))

    def class_sums(self, Q: Floats, bandwidth: float, floor: float) -> LogSums:
        """Return each class's soft weight. Terms that vanish beside `floor` of the total may be skipped."""
        return self._segments().class_log_sums(
            Q,
            bandwidth,
            labels=self.labels,
            n_classes=self.n_classes,
            log_weights=self._log_weights,
            floor=floor,
        )

    def rows(self, choose: Choice) -> Drawn:
        """Return a copy of the chosen records."""
        chosen = self._chosen(choose)
        weights = np.ones(len(chosen)) if self.weights is None else self.weights[chosen]
        return Drawn(self._segments().take(chosen), self.labels[chosen], weights, self._ids_of(chosen))

    def where(self, choose: Choice) -> "Records":
        """Return the chosen records, in an index of their own."""
        return self._subset(self._chosen(choose))

    def recoded(self, columns: Indices, class_factors: Doubles) -> "Records":
        """Return the same rows and index, with class c moved to `columns[c]`."""
        unmoved = np.array_equal(columns, np.arange(len(columns)))
        labels = self.labels if unmoved else columns.astype(np.int32).take(self.labels)
        return replace(self, labels=labels, class_factors=class_factors)

    def explicit_sample_weights(self) -> Doubles:
        return np.ones(len(self)) if self.sample_weights is None else self.sample_weights

    def total_weight(self, choose: Choice) -> float:
        chosen = self._chosen(choose)
        return len(chosen) if self.weights is None else float(self.weights[chosen].sum())

    def _segments(self) -> Segments:
        return segments_of(self.index)

    def _chosen(self, choose: Choice) -> Indices:
        ids = np.arange(len(self)) if self.ids is None else self.ids
        return np.flatnonzero(choose(ids, np.ones(len(self)) if self.weights is None else self.weights))

    def _ids_of(self, rows: Indices) -> Indices:
        return rows if self.ids is None else self.ids[rows]

    def _subset(self, rows: Indices) -> "Records":
        index = NeighborIndex(segments_of(self.index).take(rows), metric=self.metric, copy=False)
        weights = None if self.sample_weights is None else self.sample_weights[rows]
        return Records(self.metric, index, self.labels[rows], self.class_factors, weights, self._ids_of(rows))

    @lazy
    def _log_weights(self) -> Doubles | None:
        return None if self.weights is None else np.log(self.weights)

    def _restore(self) -> None:
        require(isinstance(self.index, NeighborIndex), "it has no index.")
        require(self.index.metric == self.metric, "its index has another metric.")
        shape = (len(self.index),)
        self.class_factors = _stored_weights(self.class_factors, "the class weights", (None,))
        self.labels = stored_array(self.labels, "the labels", np.int32, shape, low=0, high=self.n_classes - 1)
        if self.sample_weights is not None:
            self.sample_weights = _stored_weights(self.sample_weights, "the sample weights", shape)
        if self.ids is not None:
            self.ids = stored_array(self.ids, "the ids", np.int64, shape, low=0)


def _stored_weights(value: Doubles, name: str, shape: tuple[int | None]) -> Doubles:
    return stored_array(value, name, np.float64, shape, low=_TINY, finite=True)
