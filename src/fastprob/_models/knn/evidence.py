"""What some records say about a batch of queries. Evidence from disjoint records merges exactly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastprob._index import NO_ROW, distances_of, squares_of
from fastprob._validation.checks import Doubles, Indices

EncodedLabels = NDArray[np.int32]  # Positions in `classes_`.


@dataclass(frozen=True)
class Neighbors:
    """Records for each query, as arrays (queries, width) in the order of (distance, id)."""

    metric: str
    reduced: Doubles  # Reduced distances, such as the squared Euclidean: exact, and in the distances' order.
    ids: Indices
    labels: EncodedLabels
    weights: Doubles | None  # None: all 1.
    counts: Doubles | None = None  # How many rows each entry stands for. None: one, but for fillers.

    @classmethod
    def fillers(cls, metric: str, n_queries: int, width: int) -> "Neighbors":
        """Return entries that stand for no record: infinitely far, and without weight."""
        shape = n_queries, width
        reduced, ids = np.full(shape, np.inf), np.full(shape, NO_ROW)
        return cls(metric, reduced, ids, np.zeros(shape, np.int32), np.zeros(shape))

    @property
    def width(self) -> int:
        return self.reduced.shape[1]

    @property
    def distances(self) -> Doubles:
        return distances_of(self.metric, self.reduced)

    @property
    def squared(self) -> Doubles:
        """The d**2 of the soft weights."""
        return squares_of(self.metric, self.reduced)

    @property
    def excesses(self) -> Doubles:
        """How far each d**2 lies above the nearest's. Two that have both overflowed count as equal."""
        squared = self.squared
        nearest = squared[:, :1]
        return np.subtract(squared, nearest, out=np.zeros_like(squared), where=squared != nearest)

    def explicit_weights(self) -> Doubles:
        return np.ones(self.reduced.shape) if self.weights is None else self.weights

    def explicit_counts(self) -> Doubles:
        return (self.ids != NO_ROW).astype(np.float64) if self.counts is None else self.counts

    def take(self, columns: Indices) -> "Neighbors":
        """Return each query's entries at its row of `columns`."""
        flat = columns + self.width * np.arange(len(self.reduced))[:, None]
        return self._map(lambda values: values.take(flat))

    def of_queries(self, which: np.ndarray) -> "Neighbors":
        return self._map(lambda values: values[which])

    def first(self, width: int) -> "Neighbors":
        """Return exactly `width` entries a query, with fillers if there are too few."""
        if width > self.width:
            return join([self, Neighbors.fillers(self.metric, len(self.reduced), width - self.width)], axis=1)
        return self if width == self.width else self.take(np.arange(width))

    def without(self, dropped: np.ndarray) -> "Neighbors":
        """Drop the entries in a mask. A query that loses more than another ends in fillers."""
        n_kept = self.width - dropped.sum(axis=1, keepdims=True)
        width = int(n_kept.max())
        if n_kept.min() == width:
            kept = np.flatnonzero(~dropped).reshape(len(dropped), width)
            return self._map(lambda values: values.take(kept))
        columns = np.argsort(dropped, axis=1, kind="stable")[:, :width]
        return self.first(self.width + 1).take(np.where(np.arange(width) < n_kept, columns, self.width))

    def ends_of_ties(self) -> np.ndarray:
        """Return a mask of the last entry at each distance."""
        ends = np.ones(self.reduced.shape, bool)
        ends[:, :-1] = self.reduced[:, :-1] != self.reduced[:, 1:]
        return ends

    def within(self, k: int) -> "Neighbors":
        """Return the entries that hold the first `k` places, each weighted by its part of a place.

        All rows at the k-th distance must be among the entries.
        """
        counts = self.explicit_counts()
        kth = np.minimum((counts.cumsum(axis=1) < k).sum(axis=1, keepdims=True), self.width - 1)
        last = np.take_along_axis(self.reduced, kth, axis=1)
        nearer, tied = self.reduced < last, self.reduced == last
        n_nearer, n_tied = (counts.sum(axis=1, where=mask, keepdims=True) for mask in (nearer, tied))
        places = nearer + tied * np.minimum((k - n_nearer) / np.maximum(n_tied, 1), 1)
        weighted = replace(self, weights=self.explicit_weights() * places)
        return weighted.first(int((nearer | tied).sum(axis=1).max()))

    def class_sums(self, values: Doubles, n_classes: int) -> Doubles:
        """Add up a value for each entry by its label: (queries, classes)."""
        sums = np.bincount(self._cells(n_classes), values.ravel(), len(self.reduced) * n_classes)
        return sums.reshape(-1, n_classes).astype(np.float64, copy=False)

    def class_nearest(self, n_classes: int) -> Doubles:
        """Return each class's least distance, or infinity if it has no entry: (queries, classes)."""
        reduced = np.full((len(self.reduced), n_classes), np.inf)
        np.minimum.at(reduced.ravel(), self._cells(n_classes), self.reduced.ravel())
        return reduced

    def _cells(self, n_classes: int) -> Indices:
        return (self.labels + n_classes * np.arange(len(self.reduced))[:, None]).ravel()

    def _map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Neighbors":
        weights, counts = (None if part is None else function(part) for part in (self.weights, self.counts))
        return Neighbors(
            self.metric, function(self.reduced), function(self.ids), function(self.labels), weights, counts
        )


