"""The fits of logistic regression along a sequence of penalties."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastprob._estimator.training import training_set
from fastprob._models.linear.estimator import WARNINGS, LogisticRegression, naming_bad_values
from fastprob._models.linear.fitting import Fitter
from fastprob._models.linear.shard import Shard
from fastprob._models.linear.stopping import Outcome
from fastprob._storage.stored import Stored, fields
from fastprob._validation.checks import Doubles, Floats, as_floats
from fastprob._validation.labels import Labels

# The default sequence ends at this share of its start, as glmnet's does where columns outnumber rows.
_N_LAMS, _LOWEST_WIDE, _LOWEST_TALL = 50, 1e-2, 1e-3
_LEAST_L1_RATIO = 1e-3  # No L2 penalty empties a model, so the sequence starts as for this share of L1.


@dataclass(frozen=True, eq=False, repr=False)
class LogisticPath(Stored):
    """What `logistic_path` returns: L fits, each with S scores. Two classes have one, for ``classes[1]``.

    Attributes
    ----------
    lams : array of shape (L,)
        The strengths of the penalty.
    coef, intercept : arrays of shape (L, S, d) and (L, S)
        Each fit's `coef_` and `intercept_`, in the units of X.
    scale : array of shape (d,)
        The unit of each column in the penalty.
    classes : array of shape (K,)
        The sorted labels.
    feature_names : list of text
        The names of the columns.
    """

    __module__ = "fastprob"
    _stored_as_is = fields("lams", "coef", "intercept", "scale", "classes", "feature_names")

    lams: Doubles
    coef: Doubles
    intercept: Doubles
    scale: Doubles
    classes: Labels
    feature_names: list[str]

    def __repr__(self) -> str:
        used = self.coef[[0, -1]].any(axis=1).sum(axis=1)
        return (
            f"<LogisticPath: {len(self.lams)} fits, from lam={self.lams[0]:.3g} with {used[0]} of "
            f"{len(self.scale)} columns to lam={self.lams[-1]:.3g} with {used[1]}>"
        )


def logistic_path(
    X: Any,
    y: Any,
    lams: ArrayLike | None = None,
    *,
    l1_ratio: float = 1.0,
    standardize: bool = True,
    fit_intercept: bool = True,
    tol: float = 5e-5,
    max_iter: int = 1000,
    sample_weight: ArrayLike | None = None,
) -> LogisticPath:
    """Fit `LogisticRegression` at many values of `lam`, each fit starting from those before.

    Parameters
    ----------
    X : array, table or sparse matrix of shape (n, d)
        Numeric features.
    y : array of shape (n,), or Distribution
        Labels of at least two classes.
    lams : array of shape (L,), optional
        The strengths, in any order. By default 50, falling by equal factors from the least that leaves no
        coefficient to a thousandth of that, or a hundredth if columns outnumber rows.
    l1_ratio, standardize, fit_intercept, tol, max_iter
        As for `LogisticRegression`. The default is the lasso.
    sample_weight : array of shape (n,), optional
        An integer weight equals repeating the row.

    Returns
    -------
    LogisticPath
    """
    model = LogisticRegression(
        0, l1_ratio=l1_ratio, standardize=standardize, fit_intercept=fit_intercept, tol=tol, max_iter=max_iter
    )
    settings, strengths = model._settings(), None if lams is None else _checked_lams(lams)
    data = training_set(model._learn_features(X), y, sample_weight, in_place=True)
    if data.n_classes < 2:
        raise ValueError(f"y has only the label {data.classes.tolist()[0]!r}, and a path needs two classes.")
    with naming_bad_values(data):
        fitter = Fitter(Shard(data), settings, lambda **_: None, many_fits=True)
        strengths = _default_lams(fitter) if strengths is None else strengths
        coef, intercept = _fit_each(fitter, strengths)
    return LogisticPath(
        strengths, coef, intercept, fitter.penalty_units(), data.classes, model._feature_names()
    )


def _checked_lams(lams: ArrayLike) -> Doubles:
    values = np.array(as_floats(lams, "lams"), np.float64)
    if values.ndim != 1 or not len(values) or not ((values >= 0) & (values < np.inf)).all():
        raise ValueError("lams must be a list of one or more finite numbers, none of them negative.")
    return values


def _default_lams(fitter: Fitter) -> Doubles:
    highest = fitter.steepest_slope() / max(fitter.settings.l1_ratio, _LEAST_L1_RATIO) or 1.0
    wide = fitter.stats.n_columns > fitter.stats.n_rows
    return highest * np.geomspace(1, _LOWEST_WIDE if wide else _LOWEST_TALL, _N_LAMS)


def _fit_each(fitter: Fitter, lams: Doubles) -> tuple[Doubles, Doubles]:
    shape = len(lams), fitter.stats.n_scores
    coef, intercept = np.empty((*shape, fitter.stats.n_columns)), np.empty(shape)
    last: list[tuple[float, Floats]] = []
    failures: dict[Outcome, float] = {}
    for i in np.argsort(-lams, kind="stable"):
        lam = float(lams[i])
        theta, _, outcome = fitter.fit(lam, _forecast(last, lam), on_path=True)
        columns, intercept[i] = fitter.to_user_units(theta)
        coef[i], last = columns.T, [*last[-1:], (lam, theta)]
        failures.setdefault(outcome, lam)
    for outcome, lam in failures.items():
        if outcome != "converged":
            message = WARNINGS[outcome].format(max_iter=fitter.settings.max_iter)
            warnings.warn(f"At lam={lam:.3g}: {message}", ConvergenceWarning, stacklevel=3)
    return coef, intercept


def _forecast(last: list[tuple[float, Floats]], lam: float) -> Floats | None:
    """Continue the line through the last two fits, in log(lam), for at most the length of their step."""
    if len(last) < 2 or not 0 < lam < last[1][0] < last[0][0]:
        return last[-1][1] if last else None
    (before, older), (latest, theta) = last
    ahead = theta + min(np.log(lam / latest) / np.log(latest / before), 1) * (theta - older)
    ahead[:-1] *= ahead[:-1] * theta[:-1] > 0
    return ahead
