"""Labelled rows in a neighbour index. `fastprob.dask` offers the same methods over many shards."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastprob._estimator.repeats import (
    Cells,
    RepeatRule,
    RepeatSample,
    merge_cells,
    repeat_rule,
    row_hashes,
    sample_repeats,
)
from fastprob._index import (
    METRICS,
    LogSums,
    NeighborIndex,
    Request,
    Segments,
    check_recall,
    segments_of,
    without_rows,
)
from fastprob._models.knn.cells import Merged, cell_ids, summarize
from fastprob._models.knn.evidence import EncodedLabels, Neighbors, Ties, Voters
from fastprob._storage.stored import Fields, require, stored_array
from fastprob._utils.lazy import lazy
from fastprob._validation.checks import Doubles, Floats, Indices

# From records' ids and weights to a mask over them.
Choice = Callable[[Indices, Doubles], np.ndarray]

_TINY = math.ulp(0)


class Drawn(NamedTuple):
    X: Floats
    labels: EncodedLabels
    weights: Doubles
    ids: Indices
    sample_weights: Doubles
    counts: Doubles


@dataclass(eq=False, repr=False)
class Records:
    """Rows with labels and positive weights. There may be none."""

    metric: str
    index: NeighborIndex
    labels: EncodedLabels
    class_factors: Doubles
    sample_weights: Doubles | None = None  # None: all 1.
    ids: Indices | None = None  # Rising. None: 0, 1, ...
    counts: Doubles | None = None  # How many rows each stands for, in records that are merged for tuning.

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
        return self._neighbors(*self._segments().nearest(Q, min(k, len(self))))

    def voters(self, Q: Floats, k: int, recall: float = 1.0) -> Voters:
        """Return `nearest(Q, k)`, and the records that tie with the k-th."""
        if k >= len(self):
            return Voters(self.nearest(Q, k))
        reduced, rows = self._segments().nearest(Q, k + 1, Request(recall=recall))
        near = self._neighbors(reduced[:, :k], rows[:, :k])
        (queries,) = (reduced[:, k] == reduced[:, k - 1]).nonzero()
        if not len(queries):
            return Voters(near)
        at_last_key = partial(
            self._segments().tied,
            Q[queries],
            reduced[queries, k],
            k,
            labels=self.labels,
            n_classes=self.n_classes,
        )
        counts, class_weights = at_last_key(weights=self.weights)
        if self.counts is not None:
            same = self.weights is not None and np.array_equal(self.weights, self.counts)
            counts = (class_weights if same else at_last_key(weights=self.counts)[1]).sum(axis=1)
        return Voters(near, Ties(queries, counts.astype(np.float64), class_weights))

    def class_nearest(self, Q: Floats, count: int) -> Doubles:
        """Return the distance of each class's nearest record: (queries, classes).

        It may be infinity for a class that is farther than the query's `count` nearest classes.
        """
        present = np.flatnonzero(np.bincount(self.labels))
        count = min(count, len(present))
        reduced, width = np.full((len(Q), self.n_classes), np.inf), 8 * count
        pending = np.arange(len(Q) if count else 0)
        # Ever wider searches, for as long as they cost less than an index for each class.
        while len(pending) and (width <= 32 * count or len(pending) * width <= len(self)):
            reduced[pending] = found = self.voters(Q[pending], width).class_nearest(self.n_classes)
            pending, width = pending[(found < np.inf).sum(axis=1) < count], 4 * width
        for label in present if len(pending) else ():
            of_class = self._subset(np.flatnonzero(self.labels == label))
            reduced[pending, label] = of_class.nearest(Q[pending], 1).reduced[:, 0]
        return reduced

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
        weights, sample_weights, counts = (
            np.ones(len(chosen)) if values is None else values[chosen]
            for values in (self.weights, self.sample_weights, self.counts)
        )
        X = self._segments().take(chosen)
        return Drawn(X, self.labels[chosen], weights, self._ids_of(chosen), sample_weights, counts)

    def where(self, choose: Choice) -> "Records":
        """Return the chosen records, in an index of their own."""
        return self._subset(self._chosen(choose))

    def without(self, rows: Indices) -> "Records":
        """Return the other records, numbered from 0. They share the index's blocks."""
        weights = None if self.sample_weights is None else np.delete(self.sample_weights, rows)
        index, labels = without_rows(self.index, rows), np.delete(self.labels, rows)
        return Records(self.metric, index, labels, self.class_factors, weights)

    def repeat_samples(self) -> list[RepeatSample]:
        """Return what the rule for repeated rows needs to know."""
        samples = []
        for part in self._segments().parts:
            rows, X = slice(part.first, part.end), part.only_live(part.values)
            weights = None if self.sample_weights is None else self.sample_weights[rows]
            samples.append(sample_repeats(X, row_hashes(X), self.labels[rows], weights))
        return samples

    def merged(self, rule: RepeatRule) -> tuple["Records", Merged | None]:
        """Return one record for each cell and how to hold one out, or these records if few repeat."""
        cells = self.cells()
        summary = self.summary(cells, rule)
        return self if summary is None else self.of_cells(cells), summary

    def summary(self, cells: Cells, rule: RepeatRule) -> Merged | None:
        return summarize(cells, rule, self.class_factors)

    def cells(self) -> Cells:
        hashes = np.concatenate([part.only_live(row_hashes(part.values)) for part in self._segments().parts])
        ids = self._ids_of(np.arange(len(self)))
        return merge_cells(
            [Cells(hashes, self.labels, ids, np.ones(len(self)), self.explicit_sample_weights())]
        )

    def of_cells(self, cells: Cells) -> "Records":
        """Return a record for each of the cells whose first row is here."""
        own_ids = self._ids_of(np.arange(len(self)))
        here = np.flatnonzero(np.isin(cells.first_ids, own_ids))
        return replace(
            self._subset(np.searchsorted(own_ids, cells.first_ids[here])),
            sample_weights=cells.sample_weights[here],
            ids=cell_ids(cells, self.n_classes)[here],
            counts=cells.counts[here],
        )

    def reencoded(self, columns: Indices, class_factors: Doubles) -> "Records":
        """Return the same rows and index, with class c moved to `columns[c]`."""
        unmoved = np.array_equal(columns, np.arange(len(columns)))
        labels = self.labels if unmoved else columns.astype(np.int32).take(self.labels)
        return replace(self, labels=labels, class_factors=class_factors)

    def encoded(self) -> Indices:
        return self.labels.astype(np.int64)

    def explicit_sample_weights(self) -> Doubles:
        return np.ones(len(self)) if self.sample_weights is None else self.sample_weights

    def total_weight(self, choose: Choice) -> float:
        chosen = self._chosen(choose)
        return len(chosen) if self.weights is None else float(self.weights[chosen].sum())

    def _segments(self) -> Segments:
        return segments_of(self.index)

    def _neighbors(self, reduced: Doubles, rows: Indices) -> Neighbors:
        weights = None if self.weights is None else self.weights.take(rows)
        counts = None if self.counts is None else self.counts.take(rows)
        return Neighbors(self.metric, reduced, self._ids_of(rows), self.labels.take(rows), weights, counts)

    def _chosen(self, choose: Choice) -> Indices:
        ids = np.arange(len(self)) if self.ids is None else self.ids
        return np.flatnonzero(choose(ids, np.ones(len(self)) if self.weights is None else self.weights))

    def _ids_of(self, rows: Indices) -> Indices:
        return rows if self.ids is None else self.ids[rows]

    def _subset(self, rows: Indices) -> "Records":
        index = NeighborIndex(segments_of(self.index).take(rows), metric=self.metric, copy=False)
        weights = None if self.sample_weights is None else self.sample_weights[rows]
        counts = None if self.counts is None else self.counts[rows]
        labels, ids = self.labels[rows], self._ids_of(rows)
        return Records(self.metric, index, labels, self.class_factors, weights, ids, counts)

    @lazy
    def _log_weights(self) -> Doubles | None:
        return None if self.weights is None else np.log(self.weights)

    def fields(self) -> Fields:
        """Return what a model stores of its records, whose ids are 0, 1, ..."""
        weights = {"class_factors": self.class_factors, "sample_weights": self.sample_weights}
        return {"index": self.index, "labels": self.labels, **weights}

    @classmethod
    def from_fields(cls, stored: Fields) -> "Records":
        index, weights = stored["index"], stored["sample_weights"]
        require(isinstance(index, NeighborIndex), "it has no index.")
        require(index.metric in METRICS and len(index) == index.next_number, "its index is no classifier's.")
        shape, factors = (len(index),), _stored_weights(stored["class_factors"], "the class weights", (None,))
        labels = stored_array(stored["labels"], "the labels", np.int32, shape, low=0, high=len(factors) - 1)
        weights = None if weights is None else _stored_weights(weights, "the sample weights", shape)
        return cls(index.metric, index, labels, factors, weights)


def prepare_approximate(index: NeighborIndex, recall: Any) -> None:
    """Build an approximate search at once, so that its answers do not depend on the queries so far."""
    if check_recall(recall) < 1:
        index.prepare(recall=recall)


def rule_of(records: Any, all_natural: bool | None = None) -> RepeatRule:
    """Return the rule for repeated rows. Mapped rows do not look discrete, so they need `all_natural`."""
    rule = repeat_rule(records.repeat_samples())
    if all_natural is None:
        return rule
    return replace(rule, has_repeats=rule.has_repeats or all_natural, all_natural=all_natural)


def _stored_weights(value: Doubles, name: str, shape: tuple[int | None]) -> Doubles:
    return stored_array(value, name, np.float64, shape, low=_TINY, finite=True)
