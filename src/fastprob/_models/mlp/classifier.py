"""The neural classifier."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.progress import progress
from fastprob._estimator.scaling import standardization
from fastprob._estimator.training import TrainingSet, without_absent_classes
from fastprob._estimator.tuning import repeats_in, tuning_curve, with_absent_classes
from fastprob._kernels import log_softmax, softmax
from fastprob._models.mlp.network import initial_network, stored_network
from fastprob._models.mlp.stopping import EarlyStopping, split_rows
from fastprob._models.mlp.trainer import Trainer
from fastprob._native import mlp as native
from fastprob._native.runtime import all_finite
from fastprob._storage.stored import Fields, fields, stored_array
from fastprob._validation.checks import Doubles, check_flag, check_integer, check_number, check_random_state

_LARGEST_SIZE = 2**30
# By default, an epoch has at least _LEAST_BATCHES batches if it can.
_BATCH_SIZES, _LEAST_BATCHES = (32, 200), 16
_LARGEST_RATE = 0.01


class MLPClassifier(ProbabilisticClassifier):
    """A network of ReLU layers and a softmax, trained by Adam in float32. It standardises X by itself.

    X may be sparse, and y may be a `Distribution` of soft labels.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int
        The number of units in each hidden layer.
    lam : float, optional
        Training minimises the mean cross-entropy plus ``lam / 2`` times the sum of squared weights. By
        default it is 1 over the number of training rows.
    batch_size : int, optional
        By default 200, and down to 32 for few rows.
    learning_rate : float, optional
        Adam's step size: by default 1 over the most inputs that a layer has, and at most 0.01. It stays
        constant, and the model predicts with a running average of the weights.
    max_epochs : int
        The most passes over the training rows.
    early_stopping : bool
        Hold out a tenth of the rows, stop when their loss no longer falls, and keep the best weights.
        Below 50 rows, none is held out.
    patience : int
        Stop after this many epochs, and at least 200 steps, without a gain.
    cv : int, splitter or list of splits, optional
        Its last split replaces the held-out tenth.
    random_state : int, Generator, RandomState or None
        Seeds the first weights, the held-out rows and the batches.
    classes : array, optional
        All the labels. One that the training rows lack counts as half a row.
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The sorted labels.
    lam_, learning_rate_, batch_size_ : numbers
        The settings in use.
    n_iter_ : int
        The number of epochs run.
    loss_curve_ : array of shape (n_iter_,)
        The mean training loss during each epoch, without the penalty.
    tuning_curve_ : dict of arrays
        With early stopping: each "epoch", and the held-out "average_nll" after it.
    """

    __module__ = "fastprob"
    _stored_as_is = fields(
        "lam_",
        "learning_rate_",
        "batch_size_",
        "n_iter_",
        "loss_curve_",
        class_totals="_class_totals",
        pseudo_count="_pseudo_count",
    )
    _takes_sparse = True
    _takes_soft_labels = True
    _derived = ("_network",)

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        *,
        lam: float | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        max_epochs: int = 300,
        early_stopping: bool = True,
        patience: int = 10,
        cv: Any = None,
        random_state: Any = 0,
        classes: ArrayLike | None = None,
        class_weight: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.lam = lam
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.early_stopping = early_stopping
        self.patience = patience
        self.cv = cv
        self.random_state = random_state
        self.classes = classes
        self.class_weight = class_weight
        self.verbose = verbose

    @property
    def coefs_(self) -> list[Doubles]:
        """A copy of each layer's weights, (inputs, outputs), for X in its own units.

        The last layer has an output for each class that had training rows. If a training column had outliers,
        values far outside the bulk are compressed before these weights apply.
        """
        self._check_fitted()
        weights = [layer[:-1].astype(np.float64) for layer in self._network.layers()]
        weights[0] *= self._network.factors[:, None]
        return weights

    @property
    def intercepts_(self) -> list[Doubles]:
        """A copy of each layer's biases, to go with `coefs_`."""
        first_weights = self.coefs_[0]
        biases = [layer[-1].astype(np.float64) for layer in self._network.layers()]
        biases[0] -= self._network.centers @ first_weights
        return biases

    def _fit(self, data: TrainingSet) -> None:
        hidden = _check_hidden_sizes(self.hidden_layer_sizes)
        max_epochs = check_integer(self.max_epochs, "max_epochs", low=1)
        patience = check_integer(self.patience, "patience", low=1)
        early_stopping = check_flag(self.early_stopping, "early_stopping")
        rng = check_random_state(self.random_state)
        self._class_totals, self._pseudo_count = data.class_totals, data.pseudo_count
        data = without_absent_classes(data)
        rows, stopping, n_observations = np.arange(data.n_rows), None, float(data.n_rows)
        if early_stopping or data.sample_weights is not None:
            repeats = repeats_in(data)
            if early_stopping:
                rows, held_out, weights, held_out_weights = split_rows(data, repeats, self.cv, rng)
                if len(held_out):
                    stopping = EarlyStopping(replace(data, weights=held_out_weights), held_out, patience)
                data = replace(data, weights=weights)
            n_observations = repeats.effective_size() * len(rows) / data.n_rows
        self._choose_settings(data.X, len(rows), n_observations, hidden)
        scaling = standardization(data.X)
        try:
            network = initial_network(hidden, scaling, self._class_totals[self._class_totals > 0], rng)
            trainer = Trainer(
                network,
                data,
                rows,
                batch_size=self.batch_size_,
                learning_rate=self.learning_rate_,
                lam=self.lam_,
            )
        except MemoryError as error:
            raise MemoryError(
                f"hidden_layer_sizes={tuple(hidden)} needs more memory than there is."
            ) from error
        self.loss_curve_ = self._train(trainer, stopping, max_epochs, rng)
        self.n_iter_ = len(self.loss_curve_)
        if early_stopping:
            losses = stopping.losses if stopping else []
            self.tuning_curve_ = tuning_curve(losses, epoch=np.arange(1, len(losses) + 1))
        self._network = stopping.best if stopping and stopping.best else trainer.average

    def _choose_settings(self, X: Any, n_rows: int, n_observations: float, hidden: list[int]) -> None:
        # Adam moves each of a unit's weights by about the rate, and these moves add up.
        most_inputs = max([X.shape[1] if isinstance(X, np.ndarray) else X.nnz / X.shape[0], *hidden])
        rate = 1 / max(most_inputs, 1 / _LARGEST_RATE) if self.learning_rate is None else self.learning_rate
        size = (
            np.clip(n_rows // _LEAST_BATCHES, *_BATCH_SIZES) if self.batch_size is None else self.batch_size
        )
        self.learning_rate_ = check_number(rate, "learning_rate", low=0, strict=True)
        self.batch_size_ = min(check_integer(size, "batch_size", low=1), n_rows, _LARGEST_SIZE)
        self.lam_ = check_number(1 / n_observations if self.lam is None else self.lam, "lam", low=0, high=1e6)

    def _train(
        self, trainer: Trainer, stopping: EarlyStopping | None, max_epochs: int, rng: np.random.Generator
    ) -> Doubles:
        losses = []
        with progress(self.verbose, "MLPClassifier", max_epochs, "epoch") as advance:
            for _ in range(max_epochs):
                losses.append(trainer.run_epoch(rng))
                if not (math.isfinite(losses[-1]) and all_finite(trainer.average.parameters)):
                    raise ValueError(
                        f"Training diverged. Lower learning_rate, which is {self.learning_rate_}."
                    )
                done = stopping is not None and stopping.should_stop(trainer.average, trainer.steps)
                advance(loss=losses[-1], **({"held_out": stopping.losses[-1]} if stopping else {}))
                if done:
                    break
        return np.array(losses)

    def _queries(self, X: Any) -> Any:
        """Leave a float matrix unchecked: the network checks it in the pass that reads it anyway."""
        return X if self._is_float_matrix(X) else super()._queries(X)

    def _log_proba(self, X: Any) -> Doubles:
        logits = self._network.logits(X)
        return with_absent_classes(log_softmax(logits, out=logits), self._class_totals, self._pseudo_count)

    def _proba(self, X: Any) -> Doubles:
        if self._network.sizes[-1] < len(self.classes_):
            return super()._proba(X)
        logits = self._network.logits(X)
        return softmax(logits, out=logits)

    def _fitted_fields(self) -> Fields:
        return self._network.fields()

    def _restore_fitted(self, stored: Fields) -> None:
        totals = stored_array(self._class_totals, "the class totals", np.float64, self.classes_.shape, low=0)
        self._network = stored_network(stored, self.n_features_in_, int(np.count_nonzero(totals)))


def _check_hidden_sizes(sizes: Any) -> list[int]:
    sizes = list(sizes) if np.iterable(sizes) else [sizes]
    if len(sizes) >= native.MAX_LAYERS:
        raise ValueError(f"hidden_layer_sizes may have at most {native.MAX_LAYERS - 1} layers.")
    return [check_integer(size, "Each of hidden_layer_sizes", low=1, high=_LARGEST_SIZE) for size in sizes]
