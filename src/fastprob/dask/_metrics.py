"""Scores that reduce over lazy predictions, a block at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastprob._estimator.batches import LabelTotals, add_totals
from fastprob._judging.outcomes import implied_classes
from fastprob._validation.checks import Doubles, as_weights, column_names
from fastprob._validation.labels import Labels, are_right, as_labels, encode
from fastprob.dask._blocks import align, blocks_of, label_blocks, weight_blocks
from fastprob.dask._tasks import combined, fetch, task
from fastprob.metrics import negative_log_likelihood


def average_nll(y: Any, p: Any, *, classes: Any = None, sample_weight: Any = None) -> float:
    """Return the mean of ``-log p(y)``, like `fastprob.metrics.average_nll`, computed on the workers.

    Parameters
    ----------
    y : Dask array or series of shape (n,)
        The true labels. Its chunks need not match those of `p`.
    p : Dask array of shape (n, K) or (n,)
        Rows that sum to 1, such as those of `predict_proba`.
    classes : array of shape (K,), optional
        The label of each column: the model's `classes_`. Without it, they are inferred as on one machine.
    sample_weight : Dask array or series of shape (n,), optional

    Returns
    -------
    float
    """
    probs = blocks_of(p, "p")
    _, columns = align(probs, label_blocks(y), weight_blocks(sample_weight))
    if classes is None:
        # From all the labels, since a block may lack some.
        parts = [task(_seen)(labels, weights) for _, labels, weights in zip(*columns, strict=True)]
        (seen,) = fetch([combined(parts, add_totals)])
        require_weight(seen.totals.sum())
        n_columns = probs.row_shape[0] if probs.row_shape else 2
        classes = implied_classes(seen.labels[seen.totals > 0], seen.labels, n_columns, column_names(p))
    return _mean(partial(_total_loss, classes), columns)


def accuracy(y: Any, guesses: Any, sample_weight: Any) -> float:
    _, columns = align(blocks_of(guesses, "X"), label_blocks(y), weight_blocks(sample_weight))
    return _mean(_total_right, columns)


def _seen(labels: Any, sample_weight: Any) -> LabelTotals:
    distinct, encoded = encode(as_labels(labels, "y"))
    weights = as_weights(1 if sample_weight is None else sample_weight, len(encoded))
    return LabelTotals(distinct, np.bincount(encoded, weights).astype(np.float64))


def require_weight(total: float) -> None:
    if not total:
        raise ValueError("Every row's weight is zero: sample_weight must leave some row.")


def _mean(total: Callable[..., float], columns: list[list[Any]]) -> float:
    """`columns` has the aligned blocks of the predictions, the labels and the weights."""
    parts = [task(_sums, total)(*blocks) for blocks in zip(*columns, strict=True)]
    ((score, weight),) = fetch([combined(parts, sum)])
    require_weight(weight)
    return float(score / weight)


def _sums(total: Callable[..., float], predictions: Any, labels: Any, sample_weight: Any) -> Doubles:
    labels = as_labels(labels, "y")
    weights = as_weights(1 if sample_weight is None else sample_weight, len(labels))
    return np.array([total(predictions, labels, weights) if weights.any() else 0, weights.sum()])


def _total_loss(classes: Any, probs: Any, labels: Labels, weights: Doubles) -> float:
    return negative_log_likelihood(labels, probs, classes=classes, sample_weight=weights)


def _total_right(guesses: Labels, labels: Labels, weights: Doubles) -> float:
    return weights[are_right(guesses, labels)].sum()
