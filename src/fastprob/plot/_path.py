"""How the coefficients of logistic regression grow as the penalty falls."""

from typing import Any

import numpy as np

from fastprob._validation.checks import check_integer
from fastprob.plot._canvas import PLAIN, axes, class_colors, legend, mpl

_MOST_LETTERS = 30


def coefficient_path(path: Any, *, label: Any = None, max_features: int = 10, ax: Any = None) -> Any:
    """Draw each column's coefficient against `lam`, in the units of the penalty.

    The top axis counts the coefficients that are not 0.

    Parameters
    ----------
    path : LogisticPath
        From `fastprob.logistic_path`.
    label : optional
        Whose score to show. By default the second of two classes, and the first of more.
    max_features : int
        How many columns get a colour and a name: the largest over the whole path. The others are grey.
    ax : matplotlib Axes, optional
    """
    if not hasattr(path, "lams"):
        raise TypeError(f"path must be the result of fastprob.logistic_path, not a {type(path).__name__}.")
    max_features, classes = check_integer(max_features, "max_features", low=0), path.classes.tolist()
    if label is not None and label not in classes:
        raise ValueError(f"label must be one of the path's classes, not {label!r}.")
    chosen = int(len(classes) == 2) if label is None else classes.index(label)
    order = np.argsort(-path.lams)
    lams = path.lams[order]
    values = path.scale * (
        path.coef[order, chosen] if len(classes) > 2 else (2 * chosen - 1) * path.coef[order, 0]
    )
    # Each fit has the same say, or the weakest penalties would choose the names alone.
    sizes = (np.abs(values) / np.abs(values).max(axis=1, keepdims=True).clip(1e-300)).sum(axis=0)
    used = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named, others = used[:max_features], used[max_features:]
    named = named[np.argsort(-values[-1, named])]

    ax = axes(ax, (8, 4.5))
    curves = [np.column_stack([lams, values[:, j]]) for j in others]
    ax.add_collection(mpl.collections.LineCollection(curves, colors="0.82", linewidths=0.6))
    ax.plot(lams, np.zeros(len(lams)), color="black", linewidth=0.6)
    lines = [
        ax.plot(lams, values[:, j], color=color, marker="o" if len(lams) == 1 else "")[0]
        for j, color in zip(named, class_colors(len(named)), strict=True)
    ]
    if lams[-1]:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=lams[lams > 0].min(initial=1))
    ax.margins(x=0.01)
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("lam")
    per_unit = "" if (path.scale == 1).all() else ", per standard deviation"
    ax.set_ylabel(f"Coefficient for {classes[chosen]}{per_unit}", **PLAIN)
    ticks = np.unique(np.linspace(0, len(lams) - 1, 8).round().astype(int))
    top = ax.secondary_xaxis("top", xlabel="Coefficients that are not 0")
    top.set_xticks(lams[ticks], [f"{count:,}" for count in np.count_nonzero(values[ticks], axis=1)])
    top.minorticks_off()
    if lines:
        names = [path.feature_names[j] for j in named]
        names = [name if len(name) <= _MOST_LETTERS else name[: _MOST_LETTERS - 1] + "…" for name in names]
        legend(ax, lines, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax
