"""The function to minimise, of the transformed features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastprob._models.linear.rows import DataStatistics, Rows
from fastprob._native import linear
from fastprob._validation.checks import Doubles, Floats, Indices


class Point(NamedTuple):
    theta: Floats
    value: float
    gradient: Floats  # Of all but the L1 penalty.

    @property
    def is_float32(self) -> bool:
        return bool(self.theta.dtype == np.float32)


def dot(a: Floats, b: Floats) -> float:
    return float(linear.dots([a], [b])[0, 0])


@dataclass(frozen=True)
class Objective:
    """Mean cross-entropy + sum(ridge * theta**2) / 2 + sum(lasso * abs(theta))."""

    rows: Rows
    stats: DataStatistics
    ridge: Floats  # For each row of theta.
    lasso: Floats | None  # A column, with an entry for each row of theta.
    penalized: bool
    outlying: Indices  # The columns that owe their variance to a few outliers,
    bulk_variance: Doubles  # and their variance without those.
    n_extreme: int  # How many of them have outliers so far out that only Newton's method gets past.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ridge), self.stats.n_scores

    @property
    def sums_to_zero(self) -> bool:
        """Whether each row of the optimum does. The loss ignores a shift of all scores; L2 wants none."""
        return self.lasso is None and self.stats.n_scores > 1

    def at(self, theta: Floats) -> Point:
        return self.with_penalty(theta, *self.rows.loss_and_gradient(theta))

    def with_penalty(self, theta: Floats, loss: float, gradient: Floats) -> Point:
        return Point(theta, loss + linear.add_ridge(theta, self.ridge, gradient) + self.l1(theta), gradient)

    def l1(self, theta: Floats) -> float:
        return 0.0 if self.lasso is None else float((self.lasso * np.abs(theta)).sum(dtype=np.float64))

    def least_penalized(self, theta: Floats) -> Floats:
        """Shift each feature's coefficients, all by one amount, to the least penalty. The loss stays."""
        n_scores = theta.shape[1]
        if self.lasso is None or n_scores == 1:
            return theta
        # The least is at a median of the kinks and the vertices between them (Li and Osher, 2009).
        ridge = self.ridge[:, None].astype(np.float64)
        ratio = self.lasso / np.maximum(ridge, 1e-300 + 1e-100 * self.lasso.astype(np.float64))
        vertices = ratio * (np.arange(-n_scores, n_scores + 1, 2) / n_scores)
        vertices += theta.mean(axis=1, keepdims=True) * (ridge > 0)
        return theta - np.sort(np.hstack([theta, vertices]))[:, [n_scores]].astype(theta.dtype)

    def subgradient(self, point: Point) -> Floats:
        """Return the shortest subgradient, which is 0 at the optimum."""
        if self.lasso is None:
            return point.gradient
        pull = np.clip(-point.gradient, -self.lasso, self.lasso)
        return point.gradient + np.where(point.theta == 0, pull, np.copysign(self.lasso, point.theta))

    def gain_behind_outliers(self, point: Point) -> float:
        """Return what one coefficient could gain if only the bulk of the rows gave it curvature.

        An outlier holds the steps short while its own loss dies away, which looks just like convergence.
        """
        if not len(self.outlying):
            return 0.0
        slopes = np.abs(self.subgradient(point)[self.outlying]).max(axis=1).astype(np.float64)
        return float((slopes**2 / (self.bulk_variance / 4 + self.ridge[self.outlying])).max()) / 2

    def gap_bound(self, point: Point) -> float:
        """Bound how far the value is above the optimum for these intercepts.

        Under L2, that is what strong convexity allows. Under L1, it is the slopes times the distance to the
        optimum, whose own penalty is no more than the value.
        """
        slopes = self.subgradient(point)[:-1]
        squares = np.einsum("jk,jk->j", slopes, slopes).astype(np.float64)
        by_ridge = float((squares / np.maximum(self.ridge[:-1], 1e-200, dtype=np.float64)).sum()) / 2
        if self.lasso is None:
            return by_ridge
        steepest = (np.abs(slopes) / np.maximum(self.lasso[:-1], 1e-200, dtype=np.float64)).max()
        return min(by_ridge, dot(slopes, point.theta[:-1]) + float(steepest) * point.value)
