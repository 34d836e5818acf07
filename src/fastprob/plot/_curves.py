"""The plots made of lines."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob import metrics
from fastprob._judging.any_model import final_model
from fastprob._judging.outcomes import Outcomes, Truth
from fastprob._judging.report import Report
from fastprob.plot._canvas import axes, legend


def reliability(
    y: ArrayLike | Report,
    p: Any = None,
    *,
    bins: int = 15,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    ax: Any = None,
) -> Any:
    """Plot how often the top label is right against its probability. Below the diagonal is overconfident.

    A dot's area grows with its bin's share of the rows.

    Parameters
    ----------
    y : array of shape (n,), or Report
        The true labels. A report from `evaluate` needs no other argument, and has 15 bins.
    p : Distribution or array, or a dict of them by name
    bins, classes, sample_weight
        As in `metrics.calibration_error`.
    ax : matplotlib Axes, optional
    """
    if isinstance(y, Report):
        curves = {name: scores._reliability for name, scores in y.items() if scores._reliability}
    else:
        truth = Truth.of(y, sample_weight)
        curves = {
            name: Outcomes(truth, one, classes).reliability(bins) for name, one in _by_name(p, "p").items()
        }
    ax = axes(ax, (5, 5))
    ax.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1)
    lines = []
    for curve in curves.values():
        lines += ax.plot(curve.confidence, curve.accuracy, linewidth=1)
        ax.scatter(
            curve.confidence, curve.accuracy, s=8 + 300 * curve.share, color=lines[-1].get_color(), alpha=0.7
        )
    ax.set(xlabel="Probability of the top label", ylabel="Share of rows where it is right")
    _name_lines(ax, lines, list(curves), "upper left")
    return ax


def rank_accuracy(
    y: ArrayLike | Report, lists: Any = None, *, sample_weight: ArrayLike | None = None, ax: Any = None
) -> Any:
    """Plot the share of rows whose true label is in the top k of their list, against k.

    Parameters
    ----------
    y : array of shape (n,), or Report
        The true labels. A report from `evaluate` needs no other argument.
    lists : lists of labels or Distribution, or a dict of them by name
    sample_weight
        As in `metrics.rank_accuracy`.
    ax : matplotlib Axes, optional
    """
    if isinstance(y, Report):
        curves = {name: scores.rank_accuracy for name, scores in y.items()}
    else:
        named = _by_name(lists, "lists").items()
        curves = {name: metrics.rank_accuracy(y, one, sample_weight=sample_weight) for name, one in named}
    ax = axes(ax)
    lines = [
        ax.plot(np.arange(1, len(curve) + 1), curve, marker="o", markersize=4)[0] for curve in curves.values()
    ]
    ax.set(xlabel="Length of the list", ylabel="Share of rows with the truth in the list")
    ax.locator_params(axis="x", integer=True)
    _name_lines(ax, lines, list(curves), "lower right")
    return ax


def tuning_curve(model: Any, *, ax: Any = None) -> Any:
    """Plot the held-out loss of each value that an "auto" setting tried, and mark the chosen one.

    If several settings were tuned, it shows the main one, with the others at their best for each value.

    Parameters
    ----------
    model : fitted fastprob classifier, or a Pipeline that ends in one
    ax : matplotlib Axes, optional
    """
    model = final_model(getattr(model, "estimator_", model))
    curve = getattr(model, "tuning_curve_", {})
    if not len(curve.get("average_nll", ())):
        raise ValueError(
            f"{type(model).__name__} tuned nothing. Fit it with an 'auto' setting, on enough rows."
        )
    name = next(key for key in curve if key != "average_nll")
    values, members = np.unique(curve[name], return_inverse=True)
    losses = np.full(len(values), np.inf)
    np.fmin.at(losses, members, curve["average_nll"])

    ax = axes(ax)
    ax.plot(values, losses, marker="o", markersize=4)
    positive = values[values > 0]
    if len(positive) and positive[-1] > 20 * positive[0]:
        ax.set_xscale("log") if values[0] > 0 else ax.set_xscale("symlog", linthresh=positive[0])
    chosen = getattr(model, f"{name}_", values[losses.argmin()])
    legend(ax, [ax.axvline(chosen, color="0.4", linestyle="--", linewidth=1)], [f"chosen: {chosen:.4g}"])
    ax.set(xlabel=name, ylabel="Held-out average negative log-likelihood")
    return ax


def learning_curve(model: Any, *, ax: Any = None) -> Any:
    """Plot the held-out loss after each round of boosting or epoch of a network, and mark the least.

    Parameters
    ----------
    model : BoostedTreesClassifier or MLPClassifier, or a Pipeline that ends in one
    ax : matplotlib Axes, optional
    """
    model = final_model(getattr(model, "estimator_", model))
    curve = getattr(model, "tuning_curve_", {})
    key = "epoch" if "epoch" in curve else "n_estimators"
    if not len(curve.get(key, ())):
        raise ValueError(
            f"{type(model).__name__} has no learning curve. Boosted trees and networks record one when they "
            "are fitted with early stopping, on enough rows."
        )
    steps, losses, unit = curve[key], curve["average_nll"], "epoch" if key == "epoch" else "round"
    best = np.nanargmin(losses)
    ax = axes(ax)
    lines = [*ax.plot(steps, losses), *ax.plot(steps[best], losses[best], "o", color="0.2")]
    legend(ax, lines, ["held-out rows", f"least: {losses[best]:.4f} at {unit} {steps[best]}"])
    ax.set(xlabel=unit.title(), ylabel="Average negative log-likelihood")
    ax.locator_params(axis="x", integer=True)
    return ax


def _by_name(predictions: Any, argument: str) -> Mapping[Any, Any]:
    if predictions is None:
        raise TypeError(f"{argument} is required, unless y is a report from fastprob.evaluate.")
    return predictions if isinstance(predictions, Mapping) else {None: predictions}


def _name_lines(ax: Any, lines: list[Any], names: list[Any], place: str) -> None:
    if names and names != [None]:
        legend(ax, lines, names, loc=place)
