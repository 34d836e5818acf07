"""One loop for every fit: step, search along the step, and stop when little is left to gain."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastprob._models.linear import stopping
from fastprob._models.linear.curvature import MOST_BYTES, Sight, TooNarrowError, is_small, plan_sampling
from fastprob._models.linear.line_search import NOISE, UNSEEN, search_line
from fastprob._models.linear.objective import Objective, Point
from fastprob._models.linear.proximal_newton import ProximalNewton
from fastprob._models.linear.quasi_newton import OrthantWise, QuasiNewton, Step
from fastprob._models.linear.stopping import Goal, Outcome
from fastprob._validation.checks import Floats

_CHEAP_PASSES = 3  # Blocks that cost less than this are used from the start.
_COUPLED_PASSES = 1.0  # And the terms across scores, if the whole costs less than this.
_MOST_COUPLED_BYTES = 32 << 20  # For a Hessian over all scores, which is factored in every step.
_FEW_DOUBTS, _MOST_DOUBTS = 4, 40
_NEWTON_PASSES = 30  # Past outliers, Newton's Hessian is from all rows if that costs at most this.
_SPENT_STEPS = 3  # Rows that still fade after this many more of Newton's steps are separated.
_MOST_BLOCKED = 12  # Steps that outliers may cut to nothing before the fit gives up.
_SHIFT_SAFETY = 2  # Later steps move the probabilities further for their gain, as seen on letter.
_NEAR_THE_END = 300  # A step that gains under this many tolerances is like the last ones.
_MOST_TIGHTENING = 100  # Of the tolerance, for the sake of the probabilities.
_SLOPE_TOL = 1e-5  # An outlier magnifies the rounding of its column's slope, so no less is asked of it.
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

    @property
    def is_newton(self) -> bool:
        return not self.patience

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
        if stopping.is_proven(objective, point, allowed):
            return True
        if self.value_then > _STALE * point.value:
            self.age = 0
            return False
        return not isinstance(self.steps, ProximalNewton) or self.steps.confirms(point, 10 * allowed)

    def restart(self) -> bool:
        """Drop all that was learned, and say whether there was anything."""
        had_aged, self.age = self.age > 0, 0
        return self.steps.forget() or had_aged


class _Ending:
    """Judges a step that promises too little to go on. None: go on all the same. A method: go on with it."""

    def __init__(self, objective: Objective, goal: Goal, exact: bool) -> None:
        self._objective, self._goal = objective, goal
        self.tol = goal.tol  # Lowered where the probabilities need that.
        self._n_doubts = self._n_spent = self._n_blocked = 0
        self._knows_shift = exact or goal.is_rough

    def probe(self, point: Point, step: Step) -> Point | None:
        """Once near the end, evaluate a whole step, and lower `tol` as far as the probabilities need."""
        objective, tol, share = self._objective, self._goal.tol, abs(step.gain) / point.value
        if self._knows_shift or not tol / _MOST_TIGHTENING < share < tol * _NEAR_THE_END:
            return None
        self._knows_shift, theta = True, objective.cheapest(step.move(1.0))
        loss, gradient, shift = objective.rows.probe(point.theta, theta)
        # Probabilities move like the root of the gain.
        needed = share * (self._goal.shift / max(shift.value, 1e-100)) ** 2 / _SHIFT_SAFETY
        self.tol = min(tol, max(needed, tol / _MOST_TIGHTENING))
        return objective.with_penalty(theta, loss, gradient)

    def is_last(self, point: Point, step: Step, method: _Method, gains: list[float]) -> bool:
        if method.is_newton and abs(step.gain) <= UNSEEN * point.value:
            return True
        allowed = self._goal.tol * point.value
        # The diagonal can be blind to directions of little curvature.
        return stopping.is_last(point, [*gains, step.gain], method.sees, self.tol * point.value) and (
            method.sees != "diagonal"
            or abs(step.gain) <= NOISE[np.float64] * point.value
            or stopping.is_proven(self._objective, point, allowed)
        )

    def is_blocked(self, point: Point, step: Step, gain: float) -> bool:
        """Whether outliers keep cutting good steps to nothing: their scores are finer than rounding."""
        if (
            self._objective.n_wild
            and gain < _SLOPE_TOL * min(step.gain, point.value)
            and step.gain > _SLOPE_TOL * point.value
        ):
            self._n_blocked += 1
        return self._n_blocked > _MOST_BLOCKED

    def judge_stuck(self, point: Point, step: Step, method: _Method) -> Outcome | _Method:
        """Judge a point from which there is no going on."""
        if verdict := self.judge(point, step, method):
            return verdict
        if point.theta.dtype == np.float32:
            return "too narrow"
        return "stalled" if self._objective.penalized else "partly separable"

    def judge(self, point: Point, step: Step, method: _Method) -> Outcome | _Method | None:
        objective, allowed = self._objective, self._goal.tol * point.value
        if self._goal.is_rough and not objective.spiky.size:
            return "converged"
        if objective.penalized and stopping.is_proven(objective, point, allowed):
            return "converged"
        if method.is_newton:
            return self._judge_newton(point, step, method)
        if not objective.penalized:
            return _careful_newton(objective) or "unproven"
        if objective.gain_behind_outliers(point) <= allowed:
            return "converged"
        self._n_doubts += 1
        if self._n_doubts == _FEW_DOUBTS:
            return "too narrow" if point.theta.dtype == np.float32 else _careful_newton(objective)
        method.age = 0  # An outlier's curvature fades with every step.
        return "stalled" if self._n_doubts > _MOST_DOUBTS else None

    def _judge_newton(self, point: Point, step: Step, method: _Method) -> Outcome | None:
        objective = self._objective
        fading = stopping.fading(objective, point, step)
        if fading == "some" or (fading == "spent" and not objective.penalized):
            if point.theta.dtype == np.float32:
                return "too narrow"
            self._n_spent += fading == "spent"
            return "partly separable" if self._n_spent == _SPENT_STEPS else None
        if not objective.penalized:
            assert isinstance(method.steps, QuasiNewton)
            if stopping.has_run_off(objective, point, method.steps.solve):
                return "partly separable"
        # Where columns have their outliers in the same rows, the Hessian's rounding hides their difference.
        if (
            objective.n_wild > 1
            and objective.gain_behind_outliers(point) > max(self._goal.tol, _SLOPE_TOL) * point.value
        ):
            self._n_doubts += 1
            return "stalled" if self._n_doubts > _MOST_DOUBTS else None
        return "converged"


class Solver:
    """Minimises objectives on one set of features, and remembers how well the diagonal served them."""

    def __init__(self, advance: Callable[..., None], *, correlated: bool) -> None:
        self._advance = advance
        self._diagonal_rate = 0.95 if correlated else 0.0  # The share of the gap that an iteration leaves.

    def minimize(
        self, objective: Objective, point: Point, goal: Goal, max_iter: int, *, exact: bool
    ) -> Solution:
        """Descend until the goal is met. With `exact`, by Newton's method on all rows."""
        newton = _careful_newton(objective) if goal.by_newton and not exact else None
        method = newton or self._choose(objective, 0.1 / goal.tol, exact)
        gains: list[float] = []  # How far each iteration lowered the objective.
        ending = _Ending(objective, goal, exact)
        while len(gains) < max_iter:
            allowed = goal.tol * point.value
            try:
                step = method.step(point)
                whole = ending.probe(point, step)
                is_last = ending.is_last(point, step, method, gains)
                if is_last and not (exact or method.can_end(objective, point, allowed)):
                    continue
            except TooNarrowError:
                return Solution(point.theta, len(gains), "too narrow")
            verdict = ending.judge(point, step, method) if is_last else None
            if isinstance(verdict, _Method):
                method = verdict
                continue
            if verdict:
                return Solution(_finish(objective, point, step, whole), len(gains) + 1, verdict)
            if (new := search_line(objective, point, step, whole)) is None:
                if method.restart():
                    continue
                outcome = stopping.why_stuck(objective, point, step, method.sees, allowed)
                if (
                    outcome == "stalled"
                    and method.sees == "diagonal"
                    and self._hessian_pays(objective, math.inf)
                ):
                    method = self._choose(objective, math.inf, exact)
                    continue
                verdict = ending.judge_stuck(point, step, method) if outcome == "converged" else outcome
                if isinstance(verdict, _Method):
                    method = verdict
                    continue
                return Solution(point.theta, len(gains), verdict)
            gains.append(point.value - new.value)
            self._advance(objective=new.value)
            if ending.is_blocked(point, step, gains[-1]):
                return Solution(new.theta, len(gains), "stalled")
            if stopping.separates(objective, new):
                return Solution(new.theta, len(gains), "separable")
            method.learn(point, new, step.gain)
            point = new
            if method.sees == "diagonal" and len(gains) >= 12:
                self._diagonal_rate = stopping.rate(gains, len(gains) // 3)[0]
                # A crawl looks like a short way to go. It is likely to last as long again as it has.
                n_ahead = math.inf if 2 * len(gains) >= max_iter else len(gains)
                if self._hessian_pays(objective, step.gain / allowed, n_ahead):
                    method = self._choose(objective, math.inf, exact)
        return Solution(point.theta, len(gains), "out of iterations")

    def _choose(self, objective: Objective, distance: float, exact: bool) -> _Method:
        """Pick the method for a gap that has to shrink by the factor `distance`."""
        if exact:
            return _newton(objective, share=1)
        if objective.n_wild and (newton := _careful_newton(objective, _NEWTON_PASSES)):
            return newton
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


def _careful_newton(objective: Objective, most_passes: float = math.inf) -> _Method | None:
    """Return Newton's method on as many rows as are affordable, or None if its Hessian is too large."""
    plan = plan_sampling(objective.census, coupled=True)
    if plan.n_bytes > _MOST_COUPLED_BYTES or plan.passes > most_passes:
        return None
    return _newton(objective, min(1, plan.share * max(4, _NEWTON_PASSES / plan.passes)))


def _finish(objective: Objective, point: Point, step: Step, whole: Point | None) -> Floats:
    """Take the last step. A short one is not checked, which saves a pass over the rows."""
    theta = step.move(1.0)
    if np.abs(theta - point.theta).max() <= _SHORT_STEP and not objective.n_wild:
        return theta
    return (search_line(objective, point, step, whole) or point).theta
