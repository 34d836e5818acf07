"""Choosing the shrinkage. It does not change a tree's shape, so one tree a split scores every candidate."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import Repeats, Split, cv_splits, tuning_curve
from fastprob._models.tree.structure import Tree
from fastprob._native import tree as native
from fastprob._validation.checks import Doubles, Indices

_FEWEST_ROWS = 10
_UNTUNED_SHRINKAGE = 1.0  # in observations of mean weight
# Up to four of five folds, and fewer once enough rows are held out.
_FOLDS, _MOST_FITS, _ENOUGH_ROWS = 5, 4, 20_000


def tune_shrinkage(
    data: TrainingSet,
    repeats: Repeats,
    cv: Any,
    grow: Callable[[TrainingSet, Indices], Tree],
    advance: Callable[[], None],
) -> tuple[float, dict[str, np.ndarray]]:
    """Return the shrinkage of least held-out loss, and the tuning curve."""
    count = repeats.effective_size()
    mean_weight = float(data.class_totals.sum()) / count
    # Even where no held-out row was missed, a quarter of a row keeps a miss from costing without bound.
    candidates = mean_weight * 2 ** np.arange(-2, np.log2(count) + 2, 0.5)
    losses, total = np.zeros(len(candidates)), 0.0
    for training, held_out, training_weights, held_out_weights in _splits(data, repeats, count, cv):
        tree = grow(replace(data, weights=training_weights), training)
        # A class that the tree never saw has probability 0 under every candidate.
        held_out = held_out[
            np.bincount(data.encoded[training], minlength=data.n_classes)[data.encoded[held_out]] > 0
        ]
        for start in range(0, len(held_out), _ENOUGH_ROWS):
            rows = held_out[start : start + _ENOUGH_ROWS]
            weights = np.ones(len(rows)) if held_out_weights is None else held_out_weights[rows] / mean_weight
            losses -= np.einsum("i,ij", weights, _log_likelihoods(tree, data, rows, candidates))
            total += weights.sum()
        advance()
    if not total:
        return _UNTUNED_SHRINKAGE * mean_weight, tuning_curve([], shrinkage=[])
    return float(candidates[losses.argmin()]), tuning_curve(losses / total, shrinkage=candidates)


def _splits(data: TrainingSet, repeats: Repeats, count: float, cv: Any) -> Iterator[Split]:
    if cv is not None:
        yield from (Split.of_rows(data, *rows) for rows in cv_splits(cv, data))
    elif count >= _FEWEST_ROWS:
        size = min(int(count) // _FOLDS, _ENOUGH_ROWS)
        order = np.random.default_rng(0).permutation(data.n_rows)
        for fold in range(min(_MOST_FITS, _ENOUGH_ROWS // size)):
            if repeats.rule.has_repeats:
                shares = repeats.held_out_shares(fold, int(count) // size)
            else:
                shares = np.zeros(data.n_rows)
                shares[order[fold * size : (fold + 1) * size]] = 1
            if shares.min() < 1:
                yield Split.of_shares(data, shares)


def _log_likelihoods(tree: Tree, data: TrainingSet, rows: Indices, candidates: Doubles) -> Doubles:
    leaves = native.find_leaves(tree, data.X, rows)
    truth = native.likelihoods(tree, leaves, data.encoded[rows].astype(np.int32), candidates)
    return np.log(np.maximum(truth, np.finfo(float).tiny, out=truth), out=truth)
