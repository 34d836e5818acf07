"""The plots of an audit: calibration, the split of the loss, and the coverage of sets."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._judging.outcomes import Outcomes, Truth, positive_label
from fastprob._judging.reliability import DEFAULT_BINS, Reliability, narrow_bins, wilson_interval
from fastprob._judging.report import Report
from fastprob.plot._canvas import PLAIN, axes, axes_with_rows, by_name, clipped, legend_outside, percent

MOST_CLASSES = 30
_LEFT, _FIXABLE = "#4c72b0", "#dd8452"


def reliability(
    y: ArrayLike | Report,
    p: Any = None,
    *,
    label: Any = None,
    bins: int = DEFAULT_BINS,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    ax: Any = None,
) -> Any:
    """Plot how often a label is the truth against its probability. Below the diagonal, that is too high.

    Each point is a group of rows with similar probabilities, and its bar is a 95% interval. Groups are made
    large enough to tell one from the next, so few rows give few points.

    Parameters
    ----------
    y : array of shape (n,), or Report
        The true labels. A report from `evaluate` has its own predictions, label and weights.
    p : Distribution or array, or a dict of them by name
    label : optional
        By default the later of two classes in sorted order, and of more classes each row's top label.
    bins : int
        The most points of a curve.
    classes, sample_weight
        As in `metrics.average_nll`.
    ax : matplotlib Axes, optional
    """
    if isinstance(y, Report):
        if any(given is not None for given in (p, label, classes, sample_weight)):
            raise TypeError(
                "A report has its own p, label, classes and sample_weight. Pass them to evaluate."
            )
        judged = _curves_of_report(y)
    else:
        truth = Truth.of(y, sample_weight)
        judged = {name: _curve(Outcomes(truth, one, classes), label) for name, one in by_name(p, "p").items()}
    curves = {name: curve.merged(bins) for name, (_, curve) in judged.items()}
    if not curves:
        raise ValueError("There is nothing to plot: no model gives probabilities.")
    if len(labels := {label for label, _ in judged.values()}) > 1:
        raise ValueError("The models' classes differ, so name the label to judge: label=.")

    ax = axes(ax, (5, 5 + 0.12 * len(curves)))
    ax.axline((0, 0), (1, 1), color="0.6", linestyle="--", linewidth=1)
    lines, reach = [], []
    for curve in curves.values():
        lines += ax.plot(curve.confidence, curve.accuracy, linewidth=1.2, marker="o", markersize=3.5)
        ax.vlines(curve.confidence, *curve.intervals(), color=lines[-1].get_color(), alpha=0.4, linewidth=2)
        reach += [curve.confidence.max(), curve.intervals()[1].max()]
    top = 1 if max(reach) > 0.5 else max(reach)  # A rare risk would otherwise sit in one corner.
    ax.set(xlim=(-0.03 * top, 1.03 * top), ylim=(-0.03 * top, 1.03 * top))
    (label,) = labels
    ax.set_xlabel(f"Probability of {'the top label' if label is None else clipped(label)}", **PLAIN)
    ax.set_ylabel("Share of rows where it is the truth")
    percent(ax.xaxis, ax.yaxis)
    if list(curves) != [None]:
        legend_outside(ax, lines, list(curves))
    return ax


def loss_split(report: Report, *, ax: Any = None) -> Any:
    """Draw each model's loss as a bar in two parts: what recalibration would leave, and what it would win.

    Parameters
    ----------
    report : Report
        From `evaluate`. A loss that is infinite, or far above a constant guess's, runs off the edge.
    ax : matplotlib Axes, optional
    """
    names = [name for name in checked(report)._ranked() if math.isfinite(report[name].refinement_loss)]
    if not names:
        raise ValueError("There is nothing to plot: no model gives probabilities for all the labels.")
    left, losses = np.array([[report[name].refinement_loss, report[name].average_nll] for name in names]).T
    guess = report.constant_nll
    edge = 1.25 * max(left.max(), losses[losses < 3 * guess].max(initial=1e-3))
    ax = axes_with_rows(ax, list(map(clipped, names)))
    rows = range(len(names))
    handles = [
        ax.barh(rows, left, height=0.6, color=_LEFT),
        ax.barh(rows, np.minimum(losses, edge) - left, left=left, height=0.6, color=_FIXABLE),
    ]
    for row, loss in enumerate(losses):
        text, is_cut = f" {loss:.4g} " if loss < math.inf else " infinite ", loss > edge / 1.2
        ax.text(min(loss, edge), row, text, va="center", ha="right" if is_cut else "left")
    entries = ["left after recalibration", "fixable"]
    if guess < edge:
        handles.append(ax.axvline(guess, color="0.4", linestyle="--", linewidth=1, zorder=0))
        entries.append("constant guess")
    ax.set(xlabel="Average negative log-likelihood", xlim=(0, edge))
    legend_outside(ax, handles, entries)
    return ax


def coverage(report: Report, *, ax: Any = None) -> Any:
    """Plot how often the conformal models' sets hold the truth in each class, with 95% intervals.

    Parameters
    ----------
    report : Report
        From `evaluate`, with a `ConformalClassifier`. Of over 30 classes, the 30 lowest are shown.
    ax : matplotlib Axes, optional
    """
    by_class = {name: s.coverage_by_class for name, s in checked(report).items() if s.coverage_by_class}
    if not by_class:
        raise ValueError("There is nothing to plot: the report has no ConformalClassifier.")
    labels = list(next(iter(by_class.values())))
    shares = np.array([list(one.values()) for one in by_class.values()])
    shown = np.argsort(shares.min(axis=0), kind="stable")[:MOST_CLASSES]
    ax = axes_with_rows(ax, [clipped(labels[i]) for i in shown])
    handles = []
    for number, (name, share) in enumerate(zip(by_class, shares, strict=True)):
        rows = np.arange(len(shown)) + 0.5 * ((number + 0.5) / len(shares) - 0.5)
        low, high = wilson_interval(share, np.asarray(report[name]._class_sizes))
        color = f"C{[key for key in report if report[key]._reliability].index(name)}"  # As in `reliability`.
        handles += ax.plot(share[shown], rows, "o", markersize=4.5, color=color)
        ax.hlines(rows, low[shown], high[shown], color=color, alpha=0.5, linewidth=2)
    promises = {report[name].promised_coverage for name in by_class}
    lines = [ax.axvline(share, color="0.4", linestyle="--", linewidth=1, zorder=0) for share in promises]
    some = f" (the lowest {len(shown)} of {len(labels):,} classes)" if len(shown) < len(labels) else ""
    ax.set_xlabel(f"Share of the class's rows with the truth in their set{some}")
    percent(ax.xaxis)
    legend_outside(ax, [*handles, lines[0]], [*by_class, "promised"])
    return ax


def checked(report: Any) -> Report:
    if not isinstance(report, Report):
        raise TypeError(f"report must come from fastprob.evaluate, but is a {type(report).__name__}.")
    return report


def _curve(outcomes: Outcomes, label: Any) -> tuple[Any, Reliability]:
    label = positive_label(outcomes.distribution.classes) if label is None else label
    return label, outcomes.reliability(label, narrow_bins)


def _curves_of_report(report: Report) -> dict[Any, tuple[Any, Reliability]]:
    curves = {}
    for name, scores in report.items():
        if curve := scores._reliability:
            if curve.squared_shares is None:
                curve = curve._replace(squared_shares=curve.share / report.n_rows)
            curves[name] = scores.label, curve
    return curves
