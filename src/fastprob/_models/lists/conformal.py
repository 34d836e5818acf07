"""Sets of labels with a coverage guarantee, by split conformal prediction."""

import math
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_random_state, indexable  # All three are documented.

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.training import TrainingSet, label_rows, n_rows
from fastprob._estimator.wrapping import (
    copy_features_seen,
    copy_input_tags,
    inner_params,
    innermost,
    routing,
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
from fastprob._validation.labels import Labels, columns_of, encode, is_text, join_labels, quote


class ConformalClassifier(ProbabilisticClassifier):
    """Predict sets of labels that hold the truth with a chosen probability.

    A set is every label whose probability reaches a threshold, which is found on calibration rows that
    the model was not trained on. If new rows are drawn like those, the truth is in the set with
    probability at least `coverage`, on average over rows and calibrations, however poor the model.
    A set is empty where no label reaches the threshold.

    Parameters
    ----------
    estimator : classifier
        Any with `predict_proba`, also a Pipeline. It receives X as it is given.
    coverage : float between 0 and 1
    calibration_size : float between 0 and 1
        The share of rows kept back for calibration, chosen at random.
    prefit : bool
        If true, `estimator` is fitted already, and `fit` calibrates on all its rows, which must be new to it.
    random_state : int, RandomState or None
        Seeds the choice of calibration rows.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    classes_ : array of shape (K,)
        The sorted labels: the columns of `predict_set`.
    log_threshold_ : float
        The least log-probability of a label in a set.

    Notes
    -----
    `sample_weight` goes to the training of `estimator`, and a row of weight 0 is removed. Each other
    calibration row counts once, as the guarantee needs.
    """

    __module__ = "fastprob"
    _stored_as_is = fields("estimator_", "log_threshold_")

    def __init__(
        self,
        estimator: Any,
        *,
        coverage: float = 0.9,
        calibration_size: float = 0.25,
        prefit: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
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
        if not gives_probabilities(self.estimator):
            raise TypeError(f"estimator must have predict_proba, and {self.estimator!r} has none.")
        (X,) = indexable(X)
        data = label_rows(X, y, sample_weight)
        with self._draft() as draft:
            if check_flag(self.prefit, "prefit"):
                if params:
                    raise TypeError(
                        f"With prefit=True nothing is trained, so fit takes no {', '.join(params)}."
                    )
                draft.estimator_, held_out = self._prefitted(), data
            else:
                training, held_out = self._split(data)
                draft.estimator_ = self._train(
                    X, training, inner_params(self, self.estimator, training, n_rows(X), params)
                )
            copy_features_seen(draft.estimator_, draft)
            draft.classes_ = _all_classes(classes_of(draft.estimator_), data)
            log_probs = draft._log_proba(_safe_indexing(X, held_out.X))
            columns = columns_of(data.classes, draft.classes_)[held_out.encoded]
            draft.log_threshold_ = _threshold(log_probs[np.arange(len(columns)), columns], coverage)
        return self

    def predict_set(self, X: Any) -> NDArray[np.bool_]:
        """Return a mask (n, K) of each row's set, in the order of `classes_`."""
        model = self._snapshot()
        return model.predict_log_proba(X) >= model.log_threshold_

    def predict_set_lists(self, X: Any) -> list[Labels]:
        """Return each row's set as an array of labels, best first. The arrays differ in length."""
        model = self._snapshot()
        log_probs = model.predict_log_proba(X)
        sizes = (log_probs >= model.log_threshold_).sum(axis=1)
        lists = model._lists(X, log_probs, sizes.max(initial=1))
        return [labels[:size] for labels, size in zip(lists, sizes, strict=True)]

    def predict_list(self, X: Any, k: int) -> Labels:
        """Return each row's `k` most probable labels: (n, k). Ties go as in a fastprob estimator's lists."""
        model = self._snapshot()
        model._check_fitted()
        k = check_integer(k, "k", low=1, high=len(model.classes_))
        return model._lists(X, model._log_proba(X), k)

    def get_metadata_routing(self) -> Any:
        """Return how metadata reaches `fit`, `score` and the estimator's `fit`."""
        own = super().get_metadata_routing()
        return own if self.prefit else routing(self, own, self.estimator)

    def _prefitted(self) -> Any:
        if not hasattr(self.estimator, "classes_"):
            raise ValueError(
                "With prefit=True, estimator must be fitted. Cloning forgets a fit: to keep it, wrap the "
                "model in sklearn.frozen.FrozenEstimator."
            )
        return self.estimator

    def _split(self, data: TrainingSet) -> tuple[TrainingSet, TrainingSet]:
        share = check_number(self.calibration_size, "calibration_size", low=0, high=1, strict=True)
        if data.n_rows < 2:
            raise ValueError("X has 1 sample, but training and calibration need a row each.")
        # Not stratified: the calibration rows must be drawn like new rows.
        order = check_random_state(self.random_state).permutation(data.n_rows)
        n_held_out = min(math.ceil(_as_written(share) * data.n_rows), data.n_rows - 1)
        return data.take(np.sort(order[n_held_out:])), data.take(np.sort(order[:n_held_out]))

    def _train(self, X: Any, data: TrainingSet, params: dict[str, Any]) -> Any:
        model = clone(self.estimator)
        if not data.class_totals.all():
            _allow_for_absent_labels(innermost(model), data)
        model.fit(_safe_indexing(X, data.X), data.classes[data.encoded], **params)
        return model

    def _queries(self, X: Any) -> Any:
        self._check_fitted()
        return X

    def _log_proba(self, X: Any) -> Doubles:
        known = predict_distribution(self.estimator_, X)
        log_probs = np.full((len(known.log_probs), len(self.classes_)), -np.inf)
        log_probs[:, self._columns_of(known.classes)] = known.log_probs
        return log_probs

    def _lists(self, X: Any, log_probs: Doubles, k: int) -> Labels:
        keys = [log_probs]
        if isinstance(final_model(self.estimator_), ProbabilisticClassifier):
            own = predict_list(self.estimator_, X, min(k, len(classes_of(self.estimator_))))
            columns = self._columns_of(own.ravel()).reshape(own.shape)
            keys.append(np.zeros_like(log_probs))
            np.put_along_axis(keys[1], columns, np.arange(own.shape[1], 0, -1), axis=1)
        return self.classes_[ranked_columns(most_probable(log_probs), keys, k)]

    def _columns_of(self, labels: Labels) -> Indices:
        """A prefitted estimator is the caller's own object, and may have been fitted again."""
        columns = columns_of(labels, self.classes_)
        if (columns < 0).any():
            raise ValueError(
                f"estimator has learned {quote(labels[columns < 0])} since the calibration. Call fit again."
            )
        return columns

    def _restore_fitted(self, stored: Fields) -> None:
        require(self.log_threshold_ < math.inf, "log_threshold_ is not a log-probability.")
        require(columns_of(classes_of(self.estimator_), self.classes_).min() >= 0, "classes_ lacks a label.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        copy_input_tags(self.estimator, tags)
        return tags


def _allow_for_absent_labels(model: Any, data: TrainingSet) -> None:
    """Prepare a model for labels that have no weight, or that fell among the calibration rows only."""
    if getattr(model, "classes", ()) is None:
        model.classes = data.classes
    elif not hasattr(model, "classes") and isinstance(getattr(model, "class_weight", None), dict):
        absent = data.classes[data.class_totals == 0].tolist()
        model.class_weight = {label: w for label, w in model.class_weight.items() if label not in absent}


def _all_classes(known: Labels, data: TrainingSet) -> Labels:
    is_new = columns_of(data.classes, known) < 0
    if not is_new.any():
        return encode(known)[0]
    unknown = data.classes[is_new]
    problem = f"y has labels that estimator never saw: {quote(unknown)}. It knows {quote(known)}."
    if is_text(known) != is_text(unknown):
        raise ValueError(f"{problem} Convert y to that type.")
    if data.class_totals[is_new].any():
        warn(f"{problem} An unknown label has probability 0, which makes the sets larger.")
    return encode(join_labels([known, unknown]))[0]


def _threshold(log_probs: Doubles, coverage: float) -> float:
    """Return the ceil(coverage * (n + 1))-th largest of the calibration rows' true log-probabilities.

    A new row is equally likely to take any rank among the n + 1, so it reaches that one often enough.
    """
    share, n_rows = _as_written(coverage), len(log_probs)
    rank = math.ceil(share * (n_rows + 1))
    if rank > n_rows:
        warn(
            f"coverage={coverage} needs at least {math.ceil(share / (1 - share))} calibration rows, but "
            f"there are {n_rows}, so every set holds every label. Give more rows, or lower coverage."
        )
        return -math.inf
    return float(np.partition(log_probs, n_rows - rank)[n_rows - rank])


def _as_written(number: float) -> Fraction:
    """Read 0.9 as 9/10, so that rounding cannot push a ceiling one up."""
    return Fraction(repr(number))
