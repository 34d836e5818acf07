"""The classifier that ignores the features."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import (
    best_smoothing,
    credit_absent_classes,
    cv_splits,
    repeats_in,
    smooth,
    smoothed_nll,
    tuning_curve,
)
from fastprob._storage.stored import Fields, fields, stored_array
from fastprob._validation.checks import Doubles, check_auto_or_number


class ConstantClassifier(ProbabilisticClassifier):
    """Predict the training frequencies of the classes for every row: the baseline to beat.

    Parameters
    ----------
    smoothing : "auto" or float from 0 to 1
        Predict ``(1 - smoothing) * frequencies + smoothing / K``. 0 gives the empirical distribution.
        "auto" chooses by leave-one-out log-likelihood.
    cv : int, splitter or list of splits, optional
        Replaces leave-one-out.
    classes : array, optional
        All the labels. One that the training rows lack counts as half a row.
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The sorted labels.
    smoothing_ : float
        The smoothing in use.
    tuning_curve_ : dict of arrays
        With "auto": values of "smoothing", and the held-out "average_nll" of each.
    """

    __module__ = "fastprob"
    _stored_as_is = fields("smoothing_", log_frequencies="_log_frequencies")
    _takes_sparse = True
    _takes_positions = True

    def __init__(
        self,
        *,
        smoothing: float | str = "auto",
        cv: Any = None,
        classes: ArrayLike | None = None,
        class_weight: Any = None,
    ) -> None:
        self.smoothing = smoothing
        self.cv = cv
        self.classes = classes
        self.class_weight = class_weight

    def _fit(self, data: TrainingSet) -> None:
        smoothing = check_auto_or_number(self.smoothing, "smoothing", low=0, high=1)
        self.smoothing_ = self._tune(data) if smoothing is None else smoothing
        totals = data.class_totals
        with np.errstate(divide="ignore"):
            self._log_frequencies = np.log(totals / totals.sum())
        credit_absent_classes(self._log_frequencies, totals, data.pseudo_count)

    def _tune(self, data: TrainingSet) -> float:
        truth, weights = _leave_one_out(data) if self.cv is None else _cross_validate(data, self.cv)
        best = best_smoothing(truth, data.n_classes, weights)
        tried = np.union1d(np.geomspace(1e-4, 1, 9), best)
        losses = [smoothed_nll(truth, data.n_classes, weights, smoothing) for smoothing in tried]
        self.tuning_curve_ = tuning_curve(losses, smoothing=tried)
        return best

    def _log_proba(self, X: Any) -> Doubles:
        return np.tile(smooth(self._log_frequencies.copy(), self.smoothing_), (X.shape[0], 1))

    def _ranking(self, X: Any) -> list[Doubles]:
        log_probs = self._log_proba(X)
        return [log_probs, np.broadcast_to(self._log_frequencies, log_probs.shape)]

    def _restore_fitted(self, stored: Fields) -> None:
        stored_array(self._log_frequencies, "the frequencies", np.float64, self.classes_.shape, high=0)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


def _leave_one_out(data: TrainingSet) -> tuple[Doubles, Doubles]:
    """Return the frequency of each held-out row's class among the other rows, and that row's weight."""
    totals, repeats = data.class_totals, repeats_in(data)
    if repeats.rule.has_repeats:
        numbers, counts = repeats.observations()
        weights = np.ones(data.n_rows) if data.weights is None else data.weights
        cells = np.unique(numbers * data.n_classes + data.encoded, return_inverse=True)[1]
        left_out, of_own_class = (np.bincount(x, weights)[x] / counts[numbers] for x in (numbers, cells))
    elif data.weights is None:
        counts = totals[totals > 0]  # All rows of a class fare alike.
        return (counts - 1) / max(data.n_rows - 1, 1), counts
    else:
        weights = left_out = of_own_class = data.weights
    others = totals.sum() - left_out
    return (totals[data.encoded] - of_own_class).clip(0) / np.where(others > 0, others, np.inf), weights


def _cross_validate(data: TrainingSet, cv: Any) -> tuple[Doubles, Doubles]:
    """Return each class's training frequency and held-out weight, for all splits end to end."""

    def totals(rows: np.ndarray) -> np.ndarray:
        return np.bincount(
            data.encoded[rows], None if data.weights is None else data.weights[rows], data.n_classes
        )

    pairs = np.array([(totals(train), totals(test)) for train, test in cv_splits(cv, data)], dtype=np.float64)
    training, held_out = pairs[:, 0], pairs[:, 1]
    return (training / training.sum(axis=1, keepdims=True))[held_out > 0], held_out[held_out > 0]
