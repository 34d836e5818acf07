"""A plan at work: its source of steps, and the schedule by which their Hessian is computed anew."""

import math

from fastprob._models.linear.objective import Objective, Point
from fastprob._models.linear.planner import Plan, is_small
from fastprob._models.linear.proximal_newton import ProximalNewton
from fastprob._models.linear.quasi_newton import OrthantWise, QuasiNewton, Step

_POOR_GAIN = 50  # A step that gains this many times less than predicted met curvature that the Hessian lacks.
_SAMPLE_GROWTH, _MOST_GROWTHS = 4, 3  # The Hessian's sample then grows by this factor, at most this often.


class Method:
    def __init__(self, objective: Objective, plan: Plan) -> None:
        self.structure, self._patience, self._share = plan
        self.steps: QuasiNewton | ProximalNewton
        if objective.lasso is None:
            self.steps = QuasiNewton(objective, self.structure)
        elif self.structure == "diagonal":
            self.steps = OrthantWise(objective, self.structure)
        else:
            self.steps = ProximalNewton(objective, exact=self.is_newton and is_small(objective.stats))
        self.age = 0  # The steps taken with this Hessian. At 0, the next step computes another.
        self.value_at_refresh = math.inf  # The objective where the Hessian was computed.
        self._n_poor_steps = 0

    @property
    def is_newton(self) -> bool:
        return not self._patience

    @property
    def misses_coupling(self) -> bool:
        """Whether it overrates the curvature where several scores move together, as for similar classes."""
        return self.structure == "blocks" and isinstance(self.steps, QuasiNewton)

    def step(self, point: Point) -> Step:
        if not self.age:
            self.steps.refresh(point, self._share)
            self.value_at_refresh = point.value
        return self.steps.step(point)

    def update(self, old: Point, new: Point, predicted_gain: float) -> None:
        """Make the BFGS update for a step that was taken, and decide whether the Hessian is kept."""
        if isinstance(self.steps, ProximalNewton) and self.steps.used_interior_point and self._patience:
            # Such a step costs more than a Hessian.
            self._patience, self._share = 0, min(1, _SAMPLE_GROWTH * self._share)
        if self._patience:
            self.steps.update(old, new)
        # The Hessian goes stale as the objective falls: it is kept while age * fall**(1/4) < patience.
        self.age += 1
        if self.age * max(1 - new.value / self.value_at_refresh, 1e-5) ** 0.25 >= self._patience:
            self.age = 0
        if old.value - new.value < predicted_gain / _POOR_GAIN and self.structure != "diagonal":
            self.restart()
            self._n_poor_steps += 1
            if self._n_poor_steps <= _MOST_GROWTHS:
                self._share = min(1, _SAMPLE_GROWTH * self._share)

    def restart(self) -> bool:
        """Drop the Hessian and its updates, and say whether the next step will differ."""
        had_aged, self.age = self.age > 0, 0
        return self.steps.forget() or had_aged
