"""A network for each split of the rows, trained in step and stopped by all the held-out rows together."""

import math
from collections.abc import Sequence

import numpy as np

from fastprob._estimator.progress import progress
from fastprob._estimator.scaling import Scaling
from fastprob._estimator.training import TrainingSet
from fastprob._models.mlp.classifier import MLPClassifier
from fastprob._models.mlp.network import initial_network
from fastprob._models.mlp.trainer import Trainer
from fastprob._validation.checks import Doubles, Indices

# These were chosen on the tables that docs/auto.md lists.
_LEAST_GAIN = 1e-3  # As a share of the held-out loss.
_PATIENCE, _LEAST_PATIENCE = 0.3, 3  # A share of the epochs up to the last gain, and a number of epochs.
# At the usual rate a small table is overfitted within a few epochs. It takes this share of the rate.
_SMALL_TABLE_ROWS, _SMALL_TABLE_RATE = 10_000, 0.3
_CHECKS_TO_DOUBLE = 8  # The held-out loss is measured about this often while the epochs double.


def fit_on_splits(
    data: TrainingSet,
    splits: Sequence[tuple[Indices, Indices]],
    hidden: Sequence[int],
    rng: np.random.Generator,
) -> tuple[list[MLPClassifier], list[Doubles]]:
    """Return the models, and the log-probabilities that each gives its held-out rows.

    X is taken as it is, so it must be on a common scale already. Each class must have rows.
    """
    width = data.X.shape[1]
    scaling = Scaling(np.zeros(width), np.ones(width), math.inf)
    is_small = isinstance(data.X, np.ndarray) and data.n_rows < _SMALL_TABLE_ROWS
    models, trainers = [MLPClassifier(tuple(hidden)) for _ in splits], []
    for model, (rows, _) in zip(models, splits, strict=True):
        model._choose_settings(data.X, len(rows), len(rows), list(hidden))
        if is_small:
            model.learning_rate_ *= _SMALL_TABLE_RATE
        network = initial_network(hidden, scaling, data.class_totals, rng)
        trainers.append(
            Trainer(
                network,
                data,
                rows,
                batch_size=model.batch_size_,
                learning_rate=model.learning_rate_,
                lam=model.lam_,
            )
        )
    judges = np.concatenate([rows for _, rows in splits])
    weights = None if data.weights is None else data.weights[judges] / data.weights[judges].max()
    epoch, best_epoch, least, stop = 0, 0, math.inf, False
    best: list[Doubles] = []
    with progress(False, "") as advance:
        while (
            not stop
            and epoch < models[0].max_epochs
            and epoch <= best_epoch * (1 + _PATIENCE) + _LEAST_PATIENCE
        ):
            for _ in range(max(1, epoch // _CHECKS_TO_DOUBLE)):
                for trainer in trainers:
                    trainer.run_epoch(rng)
                epoch += 1
                if stop := advance():
                    break
            held_out = [
                trainer.average.log_proba(data.X, rows)
                for trainer, (_, rows) in zip(trainers, splits, strict=True)
            ]
            loss = -np.average(
                np.concatenate(held_out)[np.arange(len(judges)), data.encoded[judges]], weights=weights
            )
            if not math.isfinite(loss):
                raise FloatingPointError("training diverged.")
            if loss < least * (1 - _LEAST_GAIN):
                best, best_epoch, least = held_out, epoch, loss
                for model, trainer in zip(models, trainers, strict=True):
                    model._network = trainer.average.copy()
    for model in models:
        model.classes_, model.n_features_in_, model.n_iter_ = data.classes, width, best_epoch
        model._class_totals, model._pseudo_count = data.class_totals, data.pseudo_count
    return models, best
