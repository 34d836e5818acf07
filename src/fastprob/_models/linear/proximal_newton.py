"""Proximal Newton steps (Lee, Sun and Saunders, 2014): each minimises a quadratic model plus L1 penalty."""

import numpy as np

from fastprob._models.linear.curvature import FLOAT32_PIVOT, Cholesky, PrecisionError, sampled_hessian
from fastprob._models.linear.interior import minimize_lasso
from fastprob._models.linear.objective import Objective, Point, dot
from fastprob._models.linear.quasi_newton import Step
from fastprob._models.linear.shard import padded_length
from fastprob._native import linear
from fastprob._validation.checks import Doubles, Indices

_EPOCHS = 10  # Of coordinate descent, between two direct solves.
_MOST_UNFINISHED = 3  # Models that coordinate descent may fail to finish before an interior point takes over.
_SOLVE_WORK = 200_000_000  # Limits the direct solves in a round, each counted as the cube of its order.


class ProximalNewton:
    """The model's Hessian comes from a sample of the rows, and BFGS corrects it from step to step."""

    def __init__(self, objective: Objective, *, exact: bool) -> None:
        assert objective.lasso is not None
        self._objective = objective
        self._lasso = np.repeat(objective.lasso.astype(np.float64), objective.shape[1])
        self._n_rounds, self._accuracy = (50, 1e-6) if exact else (5, 1e-2)
        self._n_unfinished = 0
        self.used_interior_point = False  # For the last step.

    def forget(self) -> bool:
        return False  # Nothing outlasts `refresh`.

    def refresh(self, point: Point, share: float) -> None:
        theta, order = point.theta, point.theta.size
        blocks = sampled_hessian(self._objective, point, share, coupled=theta.shape[1] > 1)
        self._blocks = blocks.astype(np.float64, copy=False)
        self._hessian = hessian = self._blocks[0, :order, :order]
        if theta.shape[1] == 1:
            hessian[:] = np.triu(hessian) + np.triu(hessian, 1).T
        diagonal = np.einsum("ii->i", hessian)
        diagonal *= 1 + 64 * np.finfo(theta.dtype).eps  # Rounding must not make it indefinite.
        diagonal += np.repeat(self._objective.ridge, theta.shape[1])
        self._pending: tuple[Point, Point] | None = None

    def update(self, old: Point, new: Point) -> None:
        self._pending = old, new  # A refresh may make the update needless.

    def _apply_bfgs(self, old: Point, new: Point) -> None:
        move = (new.theta - old.theta).astype(np.float64).ravel()
        change = (new.gradient - old.gradient).astype(np.float64).ravel()
        expected = self._times(move)
        if (curvature := dot(move, change)) > 0 and (modelled := dot(move, expected)) > 0:
            self._hessian += np.multiply.outer(change, change / curvature)
            self._hessian -= np.multiply.outer(expected, expected / modelled)

    def _times(self, vector: Doubles) -> Doubles:
        return np.einsum("ij,j->i", self._hessian, vector)  # Not BLAS, whose threads would go on spinning.

    def step(self, point: Point) -> Step:
        if self._pending:
            self._apply_bfgs(*self._pending)
        start, gradient = point.theta.astype(np.float64).ravel(), point.gradient.astype(np.float64).ravel()
        end, gain = self._minimize_model(start, gradient)
        slope = -dot(gradient, end - start) - dot(self._lasso, np.abs(end) - np.abs(start))
        direction = (end - start).astype(point.theta.dtype).reshape(point.theta.shape)
        return Step(lambda share: linear.combine([1.0, share], [point.theta, direction]), slope, gain)

    def confirms(self, point: Point, allowed: float) -> bool:
        """Whether a small gain can be believed: coordinate descent also stalls where one direction dominates.

        If not, the next steps use the interior-point method.
        """
        slope = self._objective.subgradient(point).astype(np.float64)
        free = (point.theta != 0) | (slope != 0)
        free[:, 0] &= (free.shape[1] == 1) | ~free.all(axis=1)  # The loss is flat along a whole row.
        if not free.any():
            return True
        factor = self._factor(np.flatnonzero(free))
        if point.is_float32 and factor.least_pivot < FLOAT32_PIVOT:
            raise PrecisionError
        if self.used_interior_point or dot(slope[free], factor.solve(slope[free])) / 2 <= allowed:
            return True
        self._n_unfinished = _MOST_UNFINISHED
        return False

    def _minimize_model(self, start: Doubles, gradient: Doubles) -> tuple[Doubles, float]:
        """Coordinate descent finds the zeros, and a direct solve the values of the rest."""

        def gain_at(x: Doubles, slope: Doubles) -> float:
            return -dot(gradient + slope, x - start) / 2 - dot(self._lasso, np.abs(x) - np.abs(start))

        x, gain = start.copy(), 0.0
        padded_slope = np.zeros(self._blocks.shape[1])
        slope = padded_slope[: len(x)]
        slope[:] = gradient
        n_solves = min(len(x), max(2, _SOLVE_WORK // len(x) ** 3))

        def move_if_better(moved: Doubles) -> bool:
            nonlocal gain
            moved_slope = slope + self._times(moved - x)
            if better := (moved_gain := gain_at(moved, moved_slope)) > gain:
                x[:], slope[:], gain = moved, moved_slope, moved_gain
            return better

        n_rounds = self._n_rounds
        self.used_interior_point = self._n_unfinished >= _MOST_UNFINISHED
        if self.used_interior_point and self._lasso.any():
            with np.errstate(all="ignore"):  # A result that is not finite is not better.
                move_if_better(minimize_lasso(self._blocks, self._lasso, start, gradient))
            n_rounds = 1
        for _ in range(n_rounds):
            linear.coordinate_descent(self._blocks, self._lasso, _EPOCHS, x, padded_slope)
            before, gain = gain, gain_at(x, slope)
            if gain - before <= self._accuracy * gain:
                break
            # The penalty's pull along the flat directions would swamp the solve.
            move_if_better(self._objective.least_penalized(x.reshape(self._objective.shape)).ravel())
            # A zero can cut a solve short. Solve again without it, before the next epoch revives it.
            for _ in range(n_solves):
                whole, *shorter = self._solve_support(x.copy(), slope)
                if move_if_better(whole) or not any(map(move_if_better, shorter)):
                    break
        else:
            self._n_unfinished += 1
        return x, gain

    def _factor(self, support: Indices) -> Cholesky:
        count = len(support)
        block = np.zeros((1, padded_length(count), padded_length(count)))
        block[0, :count, :count] = self._blocks[0].take(support, axis=0).take(support, axis=1)
        return Cholesky(block, 1e-12 * block[0].diagonal()[:count])

    def _solve_support(self, x: Doubles, slope: Doubles) -> list[Doubles]:
        """Return points toward the minimum for these signs: all the way, and as far as the first zero."""
        support = np.flatnonzero((x != 0) | (self._lasso == 0))
        direction = np.zeros_like(x)
        direction[support] = -self._factor(support).solve((slope + self._lasso * np.sign(x))[support])
        crossing = (x * (x + direction) < 0) & (self._lasso > 0)
        to_zero = np.divide(-x, direction, out=np.full_like(x, np.inf), where=crossing)
        first = min(1.0, to_zero.min())
        shares = sorted({1.0, first**0.5, first}, reverse=True)
        return [np.where(to_zero <= share, 0, x + share * direction) for share in shares]
