"""Temperature scaling: the simplest repair of probabilities, and the measure of what a repair would win.

Class k gets the score `scale * log(p[k] + floor) + shifts[k]`. A fit reads the rows only through their sums,
so they may be spread over many machines.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fastprob._judging.distribution import Distribution
from fastprob._native import calibration
from fastprob._utils.descent import Point, minimize
from fastprob._validation.checks import Doubles, Indices

_CELLS_A_TASK, _ROWS_A_TASK, _MOST_TASKS = 2**15, 64, 256
# The precisions of normal priors. The first two only keep a fit finite where no row is wrong.
_SCALE_PRECISION, _FLOOR_PRECISION, _SHIFT_PRECISION = 0.1, 0.01, 1.0
# Of the average loss. The last of Newton's steps squares its error, so that may stop sooner.
_TOLERANCE, _NEWTON_TOLERANCE = 1e-7, 1e-5
# Below this, probabilities may be overconfident in a way that only a floor mends, as naive Bayes's are.
_TINY = 1e-9


class Scaling(NamedTuple):
    scale: float = 1.0
    floor: float = 0.0
    shifts: Doubles | None = None


class Rows(NamedTuple):
    """Labelled probabilities as the kernel reads them. A weight of 1 is one observation."""

    probs: Doubles
    log_probs: Doubles | None
    columns: Indices
    weights: Doubles

    @classmethod
    def of(cls, p: Distribution, columns: Indices, weights: Doubles) -> Self:
        def matrix(values: Doubles) -> Doubles:
            return _for_c(np.broadcast_to(values, (len(columns), len(p.classes))))

        logs = None if p._log_probs is None else matrix(p._log_probs)
        return cls(matrix(p.probs), logs, _for_c(columns), _for_c(weights))

    def take(self, rows: Indices) -> "Rows":
        logs = None if self.log_probs is None else self.log_probs[rows]
        return Rows(self.probs[rows], logs, self.columns[rows], self.weights[rows])

    def least_log(self) -> float:
        if self.log_probs is not None:
            return float(self.log_probs.min())
        return math.log(least) if (least := self.probs.min()) else -math.inf

    def sums(self, scaling: Scaling) -> Doubles:
        """Return the total loss and its derivatives, as csrc/calibration/scaling.h lists them."""
        n_rows, n_classes = self.probs.shape
        n_tasks = max(min(self.probs.size // _CELLS_A_TASK, n_rows // _ROWS_A_TASK, _MOST_TASKS), 1)
        sums = np.empty((n_tasks, calibration.SCALING_SUMS + 2 * n_classes * (scaling.shifts is not None)))
        values = self.probs if self.log_probs is None or scaling.floor else self.log_probs
        scaling = scaling if scaling.shifts is None else scaling._replace(shifts=_for_c(scaling.shifts))
        calibration.scaling_sums(values, values is not self.probs, self.columns, self.weights, *scaling, sums)
        return sums.sum(axis=0)


def _for_c(array: np.ndarray) -> np.ndarray:
    """One that came over a network may start at any byte."""
    return np.require(array, requirements=["C", "A"])


class Fit(NamedTuple):
    scaling: Scaling
    loss: float  # The total, with the priors.


class Problem(NamedTuple):
    """Rows to fit, through `Rows.sums` added over them all."""

    sums: Callable[[Scaling], Doubles]
    n_observations: float
    n_classes: int
    sharpening_precision: float = 0.0  # Is added to the scale's where that is above 1.

    def floor_guess(self) -> float:
        """Half an observation, spread over the classes."""
        return 0.5 / (self.n_observations + 1) / self.n_classes

    def starts(self, least_log: float, try_floor: bool) -> list[Scaling]:
        """Return where fits start: with a floor, without one, or both. Zeros need it."""
        plain, floored = Scaling(), Scaling(floor=self.floor_guess())
        if least_log == -math.inf:
            return [floored]
        return [plain, floored] if try_floor and least_log < math.log(_TINY) else [plain]

    def best_fit(self, starts: list[Scaling]) -> Fit:
        """A floor must win an observation's worth, its price by Akaike's criterion."""
        return min(map(self.fit, starts), key=lambda fit: fit.loss + bool(fit.scaling.floor))

    def fit(self, start: Scaling) -> Fit:
        """Minimise the loss over the scale, and over the floor and the shifts if `start` has them."""
        has_floor, has_shifts = bool(start.floor), start.shifts is not None
        shifts = np.empty(0) if start.shifts is None else start.shifts
        centre = np.r_[0, math.log(self.floor_guess()), np.zeros(len(shifts))]
        precision = np.r_[_SCALE_PRECISION, _FLOOR_PRECISION, np.full(len(shifts), _SHIFT_PRECISION)]
        # Half a row whose label had probability 0: rows without such a miss do not prove there are none.
        miss = Rows(np.eye(1, self.n_classes), None, np.array([self.n_classes - 1]), np.array([0.5]))

        def scaling_at(theta: Doubles) -> Scaling:
            floor = math.exp(theta[1]) if has_floor else 0.0
            return Scaling(math.exp(theta[0]), floor, theta[2:].copy() if has_shifts else None)

        def objective(theta: Doubles) -> Point:
            scaling = scaling_at(theta)
            sums = self.sums(scaling)
            if has_floor:
                sums[: calibration.SCALING_SUMS] += miss.sums(scaling._replace(shifts=None))
            loss, *slopes, aa, ab, bb = sums[: calibration.SCALING_SUMS].tolist()
            by_shift, curvatures = sums[calibration.SCALING_SUMS :].reshape(2, -1)
            precision[0] = _SCALE_PRECISION + self.sharpening_precision * (theta[0] > 0)
            pull = precision * (theta - centre)
            pair = np.array([[max(aa, 0), ab], [ab, max(bb, 0)]]) + np.diag(precision[:2])
            # Equal shifts change nothing, so a diagonal overshoots by K / (K - 1).
            diagonal = curvatures * (1 + 1 / max(self.n_classes - 1, 1)) + precision[2:]
            return Point(
                loss + (pull * (theta - centre)).sum() / 2,
                np.concatenate([slopes, by_shift]) + pull,
                lambda vector: np.concatenate([np.linalg.solve(pair, vector[:2]), vector[2:] / diagonal]),
            )

        theta = np.r_[math.log(start.scale), math.log(start.floor) if has_floor else centre[1], shifts]
        memory, tolerance = (10, _TOLERANCE) if has_shifts or has_floor else (0, _NEWTON_TOLERANCE)
        theta, loss = minimize(objective, theta, tolerance * self.n_observations, memory)
        return Fit(scaling_at(theta), loss)

    def refinement_loss(self, least_log: float) -> float:
        """Return the average loss that is left after the best scaling, with or without shifts.

        A fit flatters its own rows, so each effective parameter costs one unit, as in Akaike's criterion.
        """
        plain = self.best_fit(self.starts(least_log, try_floor=True)).scaling
        shifted = self.fit(plain._replace(shifts=np.zeros(self.n_classes))).scaling
        sums, n_parameters = self.sums(shifted), 1 + bool(plain.floor)
        curvatures = sums[-self.n_classes :]
        n_shifts = (curvatures / (curvatures + _SHIFT_PRECISION)).sum() * (1 - 1 / self.n_classes)
        return float(min(self.sums(plain)[0], sums[0] + n_shifts) + n_parameters) / self.n_observations
