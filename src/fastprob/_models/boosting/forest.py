"""Fitted trees and their bins as plain arrays. csrc/boosting/boosting.h describes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastprob._native import boosting as native
from fastprob._storage.stored import Fields, require, stored_array
from fastprob._tables import Column
from fastprob._validation.checks import Doubles, Indices

SAMPLE_ROWS = 2**15  # For the edges: 128 for each bin.
_SPLIT_FIELDS = "column", "leaf", "first", "last", "is_categorical"
_SET_BYTES = native.SPLIT["set"].itemsize


def starts_of(counts: np.ndarray) -> Indices:
    return np.concatenate([[0], counts.cumsum()]).astype(np.int64)


class Binning(NamedTuple):
    """Some columns of X, and the edges between their bins: those of column j begin at `starts[j]`."""

    columns: Indices
    starts: Indices
    edges: Doubles

    @classmethod
    def learn(
        cls, X: np.ndarray, weights: Doubles | None, columns: Sequence[Column], n_sampled: int
    ) -> "Binning":
        """Give each category a bin, and cut the other columns at the quantiles of a sample."""
        edges, counts = native.quantile_edges(X, weights, n_sampled)
        positions = np.arange(native.MAX_EDGES)
        for j, column in enumerate(columns):
            if column.n_categories:
                edges[j], counts[j] = positions + 0.5, column.n_categories - 1
        return cls(
            np.arange(len(counts), dtype=np.int64), starts_of(counts), edges[positions < counts[:, None]]
        )

    def among(self, chosen: np.ndarray) -> "Binning":
        counts = np.diff(self.starts)
        return Binning(self.columns[chosen], starts_of(counts[chosen]), self.edges[chosen.repeat(counts)])


class Forest(NamedTuple):
    """Tree t adds to score t % n_scores. Its splits begin at `starts[t]`, its leaves at `starts[t] + t`."""

    binning: Binning
    starts: Indices
    splits: np.ndarray  # Of native.SPLIT.
    values: Doubles
    covers: Doubles
    intercepts: Doubles

    def without_unused_columns(self) -> "Forest":
        """Return an equal forest that bins only the columns that it splits."""
        used = np.bincount(self.splits["column"], minlength=len(self.binning.columns)) > 0
        splits = self.splits.copy()
        splits["column"] = (used.cumsum() - 1)[splits["column"]]
        return self._replace(binning=self.binning.among(used), splits=splits)

    def member(self, number: int, n_members: int) -> "Forest":
        """Return one of the members whose scores this forest averages."""
        n_splits = np.diff(self.starts)
        own = np.arange(len(n_splits)) // len(self.intercepts) % n_members == number
        leaves = own.repeat(n_splits + 1)
        return self._replace(
            starts=starts_of(n_splits[own]),
            splits=self.splits[own.repeat(n_splits)],
            values=self.values[leaves] * n_members,
            covers=self.covers[leaves],
        )

    def fields(self) -> Fields:
        return {
            "binning": self.binning._asdict(),
            "tree_starts": self.starts,
            "splits": {name: self.splits[name].copy() for name in _SPLIT_FIELDS},
            "category_sets": self.splits["set"][self.splits["is_categorical"] > 0],
            "leaf_values": self.values,
            "leaf_covers": self.covers,
            "intercepts": self.intercepts,
        }


def shapley_values(predictor: native.Predictor, X: np.ndarray, sources: Indices, n_sources: int) -> Doubles:
    """Return (rows, scores, n_sources + 1). The columns of X that share a source act as one player."""
    players = sources[predictor.forest.binning.columns]
    # Gauss-Legendre quadrature with m points is exact up to the degree 2 m - 1.
    points, weights = np.polynomial.legendre.leggauss(max(1, (min(predictor.depth, n_sources) + 1) // 2))
    return predictor.shapley(X, players, n_sources, (points + 1) / 2, weights / 2)


def _stored_starts(value: Indices, name: str, length: int | None, most: int) -> Indices:
    starts = stored_array(value, name, np.int64, (length,), low=0)
    counts = np.diff(starts)
    require(len(starts) and starts[0] == 0 and ((counts >= 0) & (counts <= most)).all(), f"{name} are wrong.")
    return starts


def stored_forest(stored: Fields, n_scores: int, n_columns: int) -> Forest:
    """Check loaded arrays: every walk down a tree must stay inside them, and end."""
    part = stored["binning"]
    columns = stored_array(
        part["columns"], "the binned columns", np.int64, (None,), low=0, high=n_columns - 1
    )
    edge_starts = _stored_starts(
        part["starts"], "the starts of the edges", len(columns) + 1, native.MAX_EDGES
    )
    edges = stored_array(part["edges"], "the edges", np.float64, (edge_starts[-1],), finite=True)

    starts = _stored_starts(stored["tree_starts"], "the starts of the trees", None, native.MAX_LEAVES - 1)
    own = {
        name: stored_array(
            stored["splits"][name], f"the splits' {name}", native.SPLIT[name], (starts[-1],), low=0
        )
        for name in _SPLIT_FIELDS
    }
    splits = np.zeros(starts[-1], native.SPLIT)
    for name, values in own.items():
        splits[name] = values
    numbers = np.arange(len(splits)) - starts[:-1].repeat(np.diff(starts))
    require((splits["column"] < len(columns)).all(), "a split's column is out of range.")
    require((splits["leaf"] <= numbers).all(), "a split's leaf does not exist.")
    categorical = splits["is_categorical"] > 0
    shape = int(categorical.sum()), _SET_BYTES
    splits["set"][categorical] = stored_array(stored["category_sets"], "the category sets", np.uint8, shape)

    n_leaves = len(splits) + len(starts) - 1
    return Forest(
        Binning(columns, edge_starts, edges),
        starts,
        splits,
        stored_array(stored["leaf_values"], "the leaf values", np.float64, (n_leaves,), finite=True),
        stored_array(stored["leaf_covers"], "the covers", np.float64, (n_leaves,), low=0, finite=True),
        stored_array(stored["intercepts"], "the intercepts", np.float64, (n_scores,), finite=True),
    )
