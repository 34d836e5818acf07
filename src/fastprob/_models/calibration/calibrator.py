"""The classifier whose features are another model's probabilities."""

from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.stored_predictions import in_order, learn_predictions, read_predictions
from fastprob._estimator.training import TrainingSet, training_set, with_classes
from fastprob._judging.distribution import Distribution
from fastprob._models.calibration.isotonic import Isotonic
from fastprob._models.calibration.repair import Repair, fit_repair
from fastprob._models.calibration.terms import N_KNOTS, TERMS
from fastprob._storage.stored import Fields, fields, require, stored_array
from fastprob._validation.checks import Doubles, check_choice, check_number, warn
from fastprob._validation.labels import Labels, as_classes, columns_of, encode, quote

METHODS = ("auto", "temperature", "vector", "matrix", "isotonic")
_NEAR_ZERO_SCALE = 0.2


class Calibrator(ProbabilisticClassifier):
    """Repair stored probabilities. It is a classifier whose X is another model's predictions.

    Fit it on rows that the model was not trained on. Every repaired log-probability is finite.

    Parameters
    ----------
    method : {"auto", "temperature", "vector", "matrix", "isotonic"}
        "temperature" divides all log-probabilities by one number, which keeps each row's order.
        "vector" then gives each class a slope and a shift, and "matrix" also lets each class's score depend
        on the others'. Both are shrunk toward the temperature by held-out likelihood. "isotonic" is any
        rising map, for two classes. "auto" starts from no change, and adds what clearly lowers the loss.
    classes : array of shape (K,), optional
        The label of each column of an array `p`. Without it, they are inferred as in the metrics.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The sorted labels: the columns of the results.
    column_classes_ : array of shape (K,)
        The label of each column of an array `p`.
    temperature_ : float
        Above 1 the model was too bold, and below 1 too timid. Further terms start from this one.
    floor_ : float
        What is first added to each probability, if the model gives zeros or is far too sure.
    terms_ : list of str
        What follows the temperature: any of "curve", "shifts", "slopes", "matrix" and "isotonic".

    Examples
    --------
    >>> stored, happened = [0.0] * 50 + [1.0] * 50, [0] * 40 + [1] * 50 + [0] * 10
    >>> Calibrator().fit(stored, happened).predict_proba([1.0]).round(1)
    array([[0.2, 0.8]])
    """

    __module__ = "fastprob"
    _stored_as_is = fields("column_classes_")
    _derived = ("_repair",)

    column_classes_: Labels
    _repair: Repair

    def __init__(self, method: str = "auto", *, classes: ArrayLike | None = None) -> None:
        self.method = method
        self.classes = classes

    def fit(self, X: Any, y: ArrayLike | Distribution, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the repair. If this fails or is interrupted, the calibrator stays as it was.

        Parameters
        ----------
        X : Distribution, or array or table of shape (n, K) or (n,)
            Probabilities, as `metrics.average_nll` takes its `p`. Zeros are allowed.
        y : array of shape (n,)
            The true labels.
        sample_weight : array of shape (n,), optional

        Returns
        -------
        self
        """
        method = check_choice(self.method, "method", METHODS)
        with self._draft() as draft:
            p = learn_predictions(draft, X, y, sample_weight, self.classes)
            draft.classes_ = encode(p.classes)[0]
            check_method(method, len(p.classes))
            p = in_order(p, draft.classes_)
            data = training_set(np.arange(len(p)), y, sample_weight)
            unknown = data.classes[(columns_of(data.classes, p.classes) < 0) & (data.class_totals > 0)]
            if len(unknown):
                raise ValueError(
                    f"y has labels that the predictions have no column for: {quote(unknown)}. They have "
                    f"{quote(p.classes)}. Mend the spelling, drop those rows, or add a column of zeros."
                )
            p = p if data.kept is None else p[data.X]
            data = replace(with_classes(data, draft.classes_), X=np.ascontiguousarray(p.probs))
            draft._repair = fit_repair(p, data, method)
            if draft._repair.scale < _NEAR_ZERO_SCALE or method == "isotonic":
                _warn_if_reversed(data)
        return self

    @property
    def temperature_(self) -> float:
        """What the log-probabilities are divided by."""
        return 1 / self._fitted_repair().scale

    @property
    def floor_(self) -> float:
        """What is added to each probability before the temperature."""
        return self._fitted_repair().floor

    @property
    def terms_(self) -> list[str]:
        """The names of what follows the temperature."""
        repair = self._fitted_repair()
        return [name for name in repair.terms if name != "slope"] + ["isotonic"] * bool(repair.isotonic)

    def _fitted_repair(self) -> Repair:
        self._check_fitted()
        return self._repair

    def _queries(self, X: Any) -> Distribution:
        self._check_fitted()
        return in_order(read_predictions(self, X), self.classes_)

    def _log_proba(self, X: Distribution) -> Doubles:
        return self._repair.log_proba(X)

    def _fitted_fields(self) -> Fields:
        return {**asdict(self._repair), "isotonic": self._repair.isotonic and tuple(self._repair.isotonic)}

    def _restore_fitted(self, stored: Fields) -> None:
        def array(value: Any, name: str, shape: tuple[int | None, ...], **limits: float) -> Doubles:
            return stored_array(value, name, np.float64, shape, finite=True, **limits)

        labels, n_classes = as_classes(self.column_classes_).tolist(), len(self.classes_)
        require(set(labels) == set(self.classes_.tolist()), "column_classes_ and classes_ differ.")
        knots, isotonic = array(stored["knots"], "knots", (None,)), stored["isotonic"]
        require(1 <= len(knots) <= N_KNOTS, "knots has a wrong length.")
        if isotonic is not None:
            odds = array(isotonic[0], "isotonic", (None,))
            isotonic = Isotonic(odds, array(isotonic[1], "isotonic", odds.shape, low=0, high=1))
        self._repair = Repair(
            check_number(stored["scale"], "scale", low=0, strict=True),
            check_number(stored["floor"], "floor", low=0),
            check_number(stored["least_log"], "least_log", low=-np.inf),
            check_number(stored["centre"], "centre", low=-np.inf),
            knots,
            {name: array(x, name, TERMS[name].shape(n_classes)) for name, x in stored["terms"].items()},
            isotonic,
            check_number(stored["isotonic_share"], "isotonic_share", low=0, high=1),
        )


def _warn_if_reversed(data: TrainingSet) -> None:
    """No temperature can turn an order round, and the likely cause is a slip."""
    excess = data.X[np.arange(data.n_rows), data.encoded] - data.X.mean(axis=0)[data.encoded]
    if excess.mean() < -4 * excess.std() / np.sqrt(data.n_rows) - 1e-9:
        warn(
            "The predictions give the true labels less probability than they give them in other rows, so "
            "their columns may be in the wrong order. One column is the probability of the second class."
        )


def check_method(method: str, n_classes: int) -> None:
    if check_choice(method, "method", METHODS) == "isotonic" and n_classes > 2:
        raise ValueError(f"method='isotonic' is for two classes, but there are {n_classes}. Use 'auto'.")
