"""The descent that every fit runs: compute a step, test for convergence, search along the step, update.

`planner` chooses the method, `stopping` says when to end, and `fitting` repeats a descent in float64.
"""

import math
from collections.abc import Callable

import numpy as np

from fastprob._models.linear import planner
from fastprob._models.linear.line_search import line_search
from fastprob._models.linear.method import Method
from fastprob._models.linear.objective import Objective, Point
from fastprob._models.linear.quasi_newton import Step
from fastprob._models.linear.stopping import ConvergenceTest, Goal, Outcome, Verdict, extrapolate

_FIRST_GAP = 0.1  # The share of the objective that the first plan expects to gain.
_STEPS_TO_SHOW_RATE = 12  # Until then, the diagonal is not judged by its gains.
_SHORT_STEP = 0.03  # In standard units. The last step is taken on trust if no parameter moves further.


class Solver:
    """One descent from `point`. Afterwards that is the last point evaluated, and `theta` is the result."""

    def __init__(self, objective: Objective, point: Point, goal: Goal, diagonal_rate: float) -> None:
        self._objective, self._goal, self._test = objective, goal, ConvergenceTest(objective, goal)
        self.point, self.theta, self.n_iter = point, point.theta, 0
        self.diagonal_rate = diagonal_rate  # The share of the gap that a step on the diagonal leaves.
        plan = planner.plan_newton(objective.stats) if goal.by_newton else None
        plan = plan or self._plan(planner.passes_to_shrink(_FIRST_GAP / goal.tol, diagonal_rate))
        self._method = Method(objective, planner.Plan("full", 0) if goal.exact else plan)

    def minimize(self, max_iter: int, advance: Callable[..., None]) -> Outcome:
        """Descend until the goal is met. Raises PrecisionError if a float32 Hessian is too coarse."""
        while self.n_iter < max_iter:
            verdict = self._iterate(max_iter, advance)
            if verdict == "needs newton":
                plan = planner.plan_newton(self._objective.stats)
                assert plan is not None
                self._method = Method(self._objective, plan)
            elif verdict and verdict != "needs better step":
                return verdict
        return "out of iterations"

    def _iterate(self, max_iter: int, advance: Callable[..., None]) -> Verdict:
        point, method, test = self.point, self._method, self._test
        # 1. Minimise the method's quadratic model of the objective.
        step = method.step(point)
        # 2. End if that step leaves too little to gain.
        end = test.probe(point, step, method)
        if verdict := test.before_step(point, step, method):
            if verdict not in ("needs newton", "needs better step"):
                self._take_last_step(step, end)
            return verdict
        # 3. Shorten the step until the objective falls enough.
        if (new := line_search(self._objective, point, step, end)) is None:
            return self._recover(step)
        self.point, self.theta, self.n_iter = new, new.theta, self.n_iter + 1
        advance(objective=new.value)
        if verdict := test.after_step(point, step, new):
            return verdict
        # 4. Correct the model by what the step showed, or change to a method that should be quicker.
        method.update(point, new, step.gain)
        self._review_diagonal(step, self._goal.tol * point.value, max_iter)
        return None

    def _take_last_step(self, step: Step, end: Point | None) -> None:
        """A short step is not checked, which saves a pass over the rows."""
        self.theta, self.n_iter = step.move(1.0), self.n_iter + 1
        if np.abs(self.theta - self.point.theta).max() > _SHORT_STEP or self._objective.n_extreme:
            self.theta = (line_search(self._objective, self.point, step, end) or self.point).theta

    def _recover(self, step: Step) -> Verdict:
        """The line search found no lower point. Try a new Hessian, and then a fuller one."""
        if self._method.restart():
            return None
        outcome = self._test.why_stuck(self.point, step, self._method)
        if outcome == "converged":
            return self._test.certify_stuck(self.point, step, self._method)
        return None if outcome == "stalled" and self._leave_diagonal(math.inf) else outcome

    def _review_diagonal(self, step: Step, allowed: float, max_iter: int) -> None:
        """Forecast the iterations that the diagonal still needs, and plan again."""
        if self._method.structure == "diagonal" and self.n_iter >= _STEPS_TO_SHOW_RATE:
            self.diagonal_rate = extrapolate(self._test.gains, self.n_iter // 3)[0]
            # Tiny gains look like a short way to go, but a slow descent tends to last as long again.
            at_least = math.inf if 2 * self.n_iter >= max_iter else self.n_iter
            forecast = planner.passes_to_shrink(step.gain / allowed, self.diagonal_rate)
            self._leave_diagonal(max(forecast, at_least))

    def _leave_diagonal(self, diagonal_passes: float) -> bool:
        """Turn from the diagonal to a Hessian if that pays, and say whether it does."""
        if (
            self._method.structure != "diagonal"
            or (plan := self._plan(diagonal_passes)).structure == "diagonal"
        ):
            return False
        self._method = Method(self._objective, plan)
        return True

    def _plan(self, diagonal_passes: float) -> planner.Plan:
        objective = self._objective
        return planner.plan_descent(
            objective.stats,
            smooth=objective.lasso is None,
            penalized=objective.penalized,
            extreme=objective.n_extreme > 0,
            diagonal_passes=diagonal_passes,
        )
