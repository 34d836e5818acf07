"""A grown tree as plain arrays."""

import math
from typing import Any

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._native import tree as native
from fastprob._storage.stored import Fields, require, stored_array
from fastprob._validation.checks import Indices

# Node numbers are int32, and a tree has up to two nodes a row.
MAX_ROWS = 2**30


class Tree:
    """Arrays of the structs that csrc/tree/tree.h describes.

    Node 0 is the root. A leaf has `left` -1, and any other node has the children `left` and `left + 1`.
    """

    def __init__(
        self, nodes: np.ndarray, class_counts: np.ndarray, subsets: np.ndarray, n_classes: int
    ) -> None:
        self.nodes, self.class_counts, self.subsets, self.n_classes = nodes, class_counts, subsets, n_classes
        is_leaf = nodes["left"] < 0
        self.leaves = np.flatnonzero(is_leaf)
        self.leaf_numbers = is_leaf.cumsum() - 1  # For a leaf, its position in `leaves`.
        self.steps = np.empty(len(nodes), native.STEP)
        for name, at_leaves in ("threshold", np.inf), ("feature", 0), ("left", self.leaves):
            self.steps[name] = nodes[name]
            self.steps[name][self.leaves] = at_leaves
        # The median depth of the training rows' leaves.
        arrived = nodes["weight"][self.leaves].cumsum()
        depth = nodes["depth"][self.leaves[arrived.searchsorted(arrived[-1] / 2)]]
        self.usual_depth = min(int(depth), len(self.leaves))

    def codes_going_left(self, node: np.void) -> Indices:
        return np.flatnonzero(np.unpackbits(self.subsets[node["subset"]], bitorder="little"))

    def fields(self) -> Fields:
        """Return the tables as plain columns."""
        return {"subsets": self.subsets} | {
            field: {name: table[name].copy() for name in table.dtype.names or ()}
            for field, table in (("nodes", self.nodes), ("class_counts", self.class_counts))
        }


def grow(
    data: TrainingSet,
    rows: Indices | None,
    *,
    gini: bool,
    max_depth: int,
    min_leaf: int,
    min_share: float,
    categorical: np.ndarray,
    chance_weight: float,
) -> Tree:
    """Grow a tree on some rows of `data`, or with None on all. csrc/tree/tree.h describes the settings."""
    chosen = slice(None) if rows is None else rows
    labels = data.encoded[chosen].astype(np.int32)
    if max(len(labels), data.X.shape[1]) > MAX_ROWS:
        raise ValueError(f"X may have at most {MAX_ROWS} rows and columns for a tree.")
    weights, exponent = None, 0
    if data.weights is None:
        min_leaf = max(min_leaf, math.ceil(min_share * len(labels) * (1 - 1e-12)))
    else:
        # Gini squares the weights, so they are brought into a range where that is safe.
        exponent = math.frexp(data.weights[chosen].max())[1] - 1
        weights = np.maximum(np.ldexp(data.weights[chosen], -exponent), 2.0**-500)
    nodes, class_counts, subsets = native.grow(
        data.X,
        rows,
        labels,
        weights,
        rows_per_weight=math.ldexp(1, exponent),
        min_weight=0.0 if weights is None else min_share * weights.sum(),
        n_classes=data.n_classes,
        max_depth=max_depth,
        min_leaf=min_leaf,
        gini=gini,
        categorical=categorical if categorical.any() else None,
        chance_weight=math.ldexp(chance_weight, -exponent),
    )
    for part in nodes, class_counts:
        part["weight"] = np.ldexp(part["weight"], exponent)
    return Tree(nodes, class_counts, subsets, data.n_classes)


def _table(columns: Fields, dtype: np.dtype) -> np.ndarray:
    table = np.empty(len(columns["weight"]), dtype)
    for name in dtype.names or ():
        table[name] = stored_array(columns[name], f"the column {name}", dtype[name], table.shape)
    return table


def stored_tree(stored: Fields, n_classes: int, n_features: int) -> Tree:
    """Check loaded arrays: every walk up or down the tree must stay inside them, and end."""
    subsets = stored_array(stored["subsets"], "the subsets", np.uint8, (None, *native.SUBSET.shape))
    nodes, class_counts = (
        _table(stored["nodes"], native.NODE),
        _table(stored["class_counts"], native.CLASS_COUNT),
    )
    numbers, inner = np.arange(len(nodes)), nodes["left"] != -1

    def within(values: np.ndarray, low: Any, end: Any, name: str) -> None:
        require(((values >= low) & (values < end)).all(), f"{name} is out of range.")

    require(len(nodes) and nodes["parent"][0] == -1, "it has no root.")
    within(nodes["parent"][1:], 0, numbers[1:], "a parent")
    within(nodes["left"][inner], numbers[inner] + 1, len(nodes) - 1, "a child")
    within(nodes["feature"][inner], 0, n_features, "a feature")
    within(nodes["subset"], -1, len(subsets), "a subset")
    within(nodes["first_count"], 0, len(class_counts), "a list of classes")
    within(nodes["n_counts"], 1, len(class_counts) + 1 - nodes["first_count"], "a list of classes")
    within(class_counts["label"], 0, n_classes, "a class")
    for part in nodes, class_counts:
        within(part["weight"], math.ulp(0), math.inf, "a weight")
    return Tree(nodes, class_counts, subsets, n_classes)
