"""Predicted distributions paired with the true labels."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastprob._judging.distribution import Distribution, as_probabilities, known_columns
from fastprob._judging.reliability import Mask, Reliability  # Format 1 names the second in this module.
from fastprob._validation.checks import Doubles, Indices, as_floats, as_weights, column_names, warn
from fastprob._validation.labels import (
    Labels,
    are_right,
    as_classes,
    as_labels,
    columns_of,
    encode,
    is_one_label,
    only_column,
    quote,
)


class Truth(NamedTuple):
    """The true labels and their weights. Rows without weight are left out, whatever was predicted there."""

    labels: Labels
    weights: Doubles
    kept: Any  # Selects the remaining rows from the caller's.
    given: Labels  # With the rows without weight.

    @classmethod
    def of(cls, y: Any, sample_weight: Any = None) -> "Truth":
        labels = as_labels(y, "y")
        if not len(labels):
            raise ValueError("y must have at least one label.")
        weights = as_weights(1.0 if sample_weight is None else sample_weight, len(labels))
        if not weights.any():
            raise ValueError("sample_weight is zero for every row.")
        kept = slice(None) if weights.all() else weights > 0
        return cls(labels[kept], weights[kept], kept, labels)

    @property
    def n_given(self) -> int:
        return len(self.given)

    def check_rows(self, n_rows: int, name: str) -> None:
        if n_rows != self.n_given:
            raise ValueError(f"y has {self.n_given} labels, but {name} has {n_rows} rows.")

    def shares(self) -> Doubles:
        """Return weights that sum to 1."""
        scaled = self.weights / self.weights.max()
        return scaled / scaled.sum()

    def mean(self, values: Any) -> float:
        return float(np.average(values, weights=self.weights / self.weights.max()))

    def frequencies(self) -> Distribution:
        classes, encoded = encode(self.labels)
        totals = np.bincount(encoded, self.weights / self.weights.max()).astype(np.float64)
        return Distribution._unchecked(totals / totals.sum(), classes)


def accuracy(y: Any, guesses: Labels, sample_weight: Any) -> float:
    """Return the weighted share of right guesses. `y` may be a table of one column."""
    column = only_column(y, "y")
    truth = Truth.of(y if column is None else column, sample_weight)
    truth.check_rows(len(guesses), "X")
    if truth.labels.dtype.kind == "f" and (truth.labels != np.floor(truth.labels)).any():
        raise ValueError("y is continuous, but must hold labels. Bin it as it was binned for fit.")
    return truth.mean(are_right(guesses[truth.kept], truth.labels))


class Outcomes:
    """Each row's distribution, and the column that came true: -1 for a label that it lacks.

    Such a label gets a warning that names the `owner`, unless that is None.
    """

    def __init__(self, truth: Truth, p: Any, classes: Any = None, owner: str | None = "the model") -> None:
        distribution = as_distribution(p, classes, truth)
        if len(distribution.shape) == 2:
            truth.check_rows(len(distribution), "p")
            distribution = distribution if len(truth.labels) == truth.n_given else distribution[truth.kept]
        self.truth = truth
        self.distribution = distribution
        known = distribution.classes
        self.columns = known_columns(truth.labels, known, owner) if owner else columns_of(truth.labels, known)

    def losses(self) -> Doubles:
        return 0.0 - self.distribution._log_prob_at(self.columns)  # Never -0.

    def squared_errors(self) -> Doubles:
        # The true class is left out of the squares: adding and removing it would round a small score away.
        probs = self.distribution.probs
        others = np.where(self.columns[:, None] == np.arange(probs.shape[-1]), 0, probs)
        return np.einsum("nk,nk->n", others, others) + np.expm1(-self.losses()) ** 2

    def event(self, label: Any = None) -> tuple[Doubles, Mask]:
        """Return each row's probability of a label, or else of its top label, and whether it came true."""
        probs = np.broadcast_to(self.distribution.probs, (len(self.columns), len(self.distribution.classes)))
        if label is None:
            top = probs.argmax(axis=1)
            return np.take_along_axis(probs, top[:, None], 1)[:, 0], top == self.columns
        column = column_of_label(label, self.distribution.classes)
        return probs[:, column], self.columns == column

    def reliability(self, label: Any, bins_of: Callable[[Doubles], Indices]) -> Reliability:
        probs, happened = self.event(label)
        return Reliability.of_rows(bins_of(probs), probs, happened, self.truth.shares())

    def places(self) -> Indices:
        """Return each true label's place in `Distribution.top`, from 0. An unknown one is past the end."""
        p = self.distribution
        keys = p.probs if p._log_probs is None else p.log_probs
        own, columns = p._pick(keys, self.columns, -np.inf)[:, None], self.columns[:, None]
        ahead = (keys > own) | ((keys == own) & (np.arange(len(p.classes)) < columns))
        places = np.where(p.probs.argmax(axis=-1) == self.columns, 0, np.maximum(ahead.sum(axis=1), 1))
        return np.where(self.columns < 0, len(p.classes), places)


