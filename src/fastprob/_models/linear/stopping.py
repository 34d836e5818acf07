"""When a descent may end, and what to call its end."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from fastprob._models.linear.curvature import Sight
from fastprob._models.linear.line_search import NOISE
from fastprob._models.linear.objective import Objective, Point
from fastprob._models.linear.quasi_newton import Step
from fastprob._validation.checks import Floats

Outcome = Literal[
    "converged", "separable", "partly separable", "unproven", "out of iterations", "stalled", "too narrow"
]

_SAFETY = 3  # On the estimate of the gap. More for a long descent, which is an uneven one.
_ROUNDING_RIDGE = 1e-13  # Some 30 times the damping of a float64 Cholesky factor.
_SPENT = 1e-6  # In standard units, rows with less curvature than this hide nothing of the others'.


class Goal(NamedTuple):
    tol: float  # How far above its minimum the objective may end, as a share of it.
    shift: float = math.inf  # How far from the optimum's a probability may end.
    by_newton: bool = False  # Other methods overshoot where there is next to no curvature.

    @property
    def is_rough(self) -> bool:
        """Whether the fit only serves another: as its first guess, or to tune it."""
        return self.shift == math.inf


def fading(objective: Objective, point: Point, step: Step) -> Literal["none", "spent", "some"]:
    """Say which probabilities Newton's step makes fade. If none, twice its gain bounds the gap.

    The linear forecasts q of the new probabilities satisfy the constraints of the dual problem. Where none
    fades they are positive, so the duality gap is the mean of KL(q, p), at most the squared Newton decrement.
    An outlier or a separated row fades in every step, and hides the others' curvature until it is spent.
    """
    curvature = objective.rows.fading(point.theta, step.move(1.0))
    return "none" if not curvature else "spent" if curvature <= _SPENT else "some"


def has_run_off(objective: Objective, point: Point, solve: Callable[[Floats], Floats]) -> bool:
    """Whether some rows are separated so far that the Hessian, which `solve` inverts, has lost them.

    Then a column has no curvature, or a ridge at the level of rounding would change their probabilities.
    """
    theta = point.theta
    _, second = objective.rows.curvature_sums(theta)
    if ((second < _SPENT**2) & (theta != 0))[:-1].any():
        return True
    if theta.dtype == np.float32:  # Such a Hessian has been refused as too narrow.
        return False
    return objective.rows.probe(theta, theta - solve(_ROUNDING_RIDGE * theta))[2].value > 0.1


def rate(gains: list[float], window: int) -> tuple[float, float]:
    """Fit a geometric series to the latest gains. Return its ratio, and the sum of its terms to come."""
    recent, earlier = sum(gains[-window:]), sum(gains[-2 * window : -window])
    ratio = min(max(recent, 0) / earlier, 0.95) if earlier > 0 else 0.95
    return ratio ** (1 / window), recent * ratio / (1 - ratio)


def is_last(point: Point, gains: list[float], sees: Sight, allowed: float) -> bool:
    """Whether the step with the last of the `gains` should end at most `allowed` above the optimum."""
    if abs(gains[-1]) <= NOISE[np.float64] * point.value:
        return True
    if not 0 <= gains[-1] <= 10 * allowed:
        return False
    # The less of the Hessian a method sees, the more steps it takes to show its pace.
    n_needed, caution = {"all": (2, 1), "blocks": (4, 100), "diagonal": (6, 1e4)}[sees]
    gap = caution * gains[-1]
    if len(gains) >= n_needed:
        window, safety = min(max(len(gains) // 4, 1), 10), _SAFETY * max(1, len(gains) / 20)
        # A long window is steadier, but one that reaches back to a steep fall flatters the pace.
        gap = safety * max(rate(gains, length)[1] for length in (window, (window + 1) // 2))
    return gap <= allowed


def is_proven(objective: Objective, point: Point, allowed: float) -> bool:
    """Whether the penalty alone shows that little is left to gain. The last step is still to come."""
    return objective.gap_bound(point) <= 2 * allowed


def why_stuck(objective: Objective, point: Point, step: Step, sees: Sight, allowed: float) -> Outcome:
    left, narrow = abs(step.gain), point.theta.dtype == np.float32
    if narrow:
        left = max(100 * left, objective.gain_behind_outliers(point))
    else:
        allowed = max(allowed, 1e-10 * point.value)
    if left <= allowed and (sees != "diagonal" or is_proven(objective, point, allowed)):
        return "converged"
    return "too narrow" if narrow else "stalled"


def separates(objective: Objective, point: Point) -> bool:
    """Whether every row gives its own class a probability of at least 0.99, with no penalty to stop at."""
    census = objective.census
    return not objective.penalized and point.value * census.total_weight < 0.01 * census.least_weight
