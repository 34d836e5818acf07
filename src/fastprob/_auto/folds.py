"""The rows that the members learn from, and the folds that they all share."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastprob._estimator.folds import assign_folds, evenness
from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import cv_splits, repeats_in
from fastprob._validation.checks import Doubles, Indices

Splits = list[tuple[Indices, Indices]]  # The training and the held-out rows of each.

_FOLDS = 5
# Members are judged on as few folds as hold this many rows, which settle a handful of weights.
_ENOUGH_HELD_OUT = 10_000
# The most rows in one fold, and the most rows times classes that judge the members.
_MOST_HELD_OUT, _MOST_HELD_OUT_SCORES = 50_000, 1_000_000
# Rows over all the folds that a member is fitted on. Beyond this, a further fold gains too little.
_MOST_AVERAGED_ROWS = 400_000


class Folds(NamedTuple):
    data: TrainingSet
    judged: Splits  # Their held-out rows decide the blend. There are none if the rows cannot be split.
    spare: Splits  # For further models of the members that the blend keeps.
    n_judged: float  # How many independent observations the judged splits hold out.

    def held_out(self) -> tuple[Indices, Doubles | None]:
        """Return the labels and the weights of the judged splits' held-out rows, end to end."""
        rows = np.concatenate([held_out for _, held_out in self.judged])
        return self.data.encoded[rows], None if self.data.weights is None else self.data.weights[rows]


def affordable_rows(
    data: TrainingSet, cv: Any, most: float, rng: np.random.Generator
) -> tuple[TrainingSet, Splits | None]:
    """Return the rows or a sample of about `most`, and the splits of those that `cv` asks for, if any."""
    splits = None if cv is None else cv_splits(cv, data)
    if data.n_rows <= most:
        return replace(data, kept=None), splits
    chosen = np.zeros(data.n_rows, bool)
    chosen[rng.choice(data.n_rows, math.ceil(most), replace=False)] = True
    sample = data.take(chosen)
    return sample, splits and cv_splits(splits, replace(sample, kept=chosen))


def make_folds(
    data: TrainingSet, splits: Splits | None, most_scores: float, rng: np.random.Generator
) -> Folds:
    """Take the user's splits, or else split by the rule for repeated rows. Each class of `data` has rows."""
    repeats = repeats_in(data)
    n_observations = repeats.effective_size() * evenness(data, repeats)
    most_judged = max(min(most_scores, _MOST_HELD_OUT_SCORES) / data.n_classes, 1)
    spare: Splits = []
    if splits is not None:
        judged = splits
    else:
        most = min(_MOST_HELD_OUT, _MOST_HELD_OUT_SCORES / data.n_classes)
        n_folds = max(_FOLDS, math.ceil(data.n_rows / most))
        data, folds = assign_folds(data, repeats, n_folds, rng)
        n_used = min(max(_MOST_AVERAGED_ROWS // data.n_rows, 1), _FOLDS)
        splits = [
            (np.flatnonzero(folds != i), np.flatnonzero(folds == i))
            for i in np.unique(folds[folds >= 0])[:n_used]
        ]
        n_judged = math.ceil(_ENOUGH_HELD_OUT * n_folds / min(n_observations, data.n_rows))
        n_judged = min(n_judged, math.ceil(most_judged * n_folds / data.n_rows))
        judged, spare = splits[:n_judged], splits[n_judged:]
    if (share := most_judged / max(sum(len(rows) for _, rows in judged), 1)) < 1:
        judged = [
            (training, np.sort(rng.choice(rows, math.ceil(share * len(rows)), replace=False)))
            for training, rows in judged
        ]
    share = len(np.unique(np.concatenate([[], *(held_out for _, held_out in judged)]))) / data.n_rows
    return Folds(data, judged, spare, n_observations * share)
