"""From the arguments of `fit` to checked arrays."""

import sys
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from fastprob._judging.distribution import Distribution
from fastprob._utils.lazy import lazy
from fastprob._validation.checks import Doubles, Indices, as_weights, warn
from fastprob._validation.labels import (
    Labels,
    as_classes,
    as_labels,
    columns_of,
    encode,
    only_column,
    quote,
    sort_order,
)


@dataclass(frozen=True)
class TrainingSet:
    """Checked training rows, at least one, all of positive weight.

    `X` and `weights` may be the caller's own arrays: never write to them, and copy them to keep them.
    """

    X: Any  # From `as_features`. With `positions`, it has further rows, which must have no influence.
    classes: Labels  # Sorted. A label that was declared, or has no weight, has no rows.
    encoded: Indices  # Each row's position in `classes`; for soft labels, that of the most probable.
    weights: Doubles | None = None  # sample_weight times class_weight. None: all 1.
    soft_labels: Doubles | None = None  # (rows, classes), if y was a Distribution.
    kept: np.ndarray | None = None  # A mask over the caller's rows, if some had no weight and were removed.
    sample_weights: Doubles | None = None  # The caller's own, without class_weight. None: all 1.
    positions: Indices | None = None  # Each row's position in X, if the weightless rows were left in X.

    @property
    def n_rows(self) -> int:
        return len(self.encoded)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @lazy
    def class_totals(self) -> Doubles:
        """The total weight of each class. It is 0 only for a label without rows."""
        if self.soft_labels is None:
            return np.bincount(self.encoded, self.weights, self.n_classes).astype(np.float64)
        return (self.soft_labels * (1 if self.weights is None else self.weights[:, None])).sum(axis=0)

    @lazy
    def pseudo_count(self) -> float:
        """The weight credited to a label without rows."""
        return pseudo_count_of(self.weights)

    def take(self, rows: Indices | np.ndarray) -> "TrainingSet":
        """Return a copy of some rows, with the same classes."""
        return self._subset(rows).compact()

    def compact(self) -> "TrainingSet":
        """Return the same rows with an X that holds no others. That copies X if there are `positions`."""
        return self if self.positions is None else replace(self, X=self.X[self.positions], positions=None)

    def sparse_columns(self) -> Any:
        """Return a sparse X transposed, in a new CSR array. Rows outside `positions` hold zeros there."""
        columns = self.X.T.tocsr()
        if self.positions is not None:
            weightless = np.ones(self.X.shape[0], bool)
            weightless[self.positions] = False
            columns.data[weightless[columns.indices]] = 0  # A wild value may overflow, and 0 * inf is NaN.
        return columns

    def _subset(self, rows: Indices | np.ndarray) -> "TrainingSet":
        """Return some rows, sharing X."""
        weights, soft_labels, sample_weights = (
            None if x is None else x[rows] for x in (self.weights, self.soft_labels, self.sample_weights)
        )
        positions = (np.arange(self.n_rows) if self.positions is None else self.positions)[rows]
        return TrainingSet(
            self.X, self.classes, self.encoded[rows], weights, soft_labels, None, sample_weights, positions
        )


def pseudo_count_of(weights: Doubles | None) -> float:
    """Return 0.5, or half the mean weight if that is less: weights below 1 are not counts of rows."""
    return 0.5 if weights is None else 0.5 * min(1.0, max(float(weights.mean()), sys.float_info.min))


def training_set(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    class_weight: Any = None,
    in_place: bool = False,
) -> TrainingSet:
    """Check and encode the labels and weights of the rows X, which come from `as_features`.

    Rows of weight 0 are removed, but their labels stay among the classes. `in_place` spares the copy of
    X that this takes, for a model that reads X through `positions`.
    """
    if not X.shape[0]:
        raise ValueError(f"X has 0 sample(s) (shape={X.shape}) while a minimum of 1 is required.")
    data = _with_soft_labels(X, y) if isinstance(y, Distribution) else TrainingSet(X, *_encode_target(y))
    if data.n_rows != X.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows but y has {data.n_rows}: give one label for each row.")
    if sample_weight is not None:
        weights = as_weights(sample_weight, data.n_rows)
        data = replace(data, weights=weights, sample_weights=weights)
    declared = declared_classes(classes)
    if class_weight is not None:
        data = _with_class_weight(data, class_factors(data, class_weight, declared))
    if data.weights is not None:
        data = _without_weightless_rows(data, data.weights)
    if not in_place:
        data = data.compact()
    return data if declared is None else with_classes(data, declared)


def declared_classes(classes: Any) -> Labels | None:
    """Return the argument `classes`, checked and sorted."""
    if classes is None:
        return None
    return encode(as_classes(list(classes) if isinstance(classes, Set) else classes))[0]


