"""How much of a step to take."""

import math

import numpy as np

from fastprob._models.linear.objective import Objective, Point, dot
from fastprob._models.linear.quasi_newton import Step

NOISE = {np.float32: 1e-8, np.float64: 1e-15}  # In the objective, as a share of it.
UNSEEN = 1e-13  # In float64, a fall of less than this share of the objective may be lost in its rounding.
_ENOUGH = 0.1  # Of the promised fall. Less lets steps overshoot to where a class has no curvature left.
_MOST_HALVINGS = 53  # The bits of a float64.


def search_line(objective: Objective, point: Point, step: Step, whole: Point | None = None) -> Point | None:
    """Shorten the step until the objective falls enough. None if rounding hides any fall.

    `whole` is the end of the step, if that has been evaluated.
    """
    if (
        objective.spiky.size
        and point.theta.dtype == np.float64
        and 0 < step.slope <= 2 * UNSEEN * point.value
    ):
        # An outlier's loss is lost in the rounding long before its curvature is.
        new = objective.at(objective.cheapest(step.move(1.0)))
        if new.value <= point.value * (1 + UNSEEN):
            return new
    share, too_long, noise = 1.0, 0.0, NOISE[point.theta.dtype.type] * point.value
    while share * step.slope > noise and share > 1e-30:
        new = whole if whole and share == 1 else objective.at(objective.cheapest(step.move(share)))
        fall, promised = point.value - new.value, share * step.slope
        if fall >= _ENOUGH * promised:
            if objective.n_wild and too_long and fall > 0.9 * promised:
                return _approach_wall(objective, step, share, too_long, new.value) or new
            return new
        # Toward the minimum of the parabola through both ends.
        too_long = share
        share *= max(0.1, promised / (promised - fall) / 2) if math.isfinite(fall) else 0.01
    return (
        _approach_wall(objective, step, 0, too_long, point.value) if objective.n_wild and too_long else None
    )


def _approach_wall(objective: Objective, step: Step, low: float, high: float, value: float) -> Point | None:
    """Bisect until the slope has halved. An outlier's loss rises like a wall, with curvature only there."""
    direction, best = step.move(1.0) - step.move(0.0), None
    for _ in range(_MOST_HALVINGS):
        new = objective.at(step.move(share := (low + high) / 2))
        slope = dot(objective.steepest(new), direction)
        if not (slope <= 0 and new.value <= value * (1 + UNSEEN)):
            high = share
            continue
        low, best = share, new
        if slope > -step.slope / 2:
            break
    return best
