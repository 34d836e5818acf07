"""Logistic regression as a scikit-learn classifier."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.progress import progress
from fastprob._estimator.training import TrainingSet, training_set
from fastprob._estimator.tuning import cv_splits
from fastprob._models.linear.fitting import Fitter, Settings
from fastprob._models.linear.inference import Fit, summarize
from fastprob._models.linear.rows import Rows
from fastprob._models.linear.shard import Shard
from fastprob._models.linear.span import MOST_ERROR, RowSpan, span_if_quicker
from fastprob._models.linear.stopping import Outcome
from fastprob._models.linear.summary import LogisticSummary
from fastprob._models.linear.tuning import seeded_splits, tune
from fastprob._native import linear
from fastprob._storage.stored import Fields, fields, stored_array
from fastprob._validation.checks import (
    Doubles,
    check_auto_or_number,
    check_flag,
    check_integer,
    check_number,
    warn,
)
from fastprob._validation.features import as_features

_Model = tuple[Doubles, Doubles]  # Coefficients and intercepts.
_Splitter = Callable[[Any], list[tuple[Rows, Rows]]]

WARNINGS = {
    "separable": "A hyperplane separates the classes, so with lam=0 the best "
    "coefficients are infinite and these are arbitrary. Use lam='auto' or a positive lam.",
    "partly separable": "A hyperplane separates some of the rows, such as those of a rare category, so with "
    "lam=0 some coefficients have no finite best value. A faint penalty holds them. Use lam='auto' or a "
    "positive lam.",
    "unproven": "With lam=0 and this many coefficients, the fit cannot rule out that a hyperplane separates "
    "some of the rows, which would leave it no optimum. Use lam='auto' or a positive lam.",
    "out of iterations": "The fit did not reach its optimum in max_iter={max_iter} iterations. "
    "Raise max_iter, or raise lam, which makes the problem easier.",
    "stalled": "Rounding stopped the fit short of its optimum: the columns are nearly collinear, or have "
    "extreme outliers. Raise lam, or drop or clip such columns.",
}
_PINNED = (
    "The columns numbered {columns} have extreme values, such as a code for 'missing', that go against the "
    "other rows and decide those coefficients alone. Replace or clip such values."
)


@contextmanager
def naming_bad_values(data: TrainingSet) -> Iterator[None]:
    """Say where X is not finite. A fit finds that out in its first pass, which skips the weightless rows."""
    if data.kept is not None:
        as_features(data.X, allow_sparse=True, allow_nan=False)
    try:
        yield
    except FloatingPointError:
        as_features(data.X, allow_sparse=True, allow_nan=False)
        raise ValueError("X has values so large that their squares overflow. Rescale them.") from None


class LogisticRegression(ProbabilisticClassifier):
    """Predict the softmax of linear scores, or the sigmoid of one score for two classes.

    It minimises ``mean cross-entropy + lam * (l1_ratio * |W|_1 + (1 - l1_ratio) / 2 * |W|_F^2)``, and the
    intercept is free. X may be sparse, and y may be a `Distribution` of soft labels.

    Parameters
    ----------
    lam : "auto" or float
        The strength of the penalty; 0 for none. "auto" chooses by held-out log-likelihood.
        With ``standardize=False``, scikit-learn's C is ``1 / (lam * total weight)``.
    l1_ratio : float from 0 to 1
        The share of the penalty that is L1, which sets coefficients to exactly 0.
    standardize : bool
        Penalise the coefficients of standardized features, so that the columns' units do not matter.
        With "auto", a column with outliers or mostly one value is scaled by its typical values.
    fit_intercept : bool
        Whether the scores have a constant term.
    tol : float
        How far above its minimum the objective may end, as a share of it. Small problems end far closer.
        At the default, the fit also aims for probabilities within 0.002 of the optimum's.
    max_iter : int
        The most iterations. Running out gives a ConvergenceWarning.
    warm_start : bool
        Start from the last fit, if that had the same classes and number of features.
    cv : int, splitter or list of splits, optional
        Replaces the seeded split behind "auto". A number asks for so many shuffled, stratified folds.
    classes : array, optional
        All the labels. One that the training rows lack counts as half a row, spread over all of them.
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The sorted labels.
    coef_ : array of shape (K, d), or (1, d) for two classes
        The coefficients in the units of X. One score is for ``classes_[1]``.
    intercept_ : array of shape (K,) or (1,)
        The scores at x = 0.
    theta_ : array of shape (1 + d, K or 1)
        The same model for standardized features. Its first row is the score at the mean.
    lam_ : float
        The strength in use.
    scale_ : array of shape (d,)
        The unit of each column in the penalty: W is ``coef_ * scale_``.
    n_iter_ : int
        The iterations of the final fit on all rows.
    tuning_curve_ : dict of arrays
        With "auto": values of "lam", and the held-out "average_nll" of each.
    """

    __module__ = "fastprob"
    _stored_as_is = fields(
        "coef_", "intercept_", "lam_", "n_iter_", "scale_", mean="_mean", deviation="_deviation"
    )
    _takes_sparse = True
    _takes_soft_labels = True
    _takes_positions = True

    def __init__(
        self,
        lam: float | str = "auto",
        *,
        l1_ratio: float = 0.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        tol: float = 5e-5,
        max_iter: int = 1000,
        warm_start: bool = False,
        cv: Any = None,
        classes: ArrayLike | None = None,
        class_weight: Any = None,
        verbose: bool = False,
    ) -> None:
        self.lam = lam
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.cv = cv
        self.classes = classes
        self.class_weight = class_weight
        self.verbose = verbose

    def _settings(self) -> Settings:
        check_flag(self.warm_start, "warm_start")
        return Settings(
            lam=check_auto_or_number(self.lam, "lam", low=0),
            l1_ratio=check_number(self.l1_ratio, "l1_ratio", low=0, high=1),
            standardize=check_flag(self.standardize, "standardize"),
            fit_intercept=check_flag(self.fit_intercept, "fit_intercept"),
            tol=max(check_number(self.tol, "tol", low=0, high=1), 1e-16),
            max_iter=check_integer(self.max_iter, "max_iter", low=1),
        )

    def _learn_features(self, X: Any) -> Any:
        # The fit's own first pass finds a NaN or an infinity, so a plain matrix is not read for that alone.
        plain = type(X) is np.ndarray and X.dtype in (np.float32, np.float64) and X.ndim == 2 and X.size > 0
        if not (plain and X.flags.c_contiguous and X.flags.aligned):
            return super()._learn_features(X)
        self.n_features_in_ = X.shape[1]
        return X

    def _start_from(self, previous: Self) -> None:
        if self.warm_start and self.classes_.tolist() == previous.classes_.tolist():
            shape = self._n_scores(), self.n_features_in_
            if np.shape(previous.coef_) == shape and np.shape(previous.intercept_) == shape[:1]:
                self._start = np.transpose(previous.coef_), np.asarray(previous.intercept_)

    def _n_scores(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _fit(self, data: TrainingSet) -> None:
        splits = cache(partial(cv_splits, self.cv, data))

        def own_splits(shard: Shard) -> list[tuple[Rows, Rows]]:
            return [(shard.resample(train), shard.resample(test)) for train, test in splits()]

        with naming_bad_values(data):
            self._fit_rows(Shard(data), own_splits, data)

    def _fit_rows(self, rows: Rows, splitter: _Splitter, data: TrainingSet | None = None) -> None:
        """Set the fitted attributes. `splitter` is called only to tune. `data` is the rows, if in memory."""
        settings, start = self._settings(), self.__dict__.pop("_start", None)
        if len(self.classes_) == 1:
            self._fit_one_class(rows, settings)
            return
        with progress(self.verbose, "LogisticRegression") as advance:
            fitter, fitted = Fitter(rows, settings, advance), None
            if data is not None and start is None and (span := span_if_quicker(data, fitter, advance)):
                fitted = self._fit_in_span(span, fitter, splitter)
            (coefficients, self.intercept_), outcome = fitted or self._solve(fitter, fitter, splitter, start)
        if outcome != "converged":
            warnings.warn(WARNINGS[outcome].format(max_iter=self.max_iter), ConvergenceWarning, stacklevel=4)
        self.coef_, self.scale_ = coefficients.T, fitter.penalty_units()
        self._mean, self._deviation = fitter.moments.mean, fitter.moments.deviation

    def _solve(
        self, fitter: Fitter, original: Fitter, splitter: _Splitter, start: _Model | None
    ) -> tuple[_Model, Outcome]:
        if fitter.settings.lam is None:
            if self.cv is None or isinstance(self.cv, Integral):
                splits, n = seeded_splits(
                    fitter, None if self.cv is None else check_integer(self.cv, "cv", low=2)
                )
            else:
                splits, n = splitter(fitter.rows), fitter.stats.n_rows
            self.lam_, theta, self.tuning_curve_ = tune(fitter, splits, n, original)
        else:
            self.lam_, theta = fitter.settings.lam, None if start is None else fitter.from_user_units(*start)
        theta, self.n_iter_, outcome = fitter.fit(self.lam_, theta)
        if fitter is original and fitter.settings.lam is None and len(pinned := fitter.pinned_columns(theta)):
            warn(_PINNED.format(columns=pinned[:10].tolist()))
        return fitter.to_user_units(theta), outcome

    def _fit_in_span(self, span: RowSpan, wide: Fitter, splitter: _Splitter) -> tuple[_Model, Outcome] | None:
        """Return None if rounding has left too little of the rows in their span."""
        model, outcome = self._solve(span.fitter, wide, splitter, None)
        if span.error(self.lam_) > MOST_ERROR:
            return None
        model = span.widened(*model)
        if span.error(self.lam_) <= wide.settings.tol / 2 or outcome == "out of iterations":
            return model, outcome
        theta, n_more, outcome = wide.fit(self.lam_, wide.from_user_units(*model))
        self.n_iter_ += n_more
        return wide.to_user_units(theta), outcome

    def _fit_one_class(self, rows: Rows, settings: Settings) -> None:
        moments = rows.moments()
        self._mean, self._deviation = moments.mean, moments.deviation
        self.coef_, self.intercept_ = np.zeros((1, self.n_features_in_)), np.zeros(1)
        self.lam_, self.n_iter_, self.scale_ = settings.lam or 0.0, 0, np.ones(self.n_features_in_)

    @property
    def theta_(self) -> Doubles:
        """The score at the mean, above the coefficients of the standardized features: (1 + d, K or 1)."""
        model = self._snapshot()
        model._check_fitted()
        units = np.where(model._deviation > 0, model._deviation, 1)
        return np.vstack([model.intercept_ + model.coef_ @ model._mean, (model.coef_ * units).T])

    def decision_function(self, X: Any) -> Doubles:
        """Return the linear scores: (n, K), or for two classes the log-odds of ``classes_[1]``, (n,)."""
        model = self._snapshot()
        scores = linear.predict(model._queries(X), model.coef_, model.intercept_, len(model.classes_), False)
        return scores[:, 0] if len(model.classes_) == 2 else scores

    def summary(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, *, confidence: float = 0.95
    ) -> LogisticSummary:
        """Return the coefficients with their standard errors, p-values and intervals.

        With ``lam=0`` they are the usual Wald figures. With an L2 penalty they describe the posterior, and
        the table says so. Columns that are constant, collinear or separated get no figures, and a warning.

        Parameters
        ----------
        X, y, sample_weight
            What the model was fitted on, in memory. Weights are counts of rows.
        confidence : float between 0 and 1
            Of the intervals.

        Returns
        -------
        LogisticSummary
            With three or more classes, its coefficients are those of each class minus those of the first.
        """
        model = self._snapshot()
        rows, confidence = (
            model._queries(X),
            check_number(confidence, "confidence", low=0, high=1, strict=True),
        )
        data = training_set(
            rows, y, sample_weight, classes=model.classes_, class_weight=model.class_weight, in_place=True
        )
        settings, names = replace(model._settings(), lam=model.lam_), model._feature_names()
        fit = Fit(
            settings,
            np.transpose(model.coef_),
            np.asarray(model.intercept_),
            model.scale_,
            model._mean,
            names,
        )
        return summarize(fit, data, confidence)

    def _log_proba(self, X: Any) -> Doubles:
        return linear.predict(X, self.coef_, self.intercept_, len(self.classes_), True)

    def _restore_fitted(self, stored: Fields) -> None:
        n_scores, d = self._n_scores(), self.n_features_in_
        floats = np.float32, np.float64
        self.coef_ = stored_array(self.coef_.T, "coef_.T", floats, (d, n_scores), finite=True).T
        self.intercept_ = stored_array(self.intercept_, "intercept_", floats, (n_scores,), finite=True)
        stored_array(self._mean, "the means", np.float64, (d,))
        stored_array(self._deviation, "the deviations", np.float64, (d,))
