"""Which rows train a map, which judge it, and the samples that each step takes."""

import math
from typing import Any

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import Repeats, Split, cv_splits
from fastprob._models.knn.metric.objective import Rows
from fastprob._validation.checks import Doubles, Indices

# A fold is a fifth of the rows, or less if that is still this many.
_FEWEST_FOLDS, _MOST_FOLDS, _LARGE_FOLD = 5, 20, 4096
# Each fold trains a map of its own, and folds are added until this many rows are held out.
_ENOUGH_HELD_OUT = 512


def choose_splits(data: TrainingSet, repeats: Repeats, cv: Any, rng: np.random.Generator) -> list[Split]:
    """Return the splits that have rows on both sides. There may be none."""
    if cv is not None:
        return [Split.of_rows(data, *split) for split in cv_splits(cv, data)]
    n_observations = repeats.effective_size()
    n_folds = int(min(max(n_observations // _LARGE_FOLD, _FEWEST_FOLDS), _MOST_FOLDS))
    used = range(min(math.ceil(_ENOUGH_HELD_OUT * n_folds / n_observations), n_folds))
    if repeats.rule.has_repeats:
        shares = [repeats.held_out_shares(fold, n_folds) for fold in used]
    else:  # Dealing out the shuffled classes in turn keeps their shares.
        order, folds = rng.permutation(data.n_rows), np.empty(data.n_rows)
        folds[order[data.encoded[order].argsort(kind="stable")]] = np.arange(data.n_rows) % n_folds
        shares = [(folds == fold).astype(np.float64) for fold in used]
    splits = (Split.of_shares(data, held_out) for held_out in shares)
    return [split for split in splits if len(split.training) and len(split.held_out)]


class Sampler:
    """Draws samples of one size from some rows, in shuffled passes. If the rows are few, it gives them all.

    A row is drawn in proportion to its weight, and more often if its class is rare. Its weight in the sample
    makes up for both. The weights of a sample add up to about 1.
    """

    def __init__(
        self, rows: Rows, among: Indices, weights: Doubles | None, size: int, rng: np.random.Generator
    ) -> None:
        shares = np.ones(len(among)) if weights is None else weights[among]
        shares /= shares.sum()
        self._rows, self._among, self._size, self._rng = rows, among, size, rng
        self._all = rows.take(among, shares.clip(np.finfo(np.float32).tiny)) if len(among) <= size else None
        labels = rows.labels[among]
        boosts = np.bincount(labels, shares).clip(1 / len(among)) ** -0.5
        self._cumulative = np.cumsum(shares * boosts[labels])
        self._class_weights = (self._cumulative[-1] / size / boosts).astype(rows.X.dtype)
        self._left = among[:0]

    def draw(self) -> Rows:
        if self._all is not None:
            return self._all
        if len(self._left) < self._size:  # Systematic resampling: equal rows are each drawn once.
            n = len(self._among)
            ends = (self._cumulative * (n / self._cumulative[-1]) + self._rng.random()).astype(np.int64)
            self._left = self._rng.permutation(self._among.repeat(np.diff(ends, prepend=0)))
        drawn, self._left = self._left[: self._size], self._left[self._size :]
        return self._rows.take(drawn, self._class_weights.take(self._rows.labels.take(drawn)))
