"""Feature importances: the mean decrease in impurity, less the part that chance explains."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from fastprob._models.tree.structure import Tree
from fastprob._tables import Column
from fastprob._validation.checks import Doubles


def feature_importances(tree: Tree, n_features: int, credit: Doubles | float) -> Doubles:
    """Return each feature's share of the fall in impurity, or zeros if nothing fell.

    `credit` multiplies the fall at each inner node.
    """
    nodes = tree.nodes
    gains = _gains(tree, nodes["weight"] / nodes["weight"][0] * nodes["impurity"])
    totals = np.bincount(nodes["feature"][nodes["left"] >= 0], gains * credit, n_features)
    return totals / (totals.sum() or 1.0)


def split_credit(
    tree: Tree, shrinkage: float, n_observations: float, n_features: int, columns: Sequence[Column]
) -> Doubles:
    """Return how much of each inner node's gain to believe, from 0 to 1.

    A grown tree spends most of its splits on noise. So a split counts 1 / (1 + E), where E is how many of
    all the candidate splits would gain as much by chance: their number times the G-test's p-value
    (Bonferroni). That is multiplied by the share of the split that the shrinkage lets through.
    A split of categories is tested with the degrees of freedom of all the categories of its column.
    """
    nodes, class_counts = tree.nodes, tree.class_counts
    inner, root_weight = nodes["left"] >= 0, nodes["weight"][0]
    sizes = nodes["weight"] / root_weight * n_observations
    order = np.argsort(nodes["first_count"])
    entropies = np.empty(len(nodes))  # Times the node's share of the weight.
    entropies[order] = np.add.reduceat(
        special.entr(class_counts["weight"] / root_weight), nodes["first_count"][order]
    )
    entropies -= special.entr(nodes["weight"] / root_weight)
    freedom = (
        np.maximum([column.n_categories - 1 for column in columns], 1)[nodes["feature"][inner]]
        if columns
        else 1
    )
    p_values = special.chdtrc(
        (nodes["n_counts"][inner] - 1) * freedom, 2 * n_observations * _gains(tree, entropies)
    )
    expected = n_features * sizes[inner].sum() * p_values
    return 1 / (1 + shrinkage / nodes["weight"][inner]) / (1 + expected)


def _gains(tree: Tree, costs: Doubles) -> Doubles:
    inner = np.flatnonzero(tree.nodes["left"] >= 0)
    left = tree.nodes["left"][inner]
    return np.maximum(costs[inner] - costs[left] - costs[left + 1], 0)
