"""Standard errors from the Hessian at the optimum: Wald's, and under an L2 penalty Laplace's.

A coefficient that the rows do not determine is found by its variance, which grows without bound as a faint
ridge is taken away.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._models.linear.fitting import Fitter, Settings
from fastprob._models.linear.shard import Shard
from fastprob._models.linear.summary import LogisticSummary
from fastprob._validation.checks import Doubles, Floats, warn

_MOST_PARAMETERS = 2048  # Up to here, a fit without a penalty can show whether it has an optimum.
_TOL = 1e-14  # Of the fits from which the figures come.
_ROUNDING_RIDGES = 1e-11, 1e-13  # As shares of the Hessian's diagonal, whose rounding is under both.
_FAINT_LAMS = 1e-7, 1e-9  # They hold the coefficients of separated rows.
_GROWTH = 2  # Of a variance, from the first of two such ridges to the second. One without bound grows by 100.
_OTHER_MEAN, _OTHER_OPTIMUM = 1e-3, 0.01  # In deviations, and as a share: signs of rows other than the fit's.
_MOST_NAMED = 20


class Fit(NamedTuple):
    """What `summarize` needs of a model."""

    settings: Settings  # With the `lam` in use.
    coefficients: Doubles  # (columns, scores)
    intercepts: Doubles
    penalty_units: Doubles
    mean: Doubles
    names: list[str]


def summarize(fit: Fit, data: TrainingSet, confidence: float) -> LogisticSummary:
    lam = fit.settings.lam or 0.0
    _check(fit, data)
    settings = replace(fit.settings, l1_ratio=0, standardize=True, tol=_TOL, max_iter=1000)
    fitter = Fitter(Shard(data), settings, lambda **_: None, many_fits=True)
    fitter.units = fit.penalty_units
    start = fitter.from_user_units(fit.coefficients, fit.intercepts)
    theta, _, outcome = fitter.fit(lam, start)
    objective = fitter.objective(fitter.transformed(fitter.rows, fitter.stats), fitter.stats, lam)
    allowed = max(_OTHER_OPTIMUM, 10 * fit.settings.tol)
    is_far = outcome == "converged" and objective.at(theta).value < (1 - allowed) * objective.at(start).value
    shifts, deviation = np.abs(fitter.moments.mean - fit.mean), fitter.moments.deviation
    if is_far or (shifts > _OTHER_MEAN * deviation + 1e-6 * np.abs(fit.mean)).any():
        raise ValueError(
            "The model is not the optimum for these rows. Pass the X, y and sample_weight of a converged fit."
        )

    constant = np.r_[False, fitter.to_user_units(np.ones_like(theta))[0][:, 0] == 0]
    if outcome in ("separable", "partly separable"):
        fitter = Fitter(fitter.rows, settings, lambda **_: None, many_fits=True)
        fitter.units = fitter.spread
        theta = fitter.fit(_FAINT_LAMS[0]).theta
        held = _variances(fitter, theta, _FAINT_LAMS[0])[1]
        theta = fitter.fit(_FAINT_LAMS[1], theta).theta
        variance = _variances(fitter, theta, _FAINT_LAMS[1])[1]
        collinear = _grows(*_variances(fitter, np.zeros_like(theta), 0))
        separated = (_grows(held, variance) | (outcome == "separable")) & ~collinear & ~constant
    else:
        held, variance = _variances(fitter, theta, lam)
        collinear, separated = _grows(held, variance), np.zeros(variance.shape, bool)

    terms, classes = ["intercept", *fit.names], data.classes.tolist()
    shown = slice(int(not settings.fit_intercept), None)
    troubles = [
        f"{cause}: {_listed([terms[shown][j] for j in np.flatnonzero(mask[:, shown].any(axis=0))])}. {remedy}"
        for cause, mask, remedy in (
            ("Constant", constant[None], "Drop such columns."),
            ("Collinear", collinear, "The rows fix only a combination of these. Drop one, and fit again."),
            (
                "Separated",
                separated,
                "These have no finite best value. Merge rare categories, or use lam > 0.",
            ),
        )
        if mask[:, shown].any()
    ]
    if outcome != "converged" and not troubles:
        troubles.append("The fit found no optimum, so these figures are in doubt. Use lam > 0.")
    if troubles:
        warn(" ".join(["Some coefficients have no standard error.", *troubles]))
    coefficients, intercepts = fitter.to_user_units(theta)
    coef, unknown = _against_first(np.vstack([intercepts, coefficients]).T), constant | collinear | separated
    coef, error = (np.where(unknown, np.nan, table)[:, shown] for table in (coef, np.sqrt(variance)))
    notes = [*_meaning(data, lam, confidence), *troubles]
    return LogisticSummary(terms[shown], classes[1:], classes[0], coef, error, confidence, notes)


def _check(fit: Fit, data: TrainingSet) -> None:
    if fit.settings.lam and fit.settings.l1_ratio:
        raise ValueError(
            "A fit with an L1 penalty has no valid standard errors, since the same rows chose its columns. "
            "Fit the chosen columns with lam=0 on other rows, or use l1_ratio=0."
        )
    if (n_parameters := fit.coefficients.size + len(fit.intercepts)) > _MOST_PARAMETERS:
        raise ValueError(f"summary takes {_MOST_PARAMETERS:,} coefficients at most, not {n_parameters:,}.")
    if data.n_classes < 2 or not data.class_totals.all():
        raise ValueError("summary needs two or more classes, and y must have rows of each of classes_.")


def _variances(fitter: Fitter, theta: Floats, lam: float) -> list[Doubles]:
    """For each of `_ROUNDING_RIDGES`, return the variances in the units of X: (classes - 1, 1 + columns)."""
    objective = fitter.objective(fitter.transformed(fitter.rows, fitter.stats), fitter.stats, lam)
    order, n_scores = theta.size, theta.shape[1]
    hessian = objective.rows.hessian(theta, 1, n_scores > 1)[0, :order, :order]
    hessian = hessian + np.diag(np.repeat(objective.ridge, n_scores))
    units = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
    values, vectors = np.linalg.eigh(hessian / np.outer(units, units), UPLO="U")
    squares = np.empty((order, max(n_scores - 1, 1), len(theta)))
    for square, vector in zip(squares, vectors.T / units, strict=True):
        coefficients, intercepts = fitter.to_user_units(vector.reshape(theta.shape))
        square[:] = _against_first(np.vstack([intercepts, coefficients]).T) ** 2
    total = fitter.stats.total_weight
    return [np.tensordot(1 / (values.clip(0) + ridge), squares, 1) / total for ridge in _ROUNDING_RIDGES]


def _against_first(table: Doubles) -> Doubles:
    return table[1:] - table[0] if len(table) > 1 else table


def _grows(before: Doubles, after: Doubles) -> np.ndarray:
    return after > _GROWTH * before


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _meaning(data: TrainingSet, lam: float, confidence: float) -> list[str]:
    first, *others = data.classes.tolist()
    subject = repr(others[0]) if len(others) == 1 else "each class"
    counted = "" if data.weights is None else f", whose weights count as {data.weights.sum():,.10g}"
    notes = [
        f"Log-odds of {subject} against {first!r}, from {data.n_rows:,} rows{counted}. "
        f"From low to high: a {100 * confidence:g}% interval."
    ]
    if lam:
        notes.append(
            f"The penalty lam={lam:.3g} pulls the coefficients toward 0. The errors are those of "
            "the posterior with that penalty as a normal prior, so p_value is no test. For tests, use lam=0."
        )
    if data.weights is not None and not np.array_equal(data.weights, np.round(data.weights)):
        notes.append(
            "The errors hold only if the weights are counts of rows, and these are not whole numbers."
        )
    return notes
