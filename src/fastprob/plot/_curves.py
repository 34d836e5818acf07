"""The plots made of lines."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob import metrics
from fastprob._judging.any_model import final_model
from fastprob._judging.report import Report
from fastprob.plot._canvas import axes, by_name, legend, legend_outside, mpl, percent

_BY_RATIOS = ("lam", "bandwidth", "shrinkage")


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
        named = by_name(lists, "lists").items()
        curves = {name: metrics.rank_accuracy(y, one, sample_weight=sample_weight) for name, one in named}
    ax = axes(ax)
    lines = [
        ax.plot(np.arange(1, len(curve) + 1), curve, marker="o", markersize=4)[0] for curve in curves.values()
    ]
    ax.set(xlabel="Length of the list", ylabel="Share of rows with the truth in the list")
    ax.locator_params(axis="x", integer=True)
    percent(ax.yaxis)
    if list(curves) != [None]:
        legend_outside(ax, lines, list(curves))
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
    # A penalty or a width is searched by ratios, however short the search was.
    if len(positive) and (name in _BY_RATIOS or positive[-1] > 20 * positive[0]):
        ax.set_xscale("log") if values[0] > 0 else ax.set_xscale("symlog", linthresh=positive[0])
        if values[0] > 0 and values[-1] < 100 * values[0]:  # Powers of ten alone would be too few.
            ax.xaxis.set_major_locator(mpl.ticker.LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.tick_params(axis="x", which="minor", labelbottom=False)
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