def column_of_label(label: Any, classes: Labels) -> int:
    if not is_one_label(label) or (column := columns_of(as_labels([label], "label"), classes)[0]) < 0:
        raise ValueError(f"label must be one of the classes ({quote(classes)}), not {label!r}.")
    return int(column)


def positive_label(classes: Labels) -> Any:
    """Return the later of two classes in sorted order, and None for any other number of them."""
    return encode(classes)[0][1:].tolist()[0] if len(classes) == 2 else None


def as_distribution(p: Any, classes: Any, truth: Truth | None) -> Distribution:
    """Read probabilities in any form that the metrics take. `truth` is needed only if `classes` is None."""
    if isinstance(p, Distribution):
        if len(p.shape) > 2:
            raise ValueError(f"p must have a row for each label of y, but has shape {p.shape}.")
        if classes is not None and as_classes(classes).tolist() != p.classes.tolist():
            raise ValueError("p carries its own classes, and these differ. Leave out classes.")
        return p
    probs = as_floats(p, "p").astype(np.float64, copy=False)
    if probs.ndim not in (1, 2):
        raise ValueError(f"p must have a row for each label of y, but has shape {probs.shape}.")
    if probs.shape[1:] == (1,) and (probs < 0.99).any():  # Not the only class, but one of two.
        probs = probs[:, 0]
    n_columns = 2 if probs.ndim == 1 else probs.shape[1]
    if classes is None:
        assert truth is not None
        classes = implied_classes(encode(truth.labels)[0], truth.given, n_columns, column_names(p))
    classes = as_classes(classes)
    if len(classes) != n_columns:
        raise ValueError(f"p stands for {n_columns} classes, but classes has {len(classes)} labels.")
    if probs.ndim == 2:
        return Distribution._unchecked(as_probabilities(probs, "p"), classes)
    if not (probs.min(initial=0) >= 0 and probs.max(initial=0) <= 1):
        raise ValueError(
            "p must hold probabilities from 0 to 1, and no NaN. For scores, use fastprob.sigmoid."
        )
    first, second = classes.tolist()
    if isinstance(first, str) and [first] == (column_names(p) or [getattr(p, "name", None)]):
        warn(f"p is named {first!r}, but one column is read as the probability of {second!r}. Pass that.")
    both, logs = np.empty((2, len(probs), 2))
    both[:, 1] = probs
    np.subtract(1, probs, both[:, 0])
    with np.errstate(divide="ignore"):
        logs[:, 0], logs[:, 1] = np.log1p(-probs), np.log(probs)
    return Distribution._unchecked(both, classes, logs)


def implied_classes(distinct: Labels, given: Labels, n_columns: int, names: list[Any]) -> Labels:
    """Return the label of each column of probabilities that came without classes.

    `distinct` has the sorted labels that have weight. `given` also has those without, which may be
    placeholders, so it is used only where `distinct` is ambiguous. `names` are a table's, or empty.
    """
    integers = distinct.dtype.kind in "iu"
    if integers and all(isinstance(name, str) and re.fullmatch(r"-?\d+", name) for name in names):
        names = list(map(int, names))  # Files and Polars hold names as text.
    is_named = names and names != list(range(n_columns))
    if is_named and (columns_of(distinct, np.array(names, dtype=object)) >= 0).all():
        return as_classes(names, "the columns of p")
    if len(distinct) == n_columns:
        return distinct
    if distinct.dtype.kind == "b" and n_columns == 2:
        return np.array([False, True])
    could_be_columns = integers and distinct[0] >= 0 and distinct[-1] < n_columns
    if could_be_columns and distinct[0] == 0:
        return np.arange(n_columns)
    every = encode(given)[0]
    if len(every) == n_columns and (not could_be_columns or (np.diff(every) == 1).all()):
        return every
    advice = "Pass classes=model.classes_, or get p from fastprob.predict_distribution(model, X)."
    if not could_be_columns:
        raise ValueError(
            f"It is not clear which of the {n_columns} columns of p go with the labels of y "
            f"({quote(distinct)}). {advice}"
        )
    if every[0] != 0:
        warn(
            f"The labels of y ({quote(distinct)}) are read as column numbers of p, from 0 to "
            f"{n_columns - 1}. y has no 0, so they may count from 1 instead, and then this score is wrong. "
            f"{advice}"
        )
    return np.arange(n_columns)
