"""Which of the user's columns a model relies on, overall and for single rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.utils import _safe_indexing  # Public, despite its name.

from fastprob._judging.any_model import classes_of, final_features, final_model
from fastprob._tables import Column, date_text
from fastprob._validation.checks import Doubles, Indices, check_integer
from fastprob._validation.features import display_names
from fastprob.plot._canvas import PLAIN, axes_with_rows, clipped, mpl, names_made_by, percent

_RAISES, _LOWERS, _NO_ORDER = "#b40426", "#3b4cc0", "0.55"  # The ends of "coolwarm", and a grey.
_MOST_DOTS = 2000


def importances(model: Any, *, max_features: int = 15, ax: Any = None) -> Any:
    """Draw a bar for each column's `feature_importances_`, the largest on top.

    Parameters
    ----------
    model : fitted tree or boosted trees, or a Pipeline that ends in one
    max_features : int
        The most bars. The last then adds up the remaining columns.
    ax : matplotlib Axes, optional
    """
    classifier = _classifier(model, "feature_importances_")
    shares = np.asarray(classifier.feature_importances_)
    values, labels, _ = _largest(shares[None], _names(model, len(shares)), max_features)
    ax = axes_with_rows(ax, labels)
    ax.bar_label(ax.barh(range(len(labels)), values[0]), fmt="{:.1%}", padding=3)
    ax.set(xlabel="Share of the importance", xlim=(0, 1.15 * (values.max() or 1)))
    percent(ax.xaxis)
    return ax


def contributions(model: Any, X: Any, *, label: Any = None, max_features: int = 12, ax: Any = None) -> Any:
    """Draw what each column adds to a label's score: a bar for one row, and for many rows a dot for each.

    A dot's colour is the rank of the column's value. Categories, dates and gaps are grey.

    Parameters
    ----------
    model : fitted BoostedTreesClassifier, or a Pipeline that ends in one
    X : array or table
        The rows to explain, such as `X[:1]`. Of over 2,000, that many are drawn.
    label : optional
        By default the second of two classes, and of more the likeliest over these rows.
    max_features : int
        The most columns to show. The last then adds up the remaining ones.
    ax : matplotlib Axes, optional
    """
    classifier = _classifier(model, "contributions")
    X = final_features(model, X)
    matrix = classifier._queries(X)
    if not len(matrix):
        raise ValueError("X has no rows to explain.")
    if len(matrix) > _MOST_DOTS:
        rows = np.sort(np.random.default_rng(0).choice(len(matrix), _MOST_DOTS, replace=False))
        X, matrix = _safe_indexing(X, rows), matrix[rows]
    probs, classes = classifier.predict_proba(X), classes_of(classifier).tolist()
    if label is not None and label not in classes:
        raise ValueError(f"label must be one of the model's classes, not {label!r}.")
    default = 1 if len(classes) == 2 else probs.sum(axis=0).argmax()
    chosen = default if label is None else classes.index(label)
    parts = classifier.contributions(X)
    parts = parts[:, chosen] if parts.ndim == 3 else parts if chosen else -parts
    names, columns = _names(model, parts.shape[1] - 1), classifier._columns()
    score = f"{'log-odds' if len(classes) == 2 else 'score'} of {classes[chosen]}"
    if len(matrix) == 1:
        shown = _shown_values(matrix[0], columns)
        pairs = [f"{clipped(name)} = {clipped(value)}" for name, value in zip(names, shown, strict=True)]
        ax = _draw_bars(ax, *_largest(parts[:, :-1], pairs, max_features)[:2])
        summary = f"P({classes[chosen]}) = {probs[0, chosen]:.1%}"
        ax.set_title(
            f"{summary}: base {parts[0, -1]:+.2f}, with the columns {parts.sum():+.2f}", size=10, **PLAIN
        )
    else:
        values, labels, sources = _largest(parts[:, :-1], list(map(clipped, names)), max_features)
        numbers = {c.source: x for c, x in zip(columns, matrix.T, strict=True) if c.kind == "number"}
        ax = _draw_dots(ax, values, labels, [numbers.get(source) for source in sources])
    ax.axvline(0, color="0.4", linewidth=0.8)
    ax.set_xlabel(f"Contribution to the {score}", **PLAIN)
    return ax


def _classifier(model: Any, attribute: str) -> Any:
    classifier = final_model(model)
    classes_of(classifier)
    if not hasattr(classifier, attribute):
        raise TypeError(f"{type(classifier).__name__} has no {attribute}. BoostedTreesClassifier has.")
    return classifier


def _names(model: Any, count: int) -> list[str]:
    names = names_made_by(model)
    if names is None:
        names = display_names(vars(final_model(model)) | {"n_features_in_": count})
    return list(map(str, names))


def _shown_values(row: Doubles, columns: Sequence[Column]) -> list[str]:
    """Return one row's value in each of the user's columns, as text."""
    shown: dict[int, str] = {}
    for column, value in zip(columns, row, strict=True):
        if column.source in shown:  # A date's cycles follow its trend.
            continue
        if np.isnan(value):
            shown[column.source] = "(missing)"
        elif column.kind == "category":
            shown[column.source] = (*column.categories, "(rare)")[int(value)]
        else:
            shown[column.source] = date_text(value) if column.kind == "trend" else f"{value:.7g}"
    return [shown[source] for source in range(len(shown))]


def _largest(values: Doubles, names: list[str], most: int) -> tuple[Doubles, list[str], list[int]]:
    """Return the columns of largest mean size first, their names, and their positions (-1 for the rest)."""
    order: Indices = np.argsort(-abs(values).mean(axis=0), kind="stable")
    if len(order) <= check_integer(most, "max_features", low=1):
        return values[:, order], [names[i] for i in order], order.tolist()
    top, rest = order[: most - 1], order[most - 1 :]
    labels = [*(names[i] for i in top), f"{len(rest)} other columns"]
    return np.c_[values[:, top], values[:, rest].sum(axis=1)], labels, [*top.tolist(), -1]


def _draw_bars(ax: Any, values: Doubles, labels: list[str]) -> Any:
    ax = axes_with_rows(ax, labels)
    bars = ax.barh(range(len(labels)), values[0], color=np.where(values[0] > 0, _RAISES, _LOWERS))
    ax.bar_label(bars, fmt="{:+.2f}", padding=3)
    low, high = min(values.min(), 0), max(values.max(), 0)
    margin = 0.15 * (high - low or 1)
    ax.set_xlim(low - margin, high + margin)
    return ax


def _draw_dots(ax: Any, values: Doubles, labels: list[str], numbers: list[Doubles | None]) -> Any:
    ax = axes_with_rows(ax, labels)
    n_rows, width = values.shape
    ranks = np.column_stack(
        [np.full(n_rows, np.nan) if x is None else rankdata(x, nan_policy="omit") for x in numbers]
    )
    shades = (ranks - 0.5) / np.isfinite(ranks).sum(axis=0).clip(1)
    heights = np.arange(width) + np.random.default_rng(0).uniform(-0.3, 0.3, values.shape)
    colors = mpl.colormaps["coolwarm"].with_extremes(bad=_NO_ORDER)
    style = {"s": 7, "linewidths": 0, "cmap": colors, "vmin": 0, "vmax": 1, "plotnonfinite": True}
    dots = ax.scatter(values.ravel(), heights.ravel(), c=shades.ravel(), **style)
    bar = ax.figure.colorbar(dots, ax=ax, aspect=40, label="The column's value (grey: text, date or gap)")
    bar.set_ticks([0, 1], labels=["low", "high"])
    return ax
