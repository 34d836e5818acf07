"""Repeated rows, merged for tuning. A cell is all the rows that have the same features and label.

A search among cells sees past any number of copies, and does not depend on the order of the rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprob._estimator.repeats import Cells, RepeatRule
from fastprob._validation.checks import Doubles, Indices

# Of the weight. Merging copies the rows and builds a second index. Repeats below this share are a few of
# the held-out rows at most, and move the loss less than the draw of those rows does.
_NEGLIGIBLE_SHARE = 1e-3


class Merged(NamedTuple):
    """What holding out needs to know of records that are cells."""

    rule: RepeatRule
    n_classes: int
    most_held_out: int  # The most cells that leave together.

    def same_features(self, ids: Indices, other_ids: Indices) -> np.ndarray:
        return ids // self.n_classes == other_ids // self.n_classes


def cell_ids(cells: Cells, n_classes: int) -> Indices:
    """Return rising ids for sorted cells: the rank of the features times `n_classes`, plus the label."""
    return np.r_[0, np.cumsum(cells.hashes[1:] != cells.hashes[:-1])] * n_classes + cells.labels


def summarize(cells: Cells, rule: RepeatRule, class_factors: Doubles) -> Merged | None:
    """Return None if too few rows repeat to be worth merging."""
    same = cells.hashes[1:] == cells.hashes[:-1]
    repeated = (cells.counts > 1) | np.r_[same, False] | np.r_[False, same]
    repeated |= rule.observations(cells.hashes, cells.sample_weights) > 1
    weights = cells.sample_weights * class_factors[cells.labels]
    if weights[repeated].sum() < _NEGLIGIBLE_SHARE * weights.sum():
        return None
    if cells.hashes[0] == cells.hashes[-1]:  # Without its copies, a row would have no neighbours.
        rule = replace(rule, all_natural=True)
    _, sizes = np.unique(cells.hashes[~rule.is_natural(cells.hashes)], return_counts=True)
    return Merged(rule, len(class_factors), int(sizes.max(initial=1)))
