"""Early stopping: the folds, and the best round so far."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastprob._estimator.repeats import Hashes, RepeatRule
from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import Split, cv_splits, repeats_in
from fastprob._utils.sampling import random_bits
from fastprob._validation.checks import Indices

_FOLDS, _LARGE_TABLE_FOLDS = 5, 10
# Rows times scores, over all members. Beyond this, a further member gains too little for its cost.
_MOST_WORK = 400_000
_LEAST_GAIN = 1e-4  # In the held-out loss, relative to the first round's: rare labels make all losses small.
_DEAL_STREAM = 32


class Folds(NamedTuple):
    """Five folds, or of a large table a few of ten. A shard finds its own rows' folds from this alone."""

    rule: RepeatRule
    n_folds: int
    used: Indices
    seed: int

    @classmethod
    def draw(cls, n_rows: int, n_classes: int, rule: RepeatRule, rng: np.random.Generator) -> "Folds":
        n_scores = n_classes if n_classes > 2 else 1
        n_used = min(max(_MOST_WORK // (n_rows * n_scores), 1), _FOLDS)
        n_folds = _FOLDS if n_used == _FOLDS else _LARGE_TABLE_FOLDS
        return cls(rule, n_folds, rng.permutation(n_folds)[:n_used], int(rng.integers(2**63)))

    def splits(self, data: TrainingSet, hashes: Hashes, rows_before: Indices) -> list[Split]:
        """`rows_before` counts each class's rows in the earlier shards. A split's parts may be empty."""
        if self.rule.has_repeats:
            first_row = int(rows_before.sum())
            shares = (
                self.rule.held_out_shares(hashes, data.sample_weights, int(fold), self.n_folds, first_row)
                for fold in self.used
            )
        else:
            folds = self._dealt(data.encoded, rows_before)
            shares = ((folds == fold).astype(np.float64) for fold in self.used)
        return [Split.of_shares(data, share) for share in shares]

    def _dealt(self, encoded: Indices, rows_before: Indices) -> Indices:
        """Deal out each class's rows in turn, which keeps its share. Each lap starts at a random fold."""
        counts = np.bincount(encoded, minlength=len(rows_before))
        ranks = np.empty(len(encoded), np.int64)
        ranks[encoded.argsort(kind="stable")] = np.arange(len(encoded))
        ranks += (rows_before - (counts.cumsum() - counts))[encoded]
        laps = ranks // self.n_folds * len(counts) + encoded
        starts = random_bits(laps ^ self.seed, _DEAL_STREAM) % self.n_folds
        return (ranks + starts.astype(np.int64)) % self.n_folds


def split_rows(data: TrainingSet, cv: Any, rng: np.random.Generator) -> tuple[list[Split], float]:
    """Return the splits, and how many independent observations the rows are worth.

    There are no splits if the rows cannot be split.
    """
    repeats = repeats_in(data)
    if cv is not None:
        return [Split.of_rows(data, *split) for split in cv_splits(cv, data)], repeats.effective_size()
    folds = Folds.draw(data.n_rows, data.n_classes, repeats.rule, rng)
    splits = folds.splits(data, repeats.hashes, np.zeros(data.n_classes, np.int64))
    return [
        split for split in splits if len(split.training) and len(split.held_out)
    ], repeats.effective_size()


def should_stop(losses: list[float], learning_rate: float) -> bool:
    """Whether the latest rounds have gained nothing on the best before them.

    They are a tenth of all, and at least as many as add up to two full Newton steps.
    """
    patience = max(10, math.ceil(min(2 / learning_rate, len(losses))), len(losses) // 10)
    if len(losses) <= patience:
        return False
    return min(losses[:-patience]) - min(losses[-patience:]) <= _LEAST_GAIN * losses[0]
