"""Scores that reduce over lazy predictions, a block at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastprob._checks import Doubles, as_weights
from fastprob._labels import Labels, as_labels, encode
from fastprob.dask._blocks import Blocks, align, blocks_of, label_blocks, weight_blocks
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
        The label of each column: the model's `classes_`. Without it, integer labels are column numbers, and
        other labels are sorted, and must be as many as the columns.
    sample_weight : Dask array or series of shape (n,), optional

    Returns
    -------
    float
    """
    probs, labels = blocks_of(p, "p"), label_blocks(y)
    if classes is None:
        classes = _implied_classes(labels, probs.row_shape[0] if probs.row_shape else 2)
    return _mean(partial(_total_loss, classes), probs, labels, sample_weight)


def accuracy(y: Any, guesses: Any, sample_weight: Any) -> float:
    return _mean(_total_right, blocks_of(guesses, "X"), label_blocks(y), sample_weight)


def _implied_classes(labels: Blocks, n_columns: int) -> Labels | None:
    """Find the classes from all the labels, since a block may lack some. None stands for column numbers."""
    (distinct,) = fetch([combined([task(_distinct)([block]) for block in labels.values], _distinct)])
    if distinct.dtype.kind in "iu" or (distinct.dtype.kind in "bf" and len(distinct) != n_columns):
        return None
    if len(distinct) != n_columns:
        raise ValueError(f"y has {len(distinct)} labels but p has {n_columns} columns. Pass classes=.")
    return distinct


def _distinct(blocks: list[Any]) -> Labels:
    labels = [as_labels(block, "y") for block in blocks if len(block)]
    return encode(np.concatenate(labels))[0] if labels else np.empty(0, int)


def _mean(total: Callable[..., float], predictions: Blocks, labels: Blocks, sample_weight: Any) -> float:
    _, columns = align(predictions, labels, weight_blocks(sample_weight))
    parts = [task(_sums, total)(*blocks) for blocks in zip(*columns, strict=True)]
    ((score, weight),) = fetch([combined(parts, sum)])
    if not weight:
        raise ValueError("Every row's weight is zero: sample_weight must leave some row.")
    return float(score / weight)


def _sums(total: Callable[..., float], predictions: Any, labels: Any, sample_weight: Any) -> Doubles:
    labels = as_labels(labels, "y")
    weights = as_weights(1 if sample_weight is None else sample_weight, len(labels))
    return np.array([total(predictions, labels, weights) if weights.any() else 0, weights.sum()])


def _total_loss(classes: Any, probs: Any, labels: Labels, weights: Doubles) -> float:
    return negative_log_likelihood(labels, probs, classes=classes, sample_weight=weights)


def _total_right(guesses: Labels, labels: Labels, weights: Doubles) -> float:
    return weights[guesses == labels].sum()
