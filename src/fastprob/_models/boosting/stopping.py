"""Early stopping: the folds, and the best round so far."""

import math
from typing import Any

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import Repeats, Split, cv_splits, repeats_in

_FOLDS, _LARGE_TABLE_FOLDS = 5, 10
# Rows times scores, over all members. Beyond this, a further member gains too little for its cost.
_MOST_WORK = 400_000
_LEAST_GAIN = 1e-4  # In the held-out loss, relative to the first round's: rare labels make all losses small.


def split_rows(data: TrainingSet, cv: Any, rng: np.random.Generator) -> tuple[list[Split], float]:
    """Return the splits, and how many independent observations the rows are worth."""
    repeats = repeats_in(data)
    if cv is None:
        return _seeded_splits(data, repeats, rng), repeats.effective_size()
    return [Split.of_rows(data, *split) for split in cv_splits(cv, data)], repeats.effective_size()


def _seeded_splits(data: TrainingSet, repeats: Repeats, rng: np.random.Generator) -> list[Split]:
    """Return five folds, or of a large table a few of ten. There are none if the rows cannot be split."""
    n_scores = data.n_classes if data.n_classes > 2 else 1
    n_used = min(max(_MOST_WORK // (data.n_rows * n_scores), 1), _FOLDS)
    n_folds = _FOLDS if n_used == _FOLDS else _LARGE_TABLE_FOLDS
    if repeats.rule.has_repeats:
        shares = (repeats.held_out_shares(int(fold), n_folds) for fold in rng.permutation(n_folds)[:n_used])
    else:
        # Dealing out the shuffled classes keeps their shares.
        order = rng.permutation(data.n_rows)
        folds = np.empty(data.n_rows, np.int8)
        folds[order[data.encoded[order].argsort(kind="stable")]] = np.arange(data.n_rows) % n_folds
        shares = ((folds == fold).astype(np.float64) for fold in range(n_used))
    splits = (Split.of_shares(data, share) for share in shares)
    return [split for split in splits if len(split.training) and len(split.held_out)]


def should_stop(losses: list[float], learning_rate: float) -> bool:
    """Whether the latest rounds have gained nothing on the best before them.

    They are a tenth of all, and at least as many as add up to two full Newton steps.
    """
    patience = max(10, math.ceil(min(2 / learning_rate, len(losses))), len(losses) // 10)
    if len(losses) <= patience:
        return False
    return min(losses[:-patience]) - min(losses[-patience:]) <= _LEAST_GAIN * losses[0]