class Ties(NamedTuple):
    """For the queries that have more rows at their k-th distance than places for them: all of those rows."""

    queries: Indices  # Rising.
    counts: Doubles  # (queries,)
    class_weights: Doubles  # (queries, classes)


class Voters(NamedTuple):
    """Each query's k nearest records, and those that tie with the last."""

    near: Neighbors
    ties: Ties | None = None  # None: no query has any.

    def class_nearest(self, n_classes: int) -> Doubles:
        """Return each class's least distance among the voters, or infinity: (queries, classes)."""
        reduced = self.near.class_nearest(n_classes)
        if self.ties is not None:
            queries = self.ties.queries
            tied = np.where(self.ties.class_weights > 0, self.near.reduced[queries, -1:], np.inf)
            reduced[queries] = np.minimum(reduced[queries], tied)
        return reduced


def join(parts: Sequence[Neighbors], *, axis: int) -> Neighbors:
    """Put queries end to end (axis 0), or each query's entries (axis 1)."""
    columns = zip(*((part.reduced, part.ids, part.labels) for part in parts), strict=True)
    reduced, ids, labels = (np.concatenate(arrays, axis) for arrays in columns)
    weights = counts = None
    if any(part.weights is not None for part in parts):
        weights = np.concatenate([part.explicit_weights() for part in parts], axis)
    if any(part.counts is not None for part in parts):
        counts = np.concatenate([part.explicit_counts() for part in parts], axis)
    return Neighbors(parts[0].metric, reduced, ids, labels, weights, counts)


def join_voters(parts: Sequence[Voters]) -> Voters:
    """Put queries end to end."""
    firsts = accumulate((len(part.near.reduced) for part in parts), initial=0)
    ties = [
        part.ties._replace(queries=part.ties.queries + first)
        for part, first in zip(parts, firsts, strict=False)
        if part.ties is not None
    ]
    near = join([part.near for part in parts], axis=0)
    return Voters(near, Ties(*map(np.concatenate, zip(*ties, strict=True))) if ties else None)


def merge_neighbors(parts: Sequence[Neighbors], k: int | None = None) -> Neighbors:
    """Return the `k` nearest entries of all the parts, or all of them in order."""
    together = join(parts, axis=1)
    return together.take(np.lexsort([together.ids, together.reduced])[:, :k])


def merge_voters(parts: Sequence[Voters], k: int, n_classes: int) -> Voters:
    """The k-th distance overall is at most a part's own, so each part has told of all its rows there."""
    merged = merge_neighbors([part.near for part in parts], k + 1)
    near = merged.first(min(k, merged.width))
    last = near.reduced[:, -1]
    is_tied = (merged.reduced[:, k:] == last[:, None]).any(axis=1)
    ties_at_last = []
    for own, ties in parts:
        if ties is not None:
            at_last = own.reduced[ties.queries, -1] == last[ties.queries]
            ties = Ties(*(values[at_last] for values in ties))
            is_tied[ties.queries] = True
        ties_at_last.append(ties)
    queries = np.flatnonzero(is_tied)
    if not len(queries):
        return Voters(near)
    total = Ties(queries, np.zeros(len(queries)), np.zeros((len(queries), n_classes)))
    for part, ties in zip(parts, ties_at_last, strict=True):
        own = part.near.of_queries(queries)
        listed = own.reduced == last[queries, None]
        counts = own.explicit_counts().sum(axis=1, where=listed)
        class_weights = own.class_sums(own.explicit_weights() * listed, n_classes)
        if ties is not None:
            rows = np.searchsorted(queries, ties.queries)
            counts[rows], class_weights[rows] = ties.counts, ties.class_weights
        total.counts[:] += counts
        total.class_weights[:] += class_weights
    return Voters(near, total)


def exponents(excesses: Doubles, bandwidth: float) -> Doubles:
    """Return the logarithms of the soft weights for these differences in d**2."""
    with np.errstate(over="ignore"):
        return excesses / -(bandwidth**2)
