"""A tree as indented text."""

import sys
from collections.abc import Callable, Sequence

import numpy as np

from fastprob._models.tree.structure import Tree
from fastprob._tables import Column, date_text
from fastprob._validation.checks import Indices


def conditions(
    tree: Tree, node: np.void, columns: Sequence[Column], digits: int = 12, most: int = sys.maxsize
) -> tuple[str, str]:
    """Return what leads from an inner node to its left and its right child."""
    column, threshold = columns[node["feature"]], node["threshold"]
    name = column.name
    if node["subset"] >= 0:
        left = tree.codes_going_left(node)
        if len(left):
            return _memberships(column, left, bool(node["missing_left"]), most)
        threshold = -np.inf
    if np.isinf(threshold):
        present, missing = f"{name} is not missing", f"{name} is missing"
        return (present, missing) if threshold > 0 else (missing, present)
    value = date_text(threshold) if column.kind == "trend" else f"{threshold:.{digits}g}"
    return f"{name} <= {value}", f"{name} > {value}"


def _memberships(column: Column, left: Indices, missing_left: bool, most: int) -> tuple[str, str]:
    """Name the lighter side's categories. All others take the heavier side, whether or not it saw them."""
    words = [(*column.categories, "(rare)")[code] for code in left]
    shown = words if len(words) <= most else [*words[: most - 1], f"and {len(words) - most + 1} more"]
    members = ", ".join([*shown, "(missing)"] if missing_left else shown)
    return f"{column.name} in {{{members}}}", f"{column.name} not in {{{members}}}"


def render(
    tree: Tree, columns: Sequence[Column], describe: Callable[[int], str], max_depth: int, show_missing: bool
) -> str:
    """Return a line for each node down to `max_depth`. `describe` says what a node predicts."""
    lines = []
    pending = [(0, "all rows")]
    while pending:
        number, condition = pending.pop()
        node = tree.nodes[number]
        has_children, depth = node["left"] >= 0, node["depth"]
        cut_off = " ..." if has_children and depth >= max_depth else ""
        lines.append(f"{'|  ' * depth}{condition}: {describe(number)}{cut_off}")
        if has_children and not cut_off:
            sides = list(conditions(tree, node, columns))
            if show_missing and node["subset"] < 0 and np.isfinite(node["threshold"]):
                sides[0 if node["missing_left"] else 1] += " or missing"
            pending += [(node["left"] + 1, sides[1]), (node["left"], sides[0])]
    return "\n".join(lines)
