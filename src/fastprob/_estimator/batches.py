"""Labels and weights that arrive in batches: from calls of `partial_fit`, or from the shards of a cluster."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastprob._estimator.training import TrainingSet, class_factors, training_set
from fastprob._estimator.tuning import cv_splits
from fastprob._judging.distribution import Distribution
from fastprob._validation.checks import Doubles, Indices, as_weights
from fastprob._validation.labels import Labels, columns_of, encode, join_labels


class LabelTotals(NamedTuple):
    """The distinct labels seen, and each one's total sample weight."""

    labels: Labels
    totals: Doubles


def add_totals(parts: Sequence[LabelTotals]) -> LabelTotals:
    labels, encoded = encode(join_labels([seen.labels for seen in parts]))
    totals = np.bincount(encoded, np.concatenate([seen.totals for seen in parts]))
    return LabelTotals(labels, totals.astype(np.float64))


class LabelEncoding:
    """The classes and their weights, as one `fit` on all the batches would find them."""

    def __init__(self, seen: LabelTotals, classes: Any, class_weight: Any) -> None:
        # A row for each label, with the weight of all its rows.
        blank = np.empty((len(seen.labels), 0))
        pooled = training_set(blank, seen.labels, seen.totals, classes=classes, class_weight=class_weight)
        factors = np.ones(len(blank))
        if class_weight is not None:
            raw = TrainingSet(blank, seen.labels, np.arange(len(blank)), seen.totals)
            factors = class_factors(raw, class_weight, pooled.classes)
        self.classes, self.class_totals = pooled.classes, pooled.class_totals
        self.class_factors = np.ones(pooled.n_classes)
        self.class_factors[pooled.encoded] = factors if pooled.kept is None else factors[pooled.kept]


class EncodedBatch(NamedTuple):
    """A batch without its weightless rows."""

    kept: np.ndarray | None  # A mask over the batch, or None if all its rows are kept.
    encoded: Indices
    sample_weights: Doubles | None

    def removed_rows(self) -> Indices:
        """Return, for each row that was removed, how many kept rows come before it."""
        removed = np.empty(0, np.int64) if self.kept is None else np.flatnonzero(~self.kept)
        return removed - np.arange(len(removed))


class Batch:
    """The checked labels and sample weights of at least one row."""

    def __init__(self, y: Any, sample_weight: Any, n_rows: int) -> None:
        if isinstance(y, Distribution):
            raise TypeError("This model takes no soft labels as y. Pass y.mode() instead.")
        if not n_rows:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        data = training_set(np.empty((n_rows, 0)), y)
        self._encoded = data.encoded
        self._weights = None if sample_weight is None else as_weights(sample_weight, n_rows).copy()
        self.seen = LabelTotals(data.classes, np.bincount(data.encoded, self._weights).astype(np.float64))

    def encode(self, encoding: LabelEncoding) -> EncodedBatch:
        columns = columns_of(self.seen.labels, encoding.classes)
        columns[encoding.class_totals[columns] == 0] = -1
        encoded, weights = columns.take(self._encoded), self._weights
        if columns.min() >= 0 and (weights is None or weights.all()):
            return EncodedBatch(None, encoded, weights)
        kept = encoded >= 0 if weights is None else (encoded >= 0) & (weights > 0)
        return EncodedBatch(kept, encoded[kept], None if weights is None else weights[kept])


def splits_of(
    cv: Any, classes: Labels, encoded: Indices, removed_rows: Indices
) -> list[tuple[Indices, Indices]]:
    """Return `cv_splits` for rows of which only the encoded labels and the `removed_rows` are at hand."""
    kept = np.insert(np.ones(len(encoded), bool), removed_rows, False)
    return cv_splits(cv, TrainingSet(np.empty((len(encoded), 0)), classes, encoded, kept=kept))
