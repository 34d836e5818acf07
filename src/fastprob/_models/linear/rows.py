"""The interface between the solver and the training rows.

The solver and the tuning touch rows only through `Rows`. Whatever a method reports is small, and the
report of several shards is the `+` of theirs, entry by entry for a tuple. A method that returns `Rows`
applies to each shard by itself. So rows that are spread over many machines need no solver of their own.

What a shard keeps for each row is a cache, keyed by the parameters: if it is lost, it is computed anew.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from fastprob._validation.checks import Doubles, Floats, Indices


@dataclass(frozen=True)
class DataStatistics:
    """How many rows there are, and of what classes."""

    n_rows: int
    n_columns: int
    n_entries: int  # The stored values of those rows.
    sparse: bool
    class_totals: Doubles
    least_weight: float

    @property
    def total_weight(self) -> float:
        return float(self.class_totals.sum())

    @property
    def n_scores(self) -> int:
        return 1 if len(self.class_totals) == 2 else len(self.class_totals)

    @property
    def n_parameters(self) -> int:
        return (self.n_columns + 1) * self.n_scores

    def __add__(self, other: "DataStatistics") -> "DataStatistics":
        return DataStatistics(
            self.n_rows + other.n_rows,
            self.n_columns,
            self.n_entries + other.n_entries,
            self.sparse,
            self.class_totals + other.class_totals,
            min(self.least_weight, other.least_weight),
        )


@dataclass(frozen=True)
class Moments:
    """Each column's weighted mean and standard deviation. A constant column's deviation is exactly 0."""

    weight: float
    mean: Doubles
    deviation: Doubles

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        ours, theirs, shift = self.weight / weight, other.weight / weight, other.mean - self.mean
        within = np.hypot(ours**0.5 * self.deviation, theirs**0.5 * other.deviation)
        return Moments(weight, self.mean + theirs * shift, np.hypot(within, (ours * theirs) ** 0.5 * shift))


@dataclass(frozen=True)
class Largest:
    """A report whose `+` is the maximum."""

    value: float

    def __add__(self, other: "Largest") -> "Largest":
        return Largest(max(self.value, other.value))


@dataclass(frozen=True)
class Transform:
    """How the solver sees the rows: as `(x - center) * scale`, followed by the constant `bias`.

    Parameters `theta` are (columns + 1, scores), of the transform's `dtype`, and are never written to.
    """

    center: Doubles  # Zeros for sparse rows.
    scale: Doubles
    bias: float
    dtype: type[np.floating]
    prior: Doubles  # Label smoothing: each row's target is `(1 - prior.sum()) * label + prior`.
    total_weight: float  # Of all shards. Sums over rows are divided by it.


class Rows(Protocol):
    """Weighted, labelled rows. The methods that take `theta` are for the result of `transformed`."""

    def statistics(self) -> DataStatistics: ...

    def moments(self) -> Moments:
        """Measure the columns, in a pass of its own."""

    def sample(self, n_rows: int, count: int, columns: Indices, distinct: bool) -> list[Floats]:
        """Return some `columns` of `count` of all the `n_rows`, or only their `distinct` values.

        The rows are the same however they are cut into shards. Each shard that has some gives a matrix.
        """

    def log_sizes(self, limits: Doubles | None) -> tuple[Doubles, Doubles, Largest, Largest]:
        """Count and sum the logs of each sparse column's sizes, up to its limit.

        The largest of them all follows, and then minus the least.
        """

    def weight_at(self, values: Doubles) -> Doubles:
        """Return the weight of the rows in which each column has this value. NaN skips a column."""

    def thinned(self, step: int) -> Self:
        """Return about one row in `step`, of every class."""

    def folds(self, n_folds: int, count: int) -> list[tuple[Self, Self]]:
        """Return the training and held-out rows of `count` folds, by the rule for repeated rows."""

    def transformed(self, transform: Transform) -> Self: ...

    def loss(self, theta: Floats) -> float: ...

    def bulk_loss(self, theta: Floats) -> float:
        """Return `loss`, counting 0 for the rows that are outliers once transformed."""

    def probe(self, theta: Floats, moved: Floats) -> tuple[float, Floats, Largest]:
        """Return `loss_and_gradient` at `moved`, and the largest change in a probability from `theta`."""

    def vanishing_curvature(self, theta: Floats, moved: Floats) -> float:
        """Bound the curvature of the probabilities that fall by 40% or more: the mean of p * leverage."""

    def loss_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        """Return the mean cross-entropy, and its gradient in a new array."""

    def with_moments(self, theta: Floats) -> tuple[float, Floats, Moments]:
        """Return `loss_and_gradient` and `moments` from one pass over dense rows."""

    def curvature_sums(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the means of `z` and of `z**2` times each score's `p * (1 - p)`, shaped like `theta`."""

    def hessian(self, theta: Floats, share: float, coupled: bool) -> Floats:
        """Estimate the Hessian from a `share` of the rows, as (blocks, padded size, padded size).

        There is one symmetric block if `coupled`, and otherwise an upper triangle for each score.
        """
