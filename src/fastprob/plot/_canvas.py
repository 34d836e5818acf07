"""Axes, legends, names and colours that the plots share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastprob._validation.checks import Doubles

try:
    import matplotlib as mpl
except ModuleNotFoundError as error:
    error.add_note("fastprob.plot needs matplotlib: pip install matplotlib")
    raise

# For text that comes from the caller, where "$" is a dollar sign.
PLAIN = {"parse_math": False, "usetex": False}
_MOST_LETTERS = 40
_LETTERS_AN_INCH = 12  # Of a legend's text.


def axes(ax: Any, size: tuple[float, float] = (6, 4.5)) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Only now: it picks a window system, which a server may lack.

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def axes_with_rows(ax: Any, labels: list[str]) -> Any:
    ax = axes(ax, size_for_rows(labels))
    ax.set_yticks(range(len(labels)), labels, **PLAIN)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax


def size_for_rows(labels: list[str]) -> tuple[float, float]:
    return 5.5 + 0.075 * max(map(len, labels)), 1.3 + 0.3 * len(labels)


def percent(*axis_list: Any) -> None:
    for axis in axis_list:
        axis.set_major_formatter(lambda share, _: f"{100 * share:.10g}%")


def clipped(name: Any) -> str:
    text = " ".join(str(name).splitlines())
    return text if len(text) <= _MOST_LETTERS else text[: _MOST_LETTERS - 3] + "..."


def by_name(predictions: Any, argument: str) -> Mapping[Any, Any]:
    if predictions is None:
        raise TypeError(f"{argument} is required, unless y is a report from fastprob.evaluate.")
    return predictions if isinstance(predictions, Mapping) else {None: predictions}


def legend_outside(ax: Any, handles: Sequence[Any], labels: Sequence[Any], **options: Any) -> None:
    """Put the legend above the axes, where it hides nothing, in as many columns as fit."""
    texts = list(map(clipped, labels))
    inches = ax.get_window_extent().width / ax.figure.dpi
    fit_in_a_row = sum(len(text) + 5 for text in texts) <= _LETTERS_AN_INCH * inches
    columns = (
        len(texts) if fit_in_a_row else max(int(_LETTERS_AN_INCH * inches // (max(map(len, texts)) + 5)), 1)
    )
    style = {"frameon": False, "borderaxespad": 0.2, "columnspacing": 1, "handlelength": 1.4, "fontsize": 9}
    legend(ax, handles, texts, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, **style, **options)


def legend(ax: Any, handles: Sequence[Any], labels: Sequence[Any], **options: Any) -> None:
    # The labels are set afterwards, since matplotlib drops those that start with "_".
    entries = ax.legend(handles, ["entry"] * len(handles), **options).get_texts()
    for entry, label in zip(entries, labels, strict=True):
        entry.set(text=str(label), **PLAIN)


def names_made_by(model: Any) -> Any:
    """Return the names of what a Pipeline hands to its last step, or None."""
    try:
        return getattr(model, "best_estimator_", model)[:-1].get_feature_names_out()
    except (AttributeError, TypeError, ValueError):  # Not a Pipeline, or a step does not name its output.
        return None


def class_colors(n_classes: int) -> Doubles:
    """Return a distinct RGB row for each class."""
    if n_classes <= 10:
        return mpl.colormaps["tab10"](np.arange(n_classes))[:, :3]
    return mpl.colormaps["turbo"](np.linspace(0.05, 0.95, n_classes))[:, :3]


def tint(probs: Doubles, strength: float = 0.6) -> Doubles:
    """Return the colour of each row's most probable class: white at an even guess, deepest at certainty."""
    n_classes = probs.shape[-1]
    certainty = (probs.max(axis=-1, keepdims=True) * n_classes - 1) / max(n_classes - 1, 1)
    return 1 - strength * certainty.clip(0, 1) * (1 - class_colors(n_classes)[probs.argmax(axis=-1)])
