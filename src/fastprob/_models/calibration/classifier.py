"""A model together with the repair of its probabilities."""

from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import indexable

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.folds import assign_folds
from fastprob._estimator.stored_predictions import in_order, take_rows
from fastprob._estimator.training import TrainingSet, label_rows
from fastprob._estimator.tuning import cv_splits, repeats_in
from fastprob._estimator.wrapping import (
    all_classes,
    copy_features_seen,
    copy_input_tags,
    prefitted,
    routing,
    trained,
)
from fastprob._judging.any_model import (
    class_scores,
    classes_of,
    gives_probabilities,
    predict_distribution,
    scores_each_class,
)
from fastprob._judging.distribution import Distribution
from fastprob._models.calibration.calibrator import METHODS, Calibrator, check_method
from fastprob._storage.stored import Fields, fields, require
from fastprob._tables import is_table, learn_table
from fastprob._validation.checks import Doubles, check_choice, check_flag, check_integer
from fastprob._validation.features import as_features
from fastprob._validation.labels import Labels, as_labels, columns_of, encode, quote


class CalibratedClassifier(ProbabilisticClassifier):
    """Any classifier, followed by a `Calibrator` that was fitted on rows that it had not seen.

    Parameters
    ----------
    estimator : classifier
        Any with `predict_proba` or `decision_function`, also a Pipeline. It receives X as it is given.
    method : {"auto", "temperature", "vector", "matrix", "isotonic"}
        As in `Calibrator`.
    prefit : bool
        If true, `estimator` is fitted already, and `fit` calibrates on all its rows, which must be new to it.
    cv : int, splitter, or list of splits
        Otherwise, a copy of `estimator` predicts each held-out part, one calibrator learns from all the
        parts, and `estimator` is trained on every row. A number gives shuffled, stratified folds that keep
        copies of a row together.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    calibrator_ : Calibrator
    classes_ : array of shape (K,)
    """

    __module__ = "fastprob"
    _stored_as_is = fields("estimator_", "calibrator_")

    def __init__(self, estimator: Any, *, method: str = "auto", prefit: bool = False, cv: Any = 5) -> None:
        self.estimator = estimator
        self.method = method
        self.prefit = prefit
        self.cv = cv

    def fit(
        self, X: Any, y: ArrayLike | Distribution, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """Train the estimator, unless `prefit`, and calibrate it. Returns self.

        `params` go to the estimator's `fit`, by its requests if metadata routing is enabled.
        """
        check_choice(self.method, "method", METHODS)
        if not (gives_probabilities(self.estimator) or hasattr(self.estimator, "decision_function")):
            raise TypeError(f"estimator must have predict_proba or decision_function: {self.estimator!r}.")
        (X,) = indexable(X)
        data, is_prefit = label_rows(X, y, sample_weight), check_flag(self.prefit, "prefit")
        check_method(self.method, int(np.count_nonzero(data.class_totals)))
        with self._draft() as draft:
            splits = [(data, data)] if is_prefit else self._splits(X, data)
            model = prefitted(self.estimator, params) if is_prefit else trained(self, X, data, params)
            draft.estimator_, draft.classes_ = model, all_classes(classes_of(model), data)
            copy_features_seen(model, draft)
            log_probs = [
                _predictions(
                    model if is_prefit else trained(self, X, training, params),
                    take_rows(X, held_out.X),
                    draft.classes_,
                ).log_probs
                for training, held_out in splits
            ]
            draft.calibrator_ = Calibrator(self.method).fit(
                Distribution._from_log_probs(np.concatenate(log_probs), draft.classes_),
                data.classes[np.concatenate([part.encoded for _, part in splits])],
                None if data.weights is None else np.hstack([np.asarray(part.weights) for _, part in splits]),
            )
        return self

    def get_metadata_routing(self) -> Any:
        """Return how metadata reaches `fit`, `score` and the estimator's `fit`."""
        own = super().get_metadata_routing()
        return own if self.prefit else routing(self, own, self.estimator)

    def _splits(self, X: Any, data: TrainingSet) -> list[tuple[TrainingSet, TrainingSet]]:
        if not isinstance(self.cv, Integral):
            return [
                (data.take(training), data.take(held_out)) for training, held_out in cv_splits(self.cv, data)
            ]
        n_folds = min(check_integer(self.cv, "cv", low=2), max(data.n_rows, 2))
        repeats = repeats_in(replace(data, X=_as_numbers(X, data)))
        divided, folds = assign_folds(data, repeats, n_folds, np.random.default_rng(0))
        if folds.max() < 0:
            raise ValueError(
                f"X has {data.n_rows} sample(s), and none can be held out: each class has one distinct row."
            )
        return [(divided.take(folds != i), divided.take(folds == i)) for i in np.unique(folds[folds >= 0])]

    def _queries(self, X: Any) -> Any:
        self._check_fitted()
        return X

    def _log_proba(self, X: Any) -> Doubles:
        return self.calibrator_.predict_log_proba(_predictions(self.estimator_, X, self.classes_))

    def _restore_fitted(self, stored: Fields) -> None:
        require(
            self.calibrator_.classes_.tolist() == self.classes_.tolist(), "calibrator_ has other classes."
        )
        require(columns_of(classes_of(self.estimator_), self.classes_).min() >= 0, "classes_ lacks a label.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        copy_input_tags(self.estimator, tags)
        return tags


def _predictions(model: Any, X: Any, classes: Labels) -> Distribution:
    if gives_probabilities(model):
        p = predict_distribution(model, X)
    elif scores_each_class(model):
        p = Distribution.from_logits(class_scores(model, "decision_function", X), classes_of(model))
    else:
        raise ValueError("estimator must score each class. Set its decision_function_shape to 'ovr'.")
    if (is_new := columns_of(p.classes, classes) < 0).any():
        raise ValueError(
            f"estimator has learned {quote(p.classes[is_new])} since the calibration. Call fit again."
        )
    return in_order(p, classes)


def _as_numbers(X: Any, data: TrainingSet) -> Any:
    """Return a matrix with equal rows where `data` has them. What only the estimator can read has none."""
    rows = take_rows(X, data.X)
    for read in (
        lambda: learn_table(rows, None, CalibratedClassifier._max_categories)[0] if is_table(rows) else None,
        lambda: as_features(rows, allow_sparse=True, allow_nan=True),
        lambda: np.sqrt(encode(as_labels(rows, "X"))[1])[
            :, None
        ],  # Texts. Whole numbers would look discrete.
    ):
        with suppress(TypeError, ValueError):
            if (numbers := read()) is not None:
                return numbers
    return data.X[:, None].astype(np.float64)
