"""Stratified folds that follow the rule for repeated rows."""

from dataclasses import replace

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import Repeats
from fastprob._validation.checks import Indices

_LARGEST_COUNT = 2**40


def assign_folds(
    data: TrainingSet, repeats: Repeats, n_folds: int, rng: np.random.Generator
) -> tuple[TrainingSet, Indices]:
    """Return the rows and each one's fold, or -1 for a row that is never held out.

    A row whose weight counts observations becomes one row for each fold that draws some of them.
    """
    groups, counts = repeats.observations()
    # Dealing out the shuffled classes keeps their shares.
    labels = np.empty(len(counts), np.int64)
    labels[groups] = data.encoded
    order = rng.permutation(len(counts))
    dealt = np.empty(len(counts), np.int64)
    dealt[order[labels[order].argsort(kind="stable")]] = np.arange(len(counts)) % n_folds
    folds = dealt[groups]
    if (counts > 1).any():
        counts = counts[groups].clip(max=_LARGEST_COUNT)
        drawn = rng.multinomial(counts.astype(np.int64), np.full(n_folds, 1 / n_folds))
        drawn[counts == 1] = folds[counts == 1, None] == np.arange(n_folds)
        rows, folds = drawn.nonzero()
        data, shares, groups = data.take(rows), drawn[rows, folds] / counts[rows], np.arange(len(rows))
        weights, own = (np.asarray(values) * shares for values in (data.weights, data.sample_weights))
        data = replace(data, weights=weights, sample_weights=own)
    # A class that lies in one fold stays in training, with any copies of its rows: no member could know it.
    n_folds_of_class = np.bincount(np.unique(data.encoded * n_folds + folds) // n_folds)
    folds[np.isin(groups, groups[n_folds_of_class[data.encoded] == 1])] = -1
    return data, folds


def evenness(data: TrainingSet, repeats: Repeats) -> float:
    """Return the share of the observations' worth that their unequal weights leave (Kish's formula)."""
    if data.weights is None:
        return 1.0
    counts = repeats.rule.observations(repeats.hashes, repeats.sample_weights)
    weights = data.weights / counts
    weights /= weights.max()
    return float(np.average(weights, weights=counts) ** 2 / np.average(weights**2, weights=counts))
