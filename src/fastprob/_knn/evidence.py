"""What some records say about a batch of queries. Evidence from disjoint records merges exactly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastprob._checks import Doubles, Indices
from fastprob._neighbors.keys import distances_of, squares_of
from fastprob._neighbors.nearest import NO_ROW

Codes = NDArray[np.int32]  # Positions in `classes_`.


@dataclass(frozen=True)
class Neighbors:
    """Records for each query, as arrays (queries, width) in the order of (key, id)."""

    metric: str
    keys: Doubles  # The index's exact sort keys.
    ids: Indices
    labels: Codes
    weights: Doubles | None  # None: all 1.

    @classmethod
    def fillers(cls, metric: str, n_queries: int, width: int) -> "Neighbors":
        """Return entries that stand for no record: infinitely far, and without weight."""
        shape = n_queries, width
        keys, ids = np.full(shape, np.inf), np.full(shape, NO_ROW)
        return cls(metric, keys, ids, np.zeros(shape, np.int32), np.zeros(shape))

    @property
    def width(self) -> int:
        return self.keys.shape[1]

    @property
    def distances(self) -> Doubles:
        return distances_of(self.metric, self.keys)

    @property
    def squared(self) -> Doubles:
        """The d**2 of the soft weights."""
        return squares_of(self.metric, self.keys)

    @property
    def gaps(self) -> Doubles:
        """How far each d**2 lies above the nearest's. Two that have both overflowed count as equal."""
        squared = self.squared
        nearest = squared[:, :1]
        return np.subtract(squared, nearest, out=np.zeros_like(squared), where=squared != nearest)

    def explicit_weights(self) -> Doubles:
        return np.ones(self.keys.shape) if self.weights is None else self.weights

    def take(self, columns: Indices) -> "Neighbors":
        """Return each query's entries at its row of `columns`."""
        flat = columns + self.width * np.arange(len(self.keys))[:, None]
        weights = None if self.weights is None else self.weights.take(flat)
        return Neighbors(
            self.metric, self.keys.take(flat), self.ids.take(flat), self.labels.take(flat), weights
        )

    def of_queries(self, which: np.ndarray) -> "Neighbors":
        weights = None if self.weights is None else self.weights[which]
        return Neighbors(self.metric, self.keys[which], self.ids[which], self.labels[which], weights)

    def first(self, width: int) -> "Neighbors":
        """Return exactly `width` entries a query, with fillers if there are too few."""
        if width > self.width:
            return join([self, Neighbors.fillers(self.metric, len(self.keys), width - self.width)], axis=1)
        return self if width == self.width else self.take(np.arange(width))

    def without(self, ids: Indices) -> "Neighbors":
        """Drop one entry for each query: the record with its id, or else the last."""
        is_past = np.logical_or.accumulate(self.ids[:, :-1] == ids[:, None], axis=1)
        return self.take(np.arange(self.width - 1) + is_past)

    def first_positions(self, n_classes: int) -> Indices:
        """Return where each class first appears, or the width if it does not: (queries, classes)."""
        positions = np.full((len(self.keys), n_classes), self.width)
        cells = self.labels + n_classes * np.arange(len(self.keys))[:, None]
        columns = np.where(self.ids == NO_ROW, self.width, np.arange(self.width))
        np.minimum.at(positions.ravel(), cells.ravel(), columns.ravel())
        return positions

    def leaders(self, count: int, n_classes: int) -> "Neighbors":
        """Return the nearest entry of each of the first `count` classes to appear."""
        columns = np.sort(self.first_positions(n_classes), axis=1)[:, :count]
        return self.first(self.width + 1).take(columns)


def join(parts: Sequence[Neighbors], *, axis: int) -> Neighbors:
    """Put queries end to end (axis 0), or each query's entries (axis 1)."""
    columns = zip(*((part.keys, part.ids, part.labels) for part in parts), strict=True)
    keys, ids, labels = (np.concatenate(arrays, axis) for arrays in columns)
    weighted = any(part.weights is not None for part in parts)
    weights = np.concatenate([part.explicit_weights() for part in parts], axis) if weighted else None
    return Neighbors(parts[0].metric, keys, ids, labels, weights)


def merge_neighbors(parts: Sequence[Neighbors], k: int | None = None) -> Neighbors:
    """Return the `k` nearest entries of all the parts, or all of them in order."""
    together = join(parts, axis=1)
    return together.take(np.lexsort([together.ids, together.keys])[:, :k])


def merge_leaders(parts: Sequence[Neighbors], count: int, n_classes: int) -> Neighbors:
    """A class among the `count` nearest overall is among them in the part that has its nearest record."""
    return merge_neighbors(parts).leaders(count, n_classes)


def exponents(gaps: Doubles, bandwidth: float) -> Doubles:
    """Return the logarithms of the soft weights for these differences in d**2."""
    with np.errstate(over="ignore"):
        return gaps / -(bandwidth**2)
