"""One loop for every fit: step, search along the step, and stop when little is left to gain."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fastprob._checks import Floats
from fastprob._linear.curvature import MOST_BYTES, Sight, TooNarrowError, is_small, plan_sampling
from fastprob._linear.objective import Objective, Point
from fastprob._linear.proximal_newton import ProximalNewton
from fastprob._linear.quasi_newton import OrthantWise, QuasiNewton, Step

Outcome = Literal["converged", "separable", "out of iterations", "stalled", "too narrow"]

_CHEAP_PASSES = 3  # Blocks that cost less than this are used from the start.
_COUPLED_PASSES = 1.0  # And the terms across scores, if the whole costs less than this.
_MOST_COUPLED_BYTES = 32 << 20  # For a Hessian over all scores, which is factored in every step.
_FEW_DOUBTS, _MOST_DOUBTS = 4, 40
_ENOUGH = 0.1  # Of the promised fall. Less lets steps overshoot to where a class has no curvature left.
_NOISE = {np.float32: 1e-8, np.float64: 1e-15}  # In the objective, as a share of it.
_SAFETY = 3  # On the estimate of the gap. More for a long descent, which is an uneven one.
_STALE = 1.05  # A Hessian from where the objective was this much higher is not trusted to end a fit.
_SHORT_STEP = 0.03  # In standard units. The last step is taken on trust if no parameter moves further.


class Solution(NamedTuple):
    theta: Floats
    n_iter: int
    outcome: Outcome


@dataclass
class _Method:
    """A source of steps, and the schedule by which its Hessian is renewed."""

    steps: QuasiNewton | ProximalNewton
    sees: Sight
    patience: float  # The higher, the longer a Hessian is used. 0: for one step.
    share: float = 1.0  # Of the rows, for a sampled Hessian.
    n_cuts: int = 0
    age: int = 0
    value_then: float = math.inf

    def step(self, point: Point) -> Step:
        if not self.age:
            self.steps.refresh(point, self.share)
            self.value_then = point.value
        return self.steps.step(point)

    def learn(self, old: Point, new: Point, promised: float) -> None:
        if isinstance(self.steps, ProximalNewton) and self.steps.thorough and self.patience:
            self.patience, self.share = 0, min(1, 4 * self.share)  # Such a step costs more than a Hessian.
        if self.patience:
            self.steps.learn(old, new)
        # The Hessian goes stale as fast as the objective falls.
        self.age += 1
        if self.age * max(1 - new.value / self.value_then, 1e-5) ** 0.25 >= self.patience:
            self.age = 0
        # A step that had to be cut this short went where the sample or the history saw no curvature.
        if old.value - new.value < promised / 50 and self.sees != "diagonal":
            self.restart()
            self.share = min(1, self.share * (4 if self.n_cuts < 3 else 1))
            self.n_cuts += 1

    def can_end(self, objective: Objective, point: Point, allowed: float) -> bool:
        """Whether a step that promises little can be trusted. If not, the next from here is a better one."""
        if _is_proven(objective, point, allowed):
            return True
        if self.value_then > _STALE * point.value:
            self.age = 0
            return False
        return not isinstance(self.steps, ProximalNewton) or self.steps.confirms(point, 10 * allowed)

    def restart(self) -> bool:
        """Drop all that was learned, and say whether there was anything."""
        had_aged, self.age = self.age > 0, 0
        return self.steps.forget() or had_aged


class Solver:
    """Minimises objectives on one set of features, and remembers how well the diagonal served them."""

    def __init__(self, advance: Callable[..., None], *, correlated: bool) -> None:
        self._advance = advance
        self._diagonal_rate = 0.95 if correlated else 0.0  # The share of the gap that an iteration leaves.

    def minimize(
        self, objective: Objective, point: Point, tol: float, max_iter: int, *, exact: bool
    ) -> Solution:
        """Descend until the relative gap is under `tol`. With `exact`, by Newton's method on all rows."""
        method = self._choose(objective, 0.1 / tol, exact)
        gains: list[float] = []  # How far each iteration lowered the objective.
        n_doubts = 0
        while len(gains) < max_iter:
            allowed = tol * point.value
            try:
                step = method.step(point)
                is_last = _is_last(objective, point, [*gains, step.gain], method.sees, allowed)
                if is_last and not (exact or method.can_end(objective, point, allowed)):
                    continue
            except TooNarrowError:
                return Solution(point.theta, len(gains), "too narrow")
            if is_last:
                if n_doubts == _MOST_DOUBTS or objective.gain_behind_outliers(point) <= allowed:
                    theta, outcome = _finish(objective, point, step, exact)
                    return Solution(theta, len(gains) + 1, outcome)
                # Getting past an outlier can take a Newton step for each factor of e in its size.
                n_doubts += 1
                if n_doubts == _FEW_DOUBTS:
                    if point.theta.dtype == np.float32:
                        return Solution(point.theta, len(gains), "too narrow")
                    plan = plan_sampling(objective.census, coupled=True)
                    if plan.n_bytes <= _MOST_COUPLED_BYTES:
                        method = _newton(objective, min(1, 4 * plan.share))
            if (new := _search_line(objective, point, step)) is None:
                if method.restart():
                    continue
                outcome = _why_stuck(objective, point, step, method.sees, allowed)
                if (
                    outcome == "stalled"
                    and method.sees == "diagonal"
                    and self._hessian_pays(objective, math.inf)
                ):
                    method = self._choose(objective, math.inf, exact)
                    continue
                return Solution(point.theta, len(gains), outcome)
            gains.append(point.value - new.value)
            self._advance(objective=new.value)
            if _separates(objective, new):
                return Solution(new.theta, len(gains), "separable")
            method.learn(point, new, step.gain)
            point = new
            if method.sees == "diagonal" and len(gains) >= 12:
                self._diagonal_rate = _rate(gains, len(gains) // 3)[0]
                # A crawl looks like a short way to go. It is likely to last as long again as it has.
                n_ahead = math.inf if 2 * len(gains) >= max_iter else len(gains)
                if self._hessian_pays(objective, step.gain / allowed, n_ahead):
                    method = self._choose(objective, math.inf, exact)
        return Solution(point.theta, len(gains), "out of iterations")

    def _choose(self, objective: Objective, distance: float, exact: bool) -> _Method:
        """Pick the method for a gap that has to shrink by the factor `distance`."""
        if exact:
            return _newton(objective, share=1)
        smooth = objective.lasso is None
        if not self._hessian_pays(objective, distance):
            return _Method((QuasiNewton if smooth else OrthantWise)(objective, "diagonal"), "diagonal", 1.8)
        plan = plan_sampling(objective.census, coupled=True)
        whole = objective.census.n_scores == 1 or plan.passes <= _COUPLED_PASSES
        sight: Sight = "all" if whole else "blocks"
        if smooth and not whole:
            plan = plan_sampling(objective.census, coupled=False)
        steps = QuasiNewton(objective, sight) if smooth else ProximalNewton(objective, exact=False)
        return _Method(steps, sight, (0.3 if whole else 1) + plan.passes / 4, plan.share)

    def _hessian_pays(self, objective: Objective, distance: float, n_ahead: float = 0) -> bool:
        """Whether a sampled Hessian should cost less than the iterations that it saves over the diagonal."""
        smooth = objective.lasso is None
        plan = plan_sampling(objective.census, coupled=not smooth)
        if plan.n_bytes > (MOST_BYTES if smooth else _MOST_COUPLED_BYTES):
            return False
        # The diagonal does less for L1. And without a penalty, nothing bounds what it may overlook.
        if plan.passes <= _CHEAP_PASSES * (1 if smooth and objective.penalized else 5):
            return True
        rate = min(max(self._diagonal_rate, 0.01), 0.99)
        forecast = math.log(max(distance, 1)) / -math.log(rate)
        return max(forecast, n_ahead) > (3 if smooth else 1) * plan.passes + 15


def _newton(objective: Objective, share: float) -> _Method:
    """Build the whole Hessian for every step, from a `share` of the rows."""
    smooth = objective.lasso is None
    steps = (
        QuasiNewton(objective, "all")
        if smooth
        else ProximalNewton(objective, exact=is_small(objective.census))
    )
    return _Method(steps, "all", 0, share)


def _rate(gains: list[float], window: int) -> tuple[float, float]:
    """Fit a geometric series to the latest gains. Return its ratio, and the sum of its terms to come."""
    recent, earlier = sum(gains[-window:]), sum(gains[-2 * window : -window])
    ratio = min(max(recent, 0) / earlier, 0.95) if earlier > 0 else 0.95
    return ratio ** (1 / window), recent * ratio / (1 - ratio)


def _is_last(objective: Objective, point: Point, gains: list[float], sees: Sight, allowed: float) -> bool:
    """Whether the step with the last of the `gains` should end at most `allowed` above the optimum."""
    if abs(gains[-1]) <= _NOISE[np.float64] * point.value:
        return True
    if not 0 <= gains[-1] <= 10 * allowed:
        return False
    # The less of the Hessian a method sees, the more steps it takes to show its pace.
    n_needed, caution = {"all": (2, 1), "blocks": (4, 100), "diagonal": (6, 1e4)}[sees]
    gap = caution * gains[-1]
    if len(gains) >= n_needed:
        window, safety = min(max(len(gains) // 4, 1), 10), _SAFETY * max(1, len(gains) / 20)
        # A long window is steadier, but one that reaches back to a steep fall flatters the pace.
        gap = safety * max(_rate(gains, length)[1] for length in (window, (window + 1) // 2))
    # The diagonal can be blind to directions of little curvature.
    return gap <= allowed and (sees != "diagonal" or _is_proven(objective, point, allowed))


def _is_proven(objective: Objective, point: Point, allowed: float) -> bool:
    """Whether the penalty alone shows that little is left to gain. The last step is still to come."""
    return objective.gap_bound(point) <= 2 * allowed


def _search_line(objective: Objective, point: Point, step: Step) -> Point | None:
    """Shorten the step until the objective falls enough. None if rounding hides any fall."""
    share, noise = 1.0, _NOISE[point.theta.dtype.type] * point.value
    while share * step.slope > noise and share > 1e-30:
        new = objective.at(objective.cheapest(step.move(share)))
        fall, promised = point.value - new.value, share * step.slope
        if fall >= _ENOUGH * promised:
            return new
        # Toward the minimum of the parabola through both ends.
        share *= max(0.1, promised / (promised - fall) / 2) if math.isfinite(fall) else 0.01
    return None


def _finish(objective: Objective, point: Point, step: Step, exact: bool) -> tuple[Floats, Outcome]:
    """Take the last step. A short one is not checked, which saves a pass over the rows."""
    theta = step.move(1.0)
    if np.abs(theta - point.theta).max() <= _SHORT_STEP:
        return theta, "converged"
    # A long Newton step that gains nothing: if far more of it does no harm, there is no minimum this way.
    endless = exact and not objective.penalized and objective.rows.loss(step.move(8.0)) < point.value
    return (_search_line(objective, point, step) or point).theta, "separable" if endless else "converged"


def _why_stuck(objective: Objective, point: Point, step: Step, sees: Sight, allowed: float) -> Outcome:
    left, narrow = abs(step.gain), point.theta.dtype == np.float32
    if narrow:
        left = max(100 * left, objective.gain_behind_outliers(point))
    else:
        allowed = max(allowed, 1e-10 * point.value)
    if left <= allowed and (sees != "diagonal" or _is_proven(objective, point, allowed)):
        return "converged"
    return "too narrow" if narrow else "stalled"


def _separates(objective: Objective, point: Point) -> bool:
    """Whether every row gives its own class a probability of at least 0.99, with no penalty to stop at."""
    census = objective.census
    return not objective.penalized and point.value * census.total_weight < 0.01 * census.least_weight