def label_rows(X: Any, y: Any, sample_weight: Any) -> TrainingSet:
    """For a wrapper, which hands X on unread: return a training set whose `X` is the rows' numbers."""
    if isinstance(y, Distribution):
        raise TypeError("This model takes no soft labels as y. Pass y.mode() instead.")
    if not (getattr(X, "shape", None) or isinstance(X, Sequence)):
        raise TypeError(f"X must be an array, a table or a list of rows, not {type(X).__name__}.")
    return training_set(np.arange(n_rows(X)), y, sample_weight)


def n_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def as_target(y: Any) -> Labels:
    """Return the labels that `fit` was given as a 1-D array."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    if (column := only_column(y, "y")) is not None:
        message = "A column-vector y was passed when a 1d array was expected. Pass the column itself."
        warn(message, DataConversionWarning)
    return as_labels(y if column is None else column, "y")


def _encode_target(y: Any) -> tuple[Labels, Indices]:
    labels = as_target(y)
    try:
        classes, encoded = encode(labels)
    except TypeError as error:
        raise TypeError(f"Unknown label type: y cannot be sorted ({error}). Use text or integers.") from None
    if classes.dtype.kind == "f":
        fractional = classes[np.isinf(classes) | (classes != np.floor(classes))]
        if len(fractional):
            raise ValueError(
                f"Unknown label type: y is continuous, with values such as {fractional[0]}. Bin it into "
                "classes, or pass probabilities as fastprob.Distribution(probs, classes)."
            )
    return classes, encoded


def _with_soft_labels(X: Any, y: Distribution) -> TrainingSet:
    order = sort_order(y.classes)
    probs = np.ascontiguousarray(np.atleast_2d(y.probs)[:, order])
    probs /= probs.sum(axis=1, keepdims=True)
    return TrainingSet(X, y.classes[order], probs.argmax(axis=1), soft_labels=probs)


def _with_class_weight(data: TrainingSet, factors: Doubles) -> TrainingSet:
    weights = 1.0 if data.weights is None else data.weights
    if data.soft_labels is None:
        return replace(data, weights=weights * factors[data.encoded])
    # A soft label is a bundle of fractional rows, one for each class.
    shares = data.soft_labels * factors
    totals = shares.sum(axis=1)
    shares /= np.where(totals > 0, totals, 1)[:, None]
    return replace(data, encoded=shares.argmax(axis=1), weights=weights * totals, soft_labels=shares)


def class_factors(data: TrainingSet, class_weight: Any, declared: Labels | None) -> Doubles:
    """Return the weight of each of `data.classes`. `class_weight` may also name `declared` labels."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = data.class_totals
        return totals.sum() / max(1, np.count_nonzero(totals)) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict by label, not {class_weight!r}.")
    labels = data.classes.tolist()
    # A fold may lack a label. But a spare key beside a label with no key is a slip, such as "1" for 1.
    spare = class_weight.keys() - {*labels, *([] if declared is None else declared.tolist())}
    if spare and not class_weight.keys() >= set(labels):
        raise ValueError(
            f"class_weight names {sorted(spare, key=repr)}, but the labels of y are {quote(data.classes)}. "
            "If these rows merely lack a label, as a fold may, list all the labels in classes=."
        )
    return as_weights([class_weight.get(label, 1) for label in labels], len(labels), "class_weight")


def _without_weightless_rows(data: TrainingSet, weights: Doubles) -> TrainingSet:
    with np.errstate(over="ignore"):
        total = weights.sum()
    if total == 0:
        raise ValueError("Every row's weight is zero: sample_weight and class_weight must leave some row.")
    if total == np.inf:
        raise ValueError("The sum of sample_weight overflows. Scale the weights down.")
    if weights.all():
        return data
    kept = weights > 0
    return replace(data._subset(kept), kept=kept)


def with_classes(data: TrainingSet, classes: Labels) -> TrainingSet:
    """Renumber the labels by their positions in `classes`, which is sorted and holds all that have weight."""
    columns = columns_of(data.classes, classes)
    found = columns >= 0
    if not found.all() and len(lacking := data.classes[~found & (data.class_totals > 0)]):
        raise ValueError(f"y has labels that classes lacks: {quote(lacking)}. Add them.")
    soft_labels = None
    if data.soft_labels is not None:
        soft_labels = np.zeros((data.n_rows, len(classes)))
        soft_labels[:, columns[found]] = data.soft_labels[:, found]
    return replace(data, classes=classes, encoded=columns[data.encoded], soft_labels=soft_labels)


def without_absent_classes(data: TrainingSet) -> TrainingSet:
    """Drop the declared labels that have no rows, for a model that needs no output for them."""
    present = data.class_totals > 0
    if present.all():
        return data
    soft_labels = None if data.soft_labels is None else data.soft_labels[:, present]
    encoded = (present.cumsum() - 1)[data.encoded]
    return replace(data, classes=data.classes[present], encoded=encoded, soft_labels=soft_labels)
