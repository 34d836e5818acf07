"""Axes, legends, names and colours that the plots share."""

from collections.abc import Sequence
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


def axes(ax: Any, size: tuple[float, float] = (6, 4.5)) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Only now: it picks a window system, which a server may lack.

    return pyplot.subplots(figsize=size, layout="constrained")[1]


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
