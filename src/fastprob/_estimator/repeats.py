"""The one rule for what self-tuning holds out together when rows repeat.

Rows with equal features form a group. A group is either copies of one observation (a join, oversampling, a
bootstrap), or natural: separate observations that happen to be equal, as a new query may be too. Copies
are held out together, since one left in training would give the answer away. Natural rows are held out one
observation at a time, since a query would find the others. docs/classifiers.md lists the signs of each.

The rule is decided from small samples that add up over shards, and applied to each row by its hash.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from fastprob._native.data import hash_rows
from fastprob._utils.sampling import random_bits, random_fractions
from fastprob._validation.checks import Doubles, Indices

Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

# A sample holds the groups of least hash, which are a uniform draw, and the largest groups.
_SAMPLED_GROUPS, _LARGEST_GROUPS = 2**15, 2**10
# Of the first few it holds the features too.
_SAMPLED_FEATURES = 256
# The thresholds below separate the kinds of table in tests/base/test_repeats.py.
_LARGE_GROUP = 20  # Observations. Copies stay under it, or else agree in label and are alike in size.
_MIXED_SHARE = 0.05  # Of the repeated groups. Copies disagree only by accident.
_FEW_VALUES = 32  # In a discrete column.
_FULL_GRID, _FULL_GROUP = 0.25, 8  # Share of likely combinations that occur, and observations in each.
_ENOUGH_GROUPS = 16  # To tell a pattern in their sizes from chance.
_MULTIPLIER_STREAM, _HASH_STREAM, _FOLD_STREAM, _COUNT_STREAM = range(16, 20)


def row_hashes(X: Any) -> Hashes:
    """Return a hash of each row of checked features. It does not depend on their type or layout."""
    multipliers = random_bits(np.arange(X.shape[1]), _MULTIPLIER_STREAM) | 1
    return random_bits(hash_rows(X, multipliers), _HASH_STREAM)


class Cells(NamedTuple):
    """A contingency table of groups by labels: an entry for the rows that share features and a label."""

    hashes: Hashes
    labels: np.ndarray
    first_ids: Indices
    counts: Doubles
    sample_weights: Doubles


def merge_cells(parts: Sequence[Cells]) -> Cells:
    """Add up the entries of each cell, and sort the cells by hash and label."""
    cells = Cells(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort([cells.labels, cells.hashes])
    hashes, labels, ids = cells.hashes[order], cells.labels[order], cells.first_ids[order]
    starts = np.flatnonzero(_starts_run(hashes) | _starts_run(labels))
    sums = (np.add.reduceat(values[order], starts) for values in (cells.counts, cells.sample_weights))
    return Cells(hashes[starts], labels[starts], np.minimum.reduceat(ids, starts), *sums)


class RepeatSample(NamedTuple):
    """What the rule needs to know of one shard."""

    cells: Cells
    limit: int  # Every group whose hash is at most this is in `cells`.
    whole_weights: bool
    feature_hashes: Hashes
    features: Any


def sample_repeats(
    X: Any, hashes: Hashes, labels: np.ndarray, sample_weights: Doubles | None
) -> RepeatSample:
    """Summarise a shard. `labels` are encoded, and `sample_weights` do not include class weights."""
    weights = np.ones(len(hashes)) if sample_weights is None else sample_weights
    distinct, sizes = np.unique(hashes[weights > 0], return_counts=True)
    limit = int(distinct[_SAMPLED_GROUPS]) if len(distinct) > _SAMPLED_GROUPS else 2**64 - 1
    repeated = np.flatnonzero(sizes > 1)
    largest = distinct[repeated[np.argsort(-sizes[repeated], kind="stable")[:_LARGEST_GROUPS]]]
    rows = np.flatnonzero(((hashes <= limit) | np.isin(hashes, largest)) & (weights > 0))
    cells = merge_cells([Cells(hashes[rows], labels[rows], rows, np.ones(len(rows)), weights[rows])])
    first = rows[np.unique(hashes[rows], return_index=True)[1][:_SAMPLED_FEATURES]]
    return RepeatSample(cells, limit, bool((weights == np.floor(weights)).all()), hashes[first], X[first])


@dataclass(frozen=True)
class RepeatRule:
    """Which rows are natural, and whether their weights count observations."""

    has_repeats: bool  # If not, each row is one observation, and any split of the rows follows the rule.
    all_natural: bool
    natural_groups: Hashes  # The exceptions, where the others are copies.
    weights_are_counts: bool

    def is_natural(self, hashes: Hashes) -> Mask:
        return np.ones(len(hashes), bool) if self.all_natural else np.isin(hashes, self.natural_groups)

    def observations(self, hashes: Hashes, sample_weights: Doubles | None) -> Doubles:
        """Return how many observations each row can be divided into: its count if it is natural, else 1."""
        if sample_weights is None or not self.weights_are_counts:
            return np.ones(len(hashes))
        return np.where(self.is_natural(hashes), np.maximum(sample_weights, 1), 1)

    def held_out_shares(
        self, hashes: Hashes, sample_weights: Doubles | None, fold: int, n_folds: int, first_row: int = 0
    ) -> Doubles:
        """Return the share of each row's weight that a fold holds out: 0 or 1, unless it is a count.

        A shard whose rows are numbered from `first_row` gets its part of what one machine would.
        """
        numbers = np.arange(first_row, first_row + len(hashes), dtype=np.uint64)
        draws = random_bits(np.where(self.is_natural(hashes), numbers, hashes), _FOLD_STREAM)
        shares = (draws % n_folds == fold).astype(np.float64)
        counts = self.observations(hashes, sample_weights)
        if (divisible := counts > 1).any():
            # Binomial, not proportional: equal frequencies on both sides would reward overfitting.
            quantiles = random_fractions(numbers[divisible] * n_folds + fold, _COUNT_STREAM)
            counts = counts[divisible].clip(max=2**40)  # Beyond this the share is 1 / n_folds all the same.
            shares[divisible] = stats.binom.ppf(quantiles, counts, 1 / n_folds).clip(0) / counts
        return shares


def repeat_rule(samples: Sequence[RepeatSample]) -> RepeatRule:
    """Decide the rule from the samples of all shards."""
    cells = merge_cells([sample.cells for sample in samples]) if len(samples) > 1 else samples[0].cells
    starts = np.flatnonzero(_starts_run(cells.hashes))
    hashes, n_rows = cells.hashes[starts], np.add.reduceat(cells.counts, starts)
    n_labels = np.diff(starts, append=len(cells.hashes))
    # Separate observations often agree in label. Where equal rows never do, they have been added up.
    aggregated = (n_rows > n_labels).sum() <= _MIXED_SHARE * (n_rows > 1).sum()
    counted = bool(aggregated) and all(sample.whole_weights for sample in samples)
    counts = cells.sample_weights if counted else cells.counts
    groups = _Groups(np.add.reduceat(counts, starts), n_labels > 1, cells.labels[starts])
    if groups.sizes.max() == 1 or (aggregated and (counts == 1).all()):
        return RepeatRule(bool(n_rows.max() > 1), False, hashes[:0], False)

    limit = min(sample.limit for sample in samples)
    drawn = groups.among(hashes <= limit)
    coincidence = _coincidence(_distinct_features(samples), len(drawn.sizes) * 2**64 / (limit + 1))
    if coincidence is None:
        all_natural = False
    elif coincidence >= _FULL_GRID and np.median(drawn.sizes) >= _FULL_GROUP:
        all_natural = True
    else:
        all_natural = drawn.often_disagree() and not (
            _share_a_factor(counts) or drawn.has_oversampled_class()
        )
    stands_out = n_rows >= _LARGE_GROUP * drawn.typical_sizes(groups.labels)
    natural = hashes[(groups.sizes >= _LARGE_GROUP) & (groups.mixed | stands_out)]
    return RepeatRule(bool(n_rows.max() > 1 or all_natural), all_natural, natural, counted)


def find_repeats(X: Any, labels: np.ndarray, sample_weights: Doubles | None) -> tuple[RepeatRule, Hashes]:
    """Return the rule for rows that are all at hand, and their hashes."""
    hashes = row_hashes(X)
    return repeat_rule([sample_repeats(X, hashes, labels, sample_weights)]), hashes


class _Groups(NamedTuple):
    sizes: Doubles
    mixed: Mask  # It has more than one label.
    labels: Indices  # Its first.

    def among(self, chosen: Mask) -> "_Groups":
        return _Groups(self.sizes[chosen], self.mixed[chosen], self.labels[chosen])

    def often_disagree(self) -> bool:
        return bool(self.mixed.any() and self.mixed.sum() >= _MIXED_SHARE * (self.sizes > 1).sum())

    def has_oversampled_class(self) -> bool:
        """Whether the rows of one class hardly ever stand alone, while those of another mostly do."""
        labels = self.labels[~self.mixed]
        totals, alone = np.bincount(labels), np.bincount(labels, self.sizes[~self.mixed] == 1)
        shares = alone[totals >= _ENOUGH_GROUPS] / totals[totals >= _ENOUGH_GROUPS]
        return bool(shares.min(initial=1) < shares.max(initial=0) / 3 and shares.max() > 1 / 3)

    def typical_sizes(self, labels: Indices) -> Doubles:
        """Return the geometric mean of the sizes of the groups with each of these labels."""
        n_groups = np.bincount(self.labels, minlength=labels.max() + 1)
        return np.exp(np.bincount(self.labels, np.log(self.sizes), len(n_groups)) / n_groups.clip(1))[labels]


def _share_a_factor(counts: Doubles) -> bool:
    return len(counts) >= _ENOUGH_GROUPS and np.gcd.reduce(counts.clip(max=2**53).astype(np.int64)) > 1


def _distinct_features(samples: Sequence[RepeatSample]) -> Doubles:
    """Return the features of the groups of least hash, without the columns that are all zero if sparse."""
    hashes = np.concatenate([sample.feature_hashes for sample in samples])
    rows = np.unique(hashes, return_index=True)[1][:_SAMPLED_FEATURES]
    parts = [sample.features for sample in samples]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[rows].astype(np.float64)
    features = sparse.vstack(parts, format="csr")[rows]
    return features[:, np.unique(features.indices)[: 4 * _SAMPLED_FEATURES]].toarray().astype(np.float64)


def _coincidence(features: Doubles, n_groups: float) -> float | None:
    """Return how often a typical distinct row would occur among `n_groups` if the columns were independent.

    That is n_groups * product of the shares of its values: 1 on a full grid, 1 / e for one-hot encoded, and
    near 0 where the combinations far outnumber the rows. It is None if some column is continuous.
    """
    log_chances = np.full(len(features), np.log(n_groups))
    for column in features.T:
        values, positions, counts = np.unique(column, return_inverse=True, return_counts=True)
        if len(values) > max(_FEW_VALUES, len(column) / 2) and not _on_a_lattice(values[~np.isnan(values)]):
            return None
        log_chances += np.log((counts[positions] - 1) / len(column) + 1 / n_groups)
    return float(np.exp(np.median(log_chances)))


def _on_a_lattice(values: Doubles) -> bool:
    """Whether sorted values are whole numbers, or were before a change of units."""
    with np.errstate(all="ignore"):
        steps = np.diff(values) / np.diff(values).min()
        return bool((values == np.floor(values)).all() or (abs(steps - np.round(steps)) < 0.01).all())


def _starts_run(values: np.ndarray) -> Mask:
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts
