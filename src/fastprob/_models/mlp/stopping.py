"""Early stopping: the held-out rows, and the best network so far."""

import math
from typing import Any

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import Repeats, Split, cv_splits
from fastprob._models.mlp.network import Network
from fastprob._validation.checks import Indices

_FEWEST_ROWS = 50
_WANTED_HELD_OUT, _MOST_HELD_OUT = 200, 10_000
_LEAST_GAIN = 1e-4
_LEAST_PATIENT_STEPS = 200


def split_rows(data: TrainingSet, repeats: Repeats, cv: Any, rng: np.random.Generator) -> Split:
    """Return the training and the held-out rows. With too few rows, none is held out."""
    if cv is not None:
        return Split.of_rows(data, *cv_splits(cv, data)[-1])
    n = int(repeats.effective_size())
    wanted = min(max(n // 10, min(n // 5, _WANTED_HELD_OUT)), _MOST_HELD_OUT) if n >= _FEWEST_ROWS else 0
    if wanted and repeats.rule.has_repeats:
        n_folds = round(n / wanted)
        shares = repeats.held_out_shares(int(rng.integers(n_folds)), n_folds)
        untrained = np.bincount(data.encoded, 1 - shares) == 0
        shares[np.isin(repeats.hashes, repeats.hashes[untrained[data.encoded]])] = 0
        return Split.of_shares(data, shares)
    # Even steps through the shuffled classes keep their shares. Each class's first row stays in training.
    order = rng.permutation(data.n_rows)
    order = order[data.encoded[order].argsort(kind="stable")]
    spare = order[1:][np.diff(data.encoded[order]) == 0]
    wanted = min(wanted, len(spare) // 2)
    held_out = np.sort(spare[((np.arange(wanted) + 0.5) * (len(spare) / max(wanted, 1))).astype(np.int64)])
    return Split.of_rows(data, np.delete(np.arange(data.n_rows), held_out), held_out)


class EarlyStopping:
    """Scores a network on the held-out rows after each epoch, and keeps the best."""

    def __init__(self, data: TrainingSet, rows: Indices, patience: int) -> None:
        self.data, self.rows, self.patience = data, rows, patience
        self.losses: list[float] = []
        self.best: Network | None = None
        self._last_gain = (math.inf, 0, 0)  # loss, epoch, step

    def should_stop(self, network: Network, step: int) -> bool:
        loss = self._held_out_loss(network)
        if loss < min(self.losses, default=math.inf):
            self.best = network.copy()
        self.losses.append(loss)
        if loss < self._last_gain[0] - _LEAST_GAIN:
            self._last_gain = loss, len(self.losses), step
        _, gain_epoch, gain_step = self._last_gain
        return len(self.losses) - gain_epoch >= self.patience and step - gain_step >= _LEAST_PATIENT_STEPS

    def _held_out_loss(self, network: Network) -> float:
        data, rows = self.data, self.rows
        log_probs = network.log_proba(data.X, rows)
        if network.knee < math.inf:
            # One outlier on the wrong side must not end training: no row costs more than log(2 * rows).
            log_probs = np.logaddexp(log_probs, math.log(0.5 / len(rows))) - math.log1p(0.5 / len(rows))
        if data.soft_labels is None:
            scores = log_probs[np.arange(len(rows)), data.encoded[rows]]
        else:
            scores = np.einsum("ik,ik->i", log_probs, data.soft_labels[rows])
        weights = None if data.weights is None else data.weights[rows] / data.weights[rows].max()
        return -float(np.average(scores, weights=weights))
