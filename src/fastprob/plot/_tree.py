"""The top of a tree, as boxes and branches."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastprob._judging.any_model import final_model
from fastprob._models.tree.classifier import TreeClassifier
from fastprob._models.tree.text import conditions
from fastprob._validation.checks import check_integer
from fastprob.plot._canvas import PLAIN, axes, names_made_by, tint

_MOST_LEAVES = 128
_MOST_CATEGORIES, _LINE_LETTERS = 5, 32
# The room for a box, in multiples of the font size.
_LETTER_WIDTH, _LINE_HEIGHT, _LEVEL_HEIGHT = 0.62, 1.2, 7.5
_FONT_SIZE = 9


def tree(
    model: Any, *, max_depth: int = 3, feature_names: Sequence[str] | None = None, ax: Any = None
) -> Any:
    """Draw the top of a tree. Each box has its likeliest label, that label's probability, and its weight.

    Parameters
    ----------
    model : fitted TreeClassifier, or a Pipeline that ends in one
    max_depth : int
        The deepest level to draw. "..." marks a node whose children are left out.
    feature_names : list of str, optional
        By default the names of the training table's columns, or of what the Pipeline makes of them.
    ax : matplotlib Axes, optional
    """
    classifier = final_model(model)
    if not isinstance(classifier, TreeClassifier):
        raise TypeError(f"model must be a fastprob.TreeClassifier, not {type(classifier).__name__}.")
    classifier._check_fitted()
    features = classifier._named_columns(names_made_by(model) if feature_names is None else feature_names)
    nodes = classifier._tree.nodes
    places = _lay_out(nodes, check_integer(max_depth, "max_depth", low=0))
    probs = np.exp(classifier._node_log_proba(np.array(list(places), np.int64)))

    texts = []
    for number, row in zip(places, probs, strict=True):
        node = nodes[number]
        lines = [f"{classifier.classes_[row.argmax()]}: {row.max():.1%}", f"n = {node['weight']:,.7g}"]
        if node["left"] >= 0:
            question = conditions(classifier._tree, node, features, digits=6, most=_MOST_CATEGORIES)[0] + "?"
            lines += _wrapped(question) if node["left"] in places else ["..."]
        texts.append("\n".join(lines))

    columns, levels = (max(axis) + 1 for axis in zip(*places.values(), strict=True))
    height = _LEVEL_HEIGHT + 2 * _LINE_HEIGHT * max(max(text.count("\n") for text in texts) - 2, 0)
    ax, font_size = _axes_that_fit(ax, columns * _letters_a_column(places, texts), levels * height)
    for (number, place), text, color in zip(places.items(), texts, tint(probs), strict=True):
        box = {"boxstyle": "round", "facecolor": color, "edgecolor": "0.4", "linewidth": 0.6}
        ax.text(*place, text, ha="center", va="center", size=font_size, bbox=box, **PLAIN)
        if number:
            parent = nodes["parent"][number]
            _draw_branch(
                ax, places[parent], place, "yes" if nodes["left"][parent] == number else "no", font_size
            )
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(levels - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _wrapped(question: str) -> list[str]:
    """Break a long set of categories into lines, after its commas."""
    lines = [""]
    for part in re.split(r"(?<=, )", question):
        if lines[-1] and len(lines[-1] + part) > _LINE_LETTERS:
            lines.append("")
        lines[-1] += part
    return [line.rstrip() for line in lines]


def _lay_out(nodes: np.ndarray, max_depth: int) -> dict[int, tuple[float, int]]:
    """Return each shown node's column and level: leaves side by side, and parents midway above."""
    if np.count_nonzero(nodes["depth"] <= max_depth) >= 2 * _MOST_LEAVES:
        raise ValueError(
            f"max_depth={max_depth} gives over {_MOST_LEAVES} leaves. Lower it, or use to_text()."
        )
    places: dict[int, tuple[float, int]] = {}

    def visit(number: int, level: int, free: int) -> int:
        left = int(nodes["left"][number])
        if left < 0 or level == max_depth:
            places[number] = free, level
            return free + 1
        free = visit(left + 1, level + 1, visit(left, level + 1, free))
        places[number] = (places[left][0] + places[left + 1][0]) / 2, level
        return free

    visit(0, 0, 0)
    return places


def _letters_a_column(places: dict[int, tuple[float, int]], texts: list[str]) -> float:
    """Return the least column width at which no box touches its neighbour or the edge."""
    boxes = sorted(
        (level, column, max(map(len, text.splitlines())) + 3)
        for (column, level), text in zip(places.values(), texts, strict=True)
    )
    last = max(column for _, column, _ in boxes)
    at_edges = [width / 2 / (min(column, last - column) + 0.5) for _, column, width in boxes]
    between = [(a[2] + b[2]) / 2 / (b[1] - a[1]) for a, b in pairwise(boxes) if a[0] == b[0]]
    return max(at_edges + between)


def _axes_that_fit(ax: Any, letters: float, height: float) -> tuple[Any, float]:
    """Size a new figure for the text, or else the text for the given axes."""
    needed = np.array([letters * _LETTER_WIDTH, height]) / 72  # Inches a point of font size.
    if ax is None:
        return axes(None, tuple(needed * _FONT_SIZE + 0.1)), _FONT_SIZE
    return ax, min(_FONT_SIZE, *(ax.bbox.size / ax.figure.dpi / needed))


def _draw_branch(
    ax: Any, start: Sequence[float], end: Sequence[float], answer: str, font_size: float
) -> None:
    ax.plot(*zip(start, end, strict=True), color="0.6", linewidth=0.8)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    ax.text(*np.add(start, end) / 2, answer, ha="center", va="center", size=0.85 * font_size, bbox=backing)
