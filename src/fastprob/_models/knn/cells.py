"""Repeated rows, merged for tuning. A cell is all the rows that have the same features and label.

A search among cells sees past any number of copies, and does not depend on the order of the rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprob._estimator.repeats import Hashes, RepeatRule
from fastprob._models.knn.evidence import EncodedLabels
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


class Cells(NamedTuple):
    hashes: Hashes
    labels: EncodedLabels
    first_ids: Indices
    counts: Doubles
    sample_weights: Doubles

    def merged(self) -> "Cells":
        """Add up the entries of each cell, and sort the cells by hash and label."""
        order = np.lexsort((self.labels, self.hashes))
        hashes, labels, ids = self.hashes[order], self.labels[order], self.first_ids[order]
        starts = np.flatnonzero(np.r_[True, (hashes[1:] != hashes[:-1]) | (labels[1:] != labels[:-1])])
        sums = (np.add.reduceat(values[order], starts) for values in (self.counts, self.sample_weights))
        return Cells(hashes[starts], labels[starts], np.minimum.reduceat(ids, starts), *sums)

    def ids(self, n_classes: int) -> Indices:
        """Return rising ids for sorted cells: the rank of the features times `n_classes`, plus the label."""
        return np.r_[0, np.cumsum(self.hashes[1:] != self.hashes[:-1])] * n_classes + self.labels

    def summary(self, rule: RepeatRule, class_factors: Doubles) -> Merged | None:
        """Return None if too few rows repeat to be worth merging."""
        same = self.hashes[1:] == self.hashes[:-1]
        repeated = (self.counts > 1) | np.r_[same, False] | np.r_[False, same]
        repeated |= rule.observations(self.hashes, self.sample_weights) > 1
        weights = self.sample_weights * class_factors[self.labels]
        if weights[repeated].sum() < _NEGLIGIBLE_SHARE * weights.sum():
            return None
        if self.hashes[0] == self.hashes[-1]:  # Without its copies, a row would have no neighbours.
            rule = replace(rule, all_natural=True)
        _, sizes = np.unique(self.hashes[~rule.is_natural(self.hashes)], return_counts=True)
        return Merged(rule, len(class_factors), int(sizes.max(initial=1)))


def merge_cells(parts: Sequence[Cells]) -> Cells:
    return Cells(*map(np.concatenate, zip(*parts, strict=True))).merged()
