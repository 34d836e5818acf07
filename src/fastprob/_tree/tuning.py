"""Choosing the shrinkage. It does not change a tree's shape, so one tree a split scores every candidate."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastprob._checks import Doubles, Indices
from fastprob._native import tree as native
from fastprob._training import TrainingSet
from fastprob._tree.structure import Tree
from fastprob._tuning import cv_splits, tuning_curve

_FEWEST_ROWS = 10
_UNTUNED_SHRINKAGE = 1.0  # in rows of mean weight
# Up to four of five folds, and fewer once enough rows are held out.
_FOLDS, _MOST_FITS, _ENOUGH_ROWS = 5, 4, 20_000


def tune_shrinkage(
    data: TrainingSet, cv: Any, grow: Callable[[Indices], Tree], advance: Callable[[], None]
) -> tuple[float, dict[str, np.ndarray]]:
    """Return the shrinkage of least held-out loss, and the tuning curve."""
    mean_weight = 1.0 if data.weights is None else float(data.weights.mean())
    # Even where no held-out row was missed, a quarter of a row keeps a miss from costing without bound.
    candidates = mean_weight * 2 ** np.arange(-2, np.log2(data.n_rows) + 2, 0.5)
    losses, total = np.zeros(len(candidates)), 0.0
    for training, held_out in _default_splits(data) if cv is None else cv_splits(cv, data):
        tree = grow(np.ascontiguousarray(training, np.int64))
        # A class that the tree never saw has probability 0 under every candidate.
        held_out = held_out[
            np.bincount(data.codes[training], minlength=data.n_classes)[data.codes[held_out]] > 0
        ]
        for start in range(0, len(held_out), _ENOUGH_ROWS):
            rows = held_out[start : start + _ENOUGH_ROWS].astype(np.int64)
            weights = np.ones(len(rows)) if data.weights is None else data.weights[rows] / mean_weight
            losses -= np.einsum("i,ij", weights, _log_likelihoods(tree, data, rows, candidates))
            total += weights.sum()
        advance()
    if not total:
        return _UNTUNED_SHRINKAGE * mean_weight, tuning_curve([], shrinkage=[])
    return float(candidates[losses.argmin()]), tuning_curve(losses / total, shrinkage=candidates)


def _default_splits(data: TrainingSet) -> list[tuple[Indices, Indices]]:
    if data.n_rows < _FEWEST_ROWS:
        return []
    order = np.random.default_rng(0).permutation(data.n_rows)
    size = min(data.n_rows // _FOLDS, _ENOUGH_ROWS)
    folds = order[: size * min(_MOST_FITS, _ENOUGH_ROWS // size)].reshape(-1, size)
    return [(np.delete(np.arange(data.n_rows), fold), np.sort(fold)) for fold in folds]


def _log_likelihoods(tree: Tree, data: TrainingSet, rows: Indices, candidates: Doubles) -> Doubles:
    leaves = native.find_leaves(tree, data.X, rows)
    truth = native.likelihoods(tree, leaves, data.codes[rows].astype(np.int32), candidates)
    return np.log(np.maximum(truth, np.finfo(float).tiny, out=truth), out=truth)
