"""Epochs of Adam, and the running average of the weights that they visit."""

import math

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._models.mlp.network import Network
from fastprob._native import mlp as native
from fastprob._utils.memory import aligned_zeros
from fastprob._validation.checks import Indices

# The average looks back over about 1 / _RECENCY of all steps so far, and is updated a few times an epoch.
_RECENCY = 8
_STEPS_PER_UPDATE, _MOST_UPDATES = 32, 8


class Trainer:
    """Trains `network` in place on `rows` of `data`. `average` is the network to predict with."""

    def __init__(
        self,
        network: Network,
        data: TrainingSet,
        rows: Indices,
        *,
        batch_size: int,
        learning_rate: float,
        lam: float,
    ) -> None:
        self.network, self.average = network, network.copy()
        self.X, self.rows = data.X, rows
        self.labels = np.ascontiguousarray(data.encoded, np.int64) if data.soft_labels is None else None
        self.targets = (
            None if data.soft_labels is None else np.ascontiguousarray(data.soft_labels, np.float32)
        )
        self.weights = None
        if data.weights is not None:
            self.weights = (data.weights / data.weights[rows].mean()).clip(max=len(rows)).astype(np.float32)
        self.batch_size, self.learning_rate, self.lam = batch_size, learning_rate, lam
        self.batch_entries = 0
        if not isinstance(data.X, np.ndarray):
            self.batch_entries = int(np.sort(np.diff(data.X.indptr)[rows])[-self.batch_size :].sum())
        self.means, self.squares = (aligned_zeros(len(network.parameters)) for _ in range(2))
        self.steps = 0
        self.workspace = aligned_zeros(native.workspace_bytes(self), np.uint8)

    def run_epoch(self, rng: np.random.Generator) -> float:
        """Take each row once, in a new order, and return their mean loss along the way."""
        order = rng.permutation(self.rows)
        n_batches = math.ceil(len(order) / self.batch_size)
        stretch = max(_STEPS_PER_UPDATE, math.ceil(n_batches / _MOST_UPDATES))
        loss = 0.0
        for first in range(0, n_batches, stretch):
            loss += native.train(self, order[first * self.batch_size : (first + stretch) * self.batch_size])
            self._extend_average(min(stretch, n_batches - first))
        return loss / len(order)

    def _extend_average(self, n_steps: int) -> None:
        kept = (self.steps / (self.steps + n_steps)) ** _RECENCY
        self.steps += n_steps
        average, latest = self.average.parameters, self.network.parameters
        with np.errstate(all="ignore"):
            average -= latest
            average *= kept
            average += latest
