"""Target encoding: a category becomes its rows' mean label, from folds that the row is not in."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import TargetEncoder

from fastprob._estimator.repeats import find_repeats
from fastprob._estimator.training import as_target
from fastprob._judging.distribution import Distribution
from fastprob._validation.checks import Doubles, Floats, Indices
from fastprob._validation.labels import encode

_FOLDS = 5
# A category's mean label is shrunk toward the overall mean by this many rows (the m-estimate).
_PRIOR_ROWS = 10.0


class Targets(NamedTuple):
    values: Doubles  # (rows, outputs), each in units of its standard deviation.
    suffixes: list[str]
    labels: Indices  # Encoded, for the rule for repeated rows.


def targets_of(y: Any, n_rows: int, most: int) -> Targets | None:
    """Return each class's indicator, or a regression's y itself. Of two classes the second is enough."""
    soft = isinstance(y, Distribution)
    classes, labels = (y.classes, np.atleast_2d(y.probs).argmax(axis=1)) if soft else encode(as_target(y))
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(labels)}: give one label for each row.")
    if not soft and classes.dtype.kind == "f" and (classes % 1).any():
        values, suffixes = classes[labels, None].astype(np.float64), [" (mean of y)"]
    elif len(classes) > max(most, 2):
        return None
    else:
        first = int(len(classes) == 2)
        values = (np.atleast_2d(y.probs) if soft else np.eye(len(classes))[labels])[:, first:]
        suffixes = [f" (share of {label})" for label in classes[first:]]
    deviations = values.std(axis=0)
    return Targets(values / np.where(deviations > 0, deviations, 1), suffixes, labels)


def folds_of(matrix: Floats, labels: Indices) -> list[np.ndarray]:
    rule, hashes = find_repeats(matrix, labels, None)
    return [rule.held_out_shares(hashes, None, fold, _FOLDS) > 0 for fold in range(_FOLDS)]


def target_table(slots: Indices, n_slots: int, targets: Doubles) -> Doubles:
    """Return how far each slot's shrunk mean of each target lies from that of all these rows.

    The overall mean is left out: across folds it moves against the held-out labels, and would leak them.
    """
    table = np.zeros((n_slots, targets.shape[1]))
    for outputs, target in zip(table.T, targets.T, strict=True):
        encoder = TargetEncoder(target_type="continuous", smooth=_PRIOR_ROWS).fit(slots[:, None], target)
        outputs[encoder.categories_[0]] = encoder.encodings_[0] - encoder.target_mean_
    return table


def out_of_fold(slots: Indices, n_slots: int, targets: Doubles, folds: Iterable[np.ndarray]) -> Doubles:
    """Return each row's entry in the `target_table` of the other folds. A fold is a mask over the rows."""
    outputs = np.zeros(targets.shape)
    for held_out in folds:
        if not held_out.all():
            outputs[held_out] = target_table(slots[~held_out], n_slots, targets[~held_out])[slots[held_out]]
    return outputs
