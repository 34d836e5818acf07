"""Approximations of the Hessian that are cheap to solve with: the preconditioners of L-BFGS."""

import numpy as np

from fastprob._models.linear.objective import Objective, Point
from fastprob._native import linear
from fastprob._validation.checks import Floats

FLOAT32_PIVOT = 2e-5  # Under this share of its diagonal entry, a float32 Hessian's pivot is rounding.


class PrecisionError(ArithmeticError):
    """Going on needs float64."""


def sampled_hessian(objective: Objective, point: Point, share: float, *, coupled: bool) -> Floats:
    """Return `Rows.hessian`, with a floor under its diagonal that vanishes at the optimum.

    A rare feature can have a slope and next to no curvature. Its step would dwarf all the others.
    """
    blocks, slopes = objective.rows.hessian(point.theta, share, coupled), np.abs(objective.subgradient(point))
    floor = slopes.reshape(1, -1) if coupled else slopes.T
    diagonal = np.einsum("kjj->kj", blocks)[:, : floor.shape[1]]
    np.maximum(diagonal, floor, out=diagonal)
    return blocks


class Cholesky:
    """Factors of symmetric blocks, made in place. A block may be singular."""

    def __init__(self, blocks: Floats, ridge: Floats) -> None:
        self._factors, self._order = blocks, len(ridge)
        pivots = np.empty(len(blocks))
        linear.cholesky(blocks, ridge, 16 * np.finfo(blocks.dtype).eps, pivots)
        self.least_pivot = pivots.min()

    def solve(self, vector: Floats) -> Floats:
        solution = np.empty_like(vector)
        linear.solve_blocks(self._factors, self._order, vector, solution)
        return solution

    def lower_triangle(self) -> Floats:
        """Return the L of the first block, which is L L'."""
        order = self._order
        lower = self._factors[0, :order, :order].T.copy()
        lower *= np.tri(order, dtype=bool)
        np.fill_diagonal(lower, 1 / lower.diagonal())
        return lower


class Blocks:
    """The Hessian from a sample of rows: whole if `coupled`, else without its terms across scores."""

    def __init__(self, objective: Objective, point: Point, share: float, *, coupled: bool) -> None:
        theta = point.theta
        ridge = np.repeat(objective.ridge, theta.shape[1]) if coupled else objective.ridge
        self._factors = Cholesky(sampled_hessian(objective, point, share, coupled=coupled), ridge)
        self._sums_to_zero = objective.sums_to_zero
        if point.is_float32 and self._factors.least_pivot < FLOAT32_PIVOT:
            raise PrecisionError

    def solve(self, vector: Floats) -> Floats:
        solution = self._factors.solve(vector)
        if self._sums_to_zero:
            solution -= solution.sum(axis=1, keepdims=True) / solution.shape[1]
        return solution


class Diagonal:
    """The Hessian's diagonal, once each score's features are centred on the rows that give it curvature.

    Those rows lie near their class, far from the overall mean. Centring takes out that one strong direction.
    """

    def __init__(self, objective: Objective, point: Point) -> None:
        theta = point.theta
        first, second = objective.rows.curvature_sums(theta)
        mass, tiny = second[-1], np.finfo(theta.dtype).tiny ** 0.5
        # Centring moves the intercept. Without one, its mass is 0.
        self._means = first / np.where(mass > tiny, mass, np.inf)
        self._means[-1] = 0
        variance = self._means * first
        np.subtract(second, variance, out=variance)
        # The floor covers the cancellation above, and features that meet only rows without curvature.
        np.maximum(variance, 1e-3 * second.mean(axis=0).clip(max=1) + tiny, out=variance)
        variance += objective.ridge[:, None]
        self._inverse = np.reciprocal(variance, out=variance)
        self._sums_to_zero = objective.sums_to_zero

    def solve(self, vector: Floats, free: np.ndarray | None = None) -> Floats:
        """Solve for all parameters, or for the `free` ones with the others held."""
        solution = np.empty_like(vector)
        inverse = self._inverse if free is None else self._inverse * free
        linear.solve_diagonal(self._means, inverse, vector, self._sums_to_zero, solution)
        return solution
