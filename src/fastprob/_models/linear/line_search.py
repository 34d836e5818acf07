"""Backtracking line search under the Armijo condition (Nocedal and Wright, Numerical Optimization, 3.1)."""

import math

import numpy as np

from fastprob._models.linear.objective import Objective, Point, dot
from fastprob._models.linear.quasi_newton import Step

NOISE = {np.float32: 1e-8, np.float64: 1e-15}  # In the objective, as a share of it.
UNRESOLVED = 1e-13  # In float64, a fall of less than this share of the objective may be lost in its rounding.
_ARMIJO = 0.1  # Of the predicted fall. The usual 1e-4 lets steps overshoot to where a class has no curvature.
_MOST_HALVINGS = 53  # The bits of a float64.


def line_search(objective: Objective, point: Point, step: Step, end: Point | None = None) -> Point | None:
    """Shorten the step until the objective falls enough. None if rounding hides any fall.

    The condition is f(0) - f(share) >= _ARMIJO * share * slope. `end` is the point at share 1, if known.
    """
    if objective.outlying.size and not point.is_float32 and 0 < step.slope <= 2 * UNRESOLVED * point.value:
        # An outlier's loss is lost in the rounding long before its curvature is.
        new = objective.at(objective.least_penalized(step.move(1.0)))
        if new.value <= point.value * (1 + UNRESOLVED):
            return new
    share, too_long, noise = 1.0, 0.0, NOISE[point.theta.dtype.type] * point.value
    while share * step.slope > noise and share > 1e-30:
        new = end if end and share == 1 else objective.at(objective.least_penalized(step.move(share)))
        fall, predicted = point.value - new.value, share * step.slope
        if fall >= _ARMIJO * predicted:
            if objective.n_extreme and too_long and fall > 0.9 * predicted:
                return _bisect(objective, step, share, too_long, new.value) or new
            return new
        # Toward the minimum of the parabola through both ends.
        too_long = share
        share *= max(0.1, predicted / (predicted - fall) / 2) if math.isfinite(fall) else 0.01
    at_wall = objective.n_extreme and too_long
    return _bisect(objective, step, 0, too_long, point.value) if at_wall else None


def _bisect(objective: Objective, step: Step, low: float, high: float, value: float) -> Point | None:
    """Bisect until the slope has halved. An outlier's loss rises like a wall, with curvature only there."""
    direction, best = step.move(1.0) - step.move(0.0), None
    for _ in range(_MOST_HALVINGS):
        new = objective.at(step.move(share := (low + high) / 2))
        slope = dot(objective.subgradient(new), direction)
        if not (slope <= 0 and new.value <= value * (1 + UNRESOLVED)):
            high = share
            continue
        low, best = share, new
        if slope > -step.slope / 2:
            break
    return best
