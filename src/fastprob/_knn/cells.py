"""Repeated rows, merged for tuning. A cell is all the rows that have the same features and label.

A search among cells sees past any number of copies, and does not depend on the order of the rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprob._checks import Doubles, Indices
from fastprob._knn.evidence import Codes
from fastprob._repeats import Hashes, RepeatRule


class Merged(NamedTuple):
    """What holding out needs to know of records that are cells."""

    rule: RepeatRule
    n_classes: int
    most_held_out: int  # The most cells that leave together.

    def same_features(self, ids: Indices, other_ids: Indices) -> np.ndarray:
        return ids // self.n_classes == other_ids // self.n_classes


class Cells(NamedTuple):
    hashes: Hashes
    labels: Codes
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

    def summary(self, rule: RepeatRule, n_classes: int) -> Merged:
        if self.hashes[0] == self.hashes[-1]:  # Without its copies, a row would have no neighbours.
            rule = replace(rule, all_natural=True)
        _, sizes = np.unique(self.hashes[~rule.is_natural(self.hashes)], return_counts=True)
        return Merged(rule, n_classes, int(sizes.max(initial=1)))


def merge_cells(parts: Sequence[Cells]) -> Cells:
    return Cells(*map(np.concatenate, zip(*parts, strict=True))).merged()
