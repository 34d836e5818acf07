"""A tree as indented text."""

from collections.abc import Callable, Sequence

import numpy as np

from fastprob._models.tree.structure import Tree


def conditions(node: np.void, names: Sequence[str], digits: int = 12) -> tuple[str, str]:
    """Return what leads from an inner node to its left and its right child."""
    name, threshold = names[node["feature"]], node["threshold"]
    if np.isinf(threshold):
        present, missing = f"{name} is not missing", f"{name} is missing"
        return (present, missing) if threshold > 0 else (missing, present)
    return f"{name} <= {threshold:.{digits}g}", f"{name} > {threshold:.{digits}g}"


def render(
    tree: Tree, names: Sequence[str], describe: Callable[[int], str], max_depth: int, show_missing: bool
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
            sides = list(conditions(node, names))
            if show_missing and np.isfinite(node["threshold"]):
                sides[0 if node["missing_left"] else 1] += " or missing"
            pending += [(node["left"] + 1, sides[1]), (node["left"], sides[0])]
    return "\n".join(lines)
