"""Sets of labels with a coverage guarantee, by split conformal prediction."""

import math
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state, indexable

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.stored_predictions import learn_predictions, read_predictions, take_rows
from fastprob._estimator.training import TrainingSet, label_rows
from fastprob._estimator.wrapping import (
    all_classes,
    copy_features_seen,
    copy_input_tags,
    prefitted,
    routing,
    trained,
)
from fastprob._judging.any_model import (
    classes_of,
    final_model,
    gives_probabilities,
    predict_distribution,
    predict_list,
)
from fastprob._judging.distribution import Distribution, most_probable, ranked_columns
from fastprob._storage.stored import Fields, fields, require
from fastprob._validation.checks import Doubles, Indices, check_flag, check_integer, check_number, warn
from fastprob._validation.labels import Labels, as_classes, columns_of, quote


class ConformalClassifier(ProbabilisticClassifier):
    """Predict sets of labels that hold the truth with a chosen probability.

    A set is every label whose probability reaches a threshold, which is found on calibration rows that
    the model was not trained on. If new rows are drawn like those, the truth is in the set with
    probability at least `coverage`, on average over rows and calibrations, however poor the model.
    A set is empty where no label reaches the threshold.

    Parameters
    ----------
    estimator : classifier, optional
        Any with `predict_proba`, also a Pipeline. It receives X as it is given. Without one, X is stored
        predictions, as `metrics.average_nll` takes its `p`, and all their rows calibrate.
    coverage : float between 0 and 1
    per_class : bool
        If true, each class has its own threshold, and the promise holds among the rows of each class. With
        one threshold, a rare class may be covered far less often.
    calibration_size : float between 0 and 1
        The share of rows kept back for calibration, chosen at random.
    prefit : bool
        If true, `estimator` is fitted already, and `fit` calibrates on all its rows, which must be new to it.
    random_state : int, RandomState or None
        Seeds the choice of calibration rows.

    Attributes
    ----------
    estimator_ : classifier or None
        The fitted model.
    classes_ : array of shape (K,)
        The sorted labels: the columns of `predict_set`.
    log_threshold_ : float, or with `per_class` an array of shape (K,)
        The least log-probability of a label in a set.

    Notes
    -----
    `sample_weight` goes to the training of `estimator`, and a row of weight 0 is removed. Each other
    calibration row counts once, as the guarantee needs.
    """

    __module__ = "fastprob"
    _stored_as_is = fields("estimator_", "log_threshold_", "column_classes_")

    estimator_: Any
    log_threshold_: Any
    column_classes_: Labels

    def __init__(
        self,
        estimator: Any = None,
        *,
        coverage: float = 0.9,
        per_class: bool = False,
        calibration_size: float = 0.25,
        prefit: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.per_class = per_class
        self.calibration_size = calibration_size
        self.prefit = prefit
        self.random_state = random_state

    def fit(
        self, X: Any, y: ArrayLike | Distribution, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """Train the estimator on some rows, unless `prefit`, and calibrate on the others. Returns self.

        `params` go to the estimator's `fit`, by its requests if metadata routing is enabled.
        """
        coverage = check_number(self.coverage, "coverage", low=0, high=1, strict=True)
        per_class, is_prefit = check_flag(self.per_class, "per_class"), check_flag(self.prefit, "prefit")
        if self.estimator is not None and not gives_probabilities(self.estimator):
            raise TypeError(f"estimator must have predict_proba, and {self.estimator!r} has none.")
        (X,) = indexable(X)
        held_out = data = label_rows(X, y, sample_weight)
        with self._draft() as draft:
            if self.estimator is None:
                if params:
                    raise TypeError(f"Without an estimator, fit takes no {', '.join(params)}.")
                draft.estimator_, known = None, learn_predictions(draft, X, y, sample_weight).classes
            else:
                if is_prefit:
                    draft.estimator_ = prefitted(self.estimator, params)
                else:
                    training, held_out = self._split(data)
                    draft.estimator_ = trained(self, X, training, params)
                copy_features_seen(draft.estimator_, draft)
                known = classes_of(draft.estimator_)
            draft.classes_ = all_classes(known, data, ", which makes the sets larger")
            log_probs = draft._log_proba(take_rows(X, held_out.X))
            columns = columns_of(data.classes, draft.classes_)[held_out.encoded]
            truth = log_probs[np.arange(len(columns)), columns]
            draft.log_threshold_ = (
                _class_thresholds(truth, columns, draft.classes_, coverage)
                if per_class
                else _shared_threshold(truth, coverage)
            )
        return self

    def predict_set(self, X: Any) -> NDArray[np.bool_]:
        """Return a mask (n, K) of each row's set, in the order of `classes_`."""
        model = self._snapshot()
        return model._sets(model.predict_log_proba(X))

    def predict_set_lists(self, X: Any) -> list[Labels]:
        """Return each row's set as an array of labels, best first. The arrays differ in length."""
        model = self._snapshot()
        log_probs = model.predict_log_proba(X)
        mask = model._sets(log_probs)
        least = np.where(mask, log_probs, np.inf).min(axis=1, keepdims=True)
        k = int((log_probs >= least).sum(axis=1).max(initial=1))
        order = ranked_columns(most_probable(log_probs), [log_probs], k)
        if model._breaks_ties():  # It is asked again only about the rows whose sets have a tie.
            ranked = np.take_along_axis(log_probs, order, 1)
            tied = np.flatnonzero(((ranked[:, 1:] == ranked[:, :-1]) & (ranked[:, 1:] >= least)).any(axis=1))
            if len(tied):
                order[tied] = model._ranked(take_rows(indexable(X)[0], tied), k)
        members = np.take_along_axis(mask, order, 1)
        return [labels[kept] for labels, kept in zip(model.classes_[order], members, strict=True)]

    def predict_list(self, X: Any, k: int) -> Labels:
        """Return each row's `k` most probable labels: (n, k). Ties go as in a fastprob estimator's lists."""
        model = self._snapshot()
        model._check_fitted()
        if not model._breaks_ties():
            return super().predict_list(X, k)
        return model.classes_[model._ranked(X, check_integer(k, "k", low=1, high=len(model.classes_)))]

    def get_metadata_routing(self) -> Any:
        """Return how metadata reaches `fit`, `score` and the estimator's `fit`."""
        own = super().get_metadata_routing()
        return own if self.prefit or self.estimator is None else routing(self, own, self.estimator)

    def _split(self, data: TrainingSet) -> tuple[TrainingSet, TrainingSet]:
        share = check_number(self.calibration_size, "calibration_size", low=0, high=1, strict=True)
        if data.n_rows < 2:
            raise ValueError("X has 1 sample, but training and calibration need a row each.")
        # Not stratified: the calibration rows must be drawn like new rows.
        order = check_random_state(self.random_state).permutation(data.n_rows)
        n_held_out = min(math.ceil(_as_written(share) * data.n_rows), data.n_rows - 1)
        return data.take(np.sort(order[n_held_out:])), data.take(np.sort(order[:n_held_out]))

    def _queries(self, X: Any) -> Any:
        self._check_fitted()
        return X

    def _log_proba(self, X: Any) -> Doubles:
        known = (
            read_predictions(self, X) if self.estimator_ is None else predict_distribution(self.estimator_, X)
        )
        log_probs = np.full((len(known.log_probs), len(self.classes_)), -np.inf)
        log_probs[:, self._columns_of(known.classes)] = known.log_probs
        return log_probs

    def _sets(self, log_probs: Doubles) -> NDArray[np.bool_]:
        return log_probs >= self.log_threshold_

    def _breaks_ties(self) -> bool:
        return isinstance(final_model(self.estimator_), ProbabilisticClassifier)

    def _ranked(self, X: Any, k: int) -> Indices:
        """Return the columns of a fastprob estimator's own lists, and then of the labels that it lacks."""
        known = classes_of(self.estimator_)
        lacking = np.setdiff1d(np.arange(len(self.classes_)), self._columns_of(known))[
            : max(k - len(known), 0)
        ]
        own = predict_list(self.estimator_, X, min(k, len(known)))
        return np.c_[self._columns_of(own.ravel()).reshape(own.shape), np.tile(lacking, (len(own), 1))]

    def _columns_of(self, labels: Labels) -> Indices:
        """A prefitted estimator is the caller's own object, and may have been fitted again."""
        columns = columns_of(labels, self.classes_)
        if (columns < 0).any():
            raise ValueError(
                f"estimator has learned {quote(labels[columns < 0])} since the calibration. Call fit again."
            )
        return columns

    def _restore(self, stored: Fields) -> None:
        self.__dict__.setdefault("per_class", False)  # Format 1 lacks it.
        super()._restore(stored)

    def _restore_fitted(self, stored: Fields) -> None:
        shape = np.shape(self.log_threshold_)
        require(shape in ((), self.classes_.shape), f"log_threshold_ has shape {shape}.")
        require(np.all(self.log_threshold_ < math.inf), "log_threshold_ is not a log-probability.")
        known = as_classes(self.column_classes_) if self.estimator_ is None else classes_of(self.estimator_)
        require(columns_of(known, self.classes_).min() >= 0, "classes_ lacks a label.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        copy_input_tags(self.estimator, tags)
        return tags


def _shared_threshold(log_probs: Doubles, coverage: float) -> float:
    if len(log_probs) < (needed := _rows_needed(coverage)):
        warn(
            f"coverage={coverage} needs at least {needed} calibration rows, but there are {len(log_probs)}, "
            "so every set holds every label. Give more rows, or lower coverage."
        )
    return _threshold(log_probs, coverage)


def _class_thresholds(log_probs: Doubles, columns: Indices, classes: Labels, coverage: float) -> Doubles:
    counts, needed = np.bincount(columns, minlength=len(classes)), _rows_needed(coverage)
    if (counts < needed).any():
        warn(
            f"coverage={coverage} needs at least {needed} calibration rows of each class. These have fewer, "
            f"so every set holds them: {quote(classes[counts < needed])}. Give more rows, or lower coverage."
        )
    by_class = np.split(log_probs[np.argsort(columns)], np.cumsum(counts[:-1]))
    return np.array([_threshold(part, coverage) for part in by_class])


def _threshold(log_probs: Doubles, coverage: float) -> float:
    """Return the ceil(coverage * (n + 1))-th largest of the calibration rows' true log-probabilities.

    A new row is equally likely to take any rank among the n + 1, so it reaches that one often enough.
    """
    place = len(log_probs) - math.ceil(_as_written(coverage) * (len(log_probs) + 1))
    return -math.inf if place < 0 else float(np.partition(log_probs, place)[place])


def _rows_needed(coverage: float) -> int:
    return math.ceil(_as_written(coverage) / (1 - _as_written(coverage)))


def _as_written(number: float) -> Fraction:
    """Read 0.9 as 9/10, so that rounding cannot push a ceiling one up."""
    return Fraction(repr(number))
