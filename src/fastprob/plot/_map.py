"""A model's probabilities over the plane of two features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._judging.any_model import predict_distribution
from fastprob._judging.outcomes import Truth
from fastprob._validation.checks import (
    Doubles,
    as_array,
    as_floats,
    check_integer,
    check_matrix_shape,
    column_names,
    table_columns,
)
from fastprob._validation.labels import Labels, columns_of, quote
from fastprob.plot._canvas import PLAIN, axes, class_colors, legend_outside, mpl, tint

_MARGIN = 0.05
# More dots would hide the map. Their areas, in square points, add up to about _INK.
_MOST_DOTS, _INK = 2000, 10_000


def probability_map(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    features: Sequence[int | str] = (0, 1),
    label: Any = None,
    resolution: int = 200,
    ax: Any = None,
) -> Any:
    """Colour the plane of two features by the most probable class, the deeper the more certain.

    Parameters
    ----------
    model : fitted classifier
        Of any library, also a Pipeline.
    X : array, or pandas, Polars or Arrow table
        It sets the ranges. Other features are held at their medians, and text at its commonest value.
    y : array of shape (n,), optional
        If given, the rows are drawn as dots in their labels' colours. Of over 2,000, that many are drawn.
    features : two column numbers or names
    label : optional
        Show the probability of this one label instead, with a colour bar.
    resolution : int
        The model is asked at this many points along each axis.
    ax : matplotlib Axes, optional
    """
    resolution = check_integer(resolution, "resolution", low=2)
    names, columns = _columns_of_table(X)
    if len(features) != 2 or len(shown := {_position(feature, names): None for feature in features}) != 2:
        raise ValueError(f"features must be two different columns, not {features!r}.")
    points = [as_floats(columns[column], f"The feature {names[column]!r}") for column in shown]
    ticks = [_span(values, resolution) for values in points]
    varied = {column: grid.ravel() for column, grid in zip(shown, np.meshgrid(*ticks), strict=True)}
    grid = [
        varied[j] if j in varied else np.repeat(_typical(x), resolution**2) for j, x in enumerate(columns)
    ]
    p = predict_distribution(model, _like(X, grid))
    if label is not None and label not in p.classes.tolist():
        raise ValueError(f"label must be one of the model's classes ({quote(p.classes)}), not {label!r}.")

    ax = axes(ax)
    if label is None:
        ax.pcolormesh(*ticks, tint(p.probs).reshape(resolution, resolution, 3), rasterized=True)
    else:
        mesh = ax.pcolormesh(
            *ticks, p(label).reshape(resolution, -1), cmap="Greys", vmin=0, vmax=1, rasterized=True
        )
        ax.figure.colorbar(mesh, ax=ax).set_label(f"Probability of {label}", **PLAIN)
    if y is not None or label is None:
        _draw_classes(ax, points, y, p.classes)
    for axis, column in zip((ax.xaxis, ax.yaxis), shown, strict=True):
        axis.set_label_text(str(names[column]) if column_names(X) else f"Feature {column}", **PLAIN)
    return ax


def _columns_of_table(X: Any) -> tuple[list[Any], list[np.ndarray]]:
    if names := column_names(X):
        return names, table_columns(X, "X")
    matrix = as_array(X, "X")
    check_matrix_shape(matrix.shape, "X")
    return list(range(matrix.shape[1])), list(matrix.T)


def _like(X: Any, columns: list[np.ndarray]) -> Any:
    if names := column_names(X):
        return getattr(type(X), "from_pydict", type(X))(
            {name: x.tolist() if x.dtype == object else x for name, x in zip(names, columns, strict=True)}
        )
    return np.column_stack(columns)


def _position(feature: int | str, names: list[Any]) -> int:
    if not isinstance(feature, str):
        return check_integer(feature, "A number in features", low=0, high=len(names) - 1)
    if feature not in names:
        raise ValueError(f"features names {feature!r}, but X has no such column.")
    return names.index(feature)


def _span(values: Doubles, resolution: int) -> Doubles:
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise ValueError("X has no value in one of the features to plot.")
    low, high = float(finite.min()), float(finite.max())
    margin = _MARGIN * (high - low or max(abs(low), 1))
    return np.linspace(low - margin, high + margin, resolution)


def _typical(column: np.ndarray) -> np.ndarray:
    """Return the median, or the commonest text, as an array of one. It is a value that occurs."""
    if column.dtype.kind in "OU" and (text := [x for x in column.tolist() if isinstance(x, str)]):
        return np.array([Truth.of(text).frequencies().mode()], dtype=object)
    values = as_floats(column, "X") if column.dtype == object else column
    present = np.sort(values[values == values])
    return present[len(present) // 2, None] if len(present) else values[:1]


def _draw_classes(ax: Any, points: list[Doubles], y: ArrayLike | None, classes: Labels) -> None:
    """Draw a legend, and the rows if they have labels. Those that the model lacks are black."""
    columns = np.full(len(points[0]), len(classes))
    if y is not None:
        truth = Truth.of(y)
        truth.check_rows(len(columns), "X")
        columns = columns_of(truth.labels, classes)

    colors = np.r_[class_colors(len(classes)), [[0, 0, 0]]]
    if y is not None:
        # In random order, so that each class shows in proportion to its rows wherever dots overlap.
        rows = np.random.default_rng(0).permutation(len(columns))[:_MOST_DOTS]
        size = np.clip(_INK / len(rows), 5, 18)
        ax.scatter(*(x[rows] for x in points), color=colors[columns[rows]], s=size, edgecolor="white", lw=0.2)
    handles = [mpl.lines.Line2D([], [], color=color, marker="o", linestyle="") for color in colors[:-1]]
    legend_outside(ax, handles, classes.tolist())
