"""One loop for every fit: step, search along the step, and stop when little is left to gain."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from fastprob._checks import Floats
from fastprob._linear.curvature import MOST_BYTES, Blocks, Diagonal, TooNarrowError, plan_sampling
from fastprob._linear.objective import Objective, Point
from fastprob._linear.proximal_newton import ProximalNewton
from fastprob._linear.quasi_newton import OrthantWise, QuasiNewton, Step

Outcome = Literal["converged", "separable", "out of iterations", "stalled", "too narrow"]

_CHEAP_PASSES = 3  # Blocks that cost less than this are used from the start.
_PROXIMAL_PASSES, _PROXIMAL_ORDER = 30, 1500  # The limits of proximal Newton.
_SAFETY = 3  # On the estimate of the gap.
_SHORT_STEP = 0.03  # In standard units. The last step is taken on trust if no parameter moves further.


class Solution(NamedTuple):
    theta: Floats
    n_iter: int
    outcome: Outcome


@dataclass(frozen=True)
class _Method:
    steps: QuasiNewton | ProximalNewton
    patience: float  # The higher, the longer a Hessian is used. 0: for one step.
    sees: Literal["all", "blocks", "diagonal"]


class Solver:
    """Minimises objectives on one set of features, and remembers how well the diagonal served them."""

    def __init__(self, advance: Callable[..., None]) -> None:
        self._advance = advance
        self._diagonal_rate = 0.0  # The share of the gap that an iteration leaves.

    def minimize(
        self, objective: Objective, point: Point, tol: float, max_iter: int, *, exact: bool
    ) -> Solution:
        """Descend until the relative gap is under `tol`. With `exact`, by Newton's method on all rows."""
        gains: list[float] = []
        try:
            for point, outcome in self._descend(objective, point, tol, exact, gains):  # noqa: B020
                if outcome or len(gains) >= max_iter:
                    break
        except TooNarrowError:
            outcome = "too narrow"
        return Solution(point.theta, len(gains), outcome or "out of iterations")

    def _descend(
        self, objective: Objective, point: Point, tol: float, exact: bool, gains: list[float]
    ) -> Iterator[tuple[Point, Outcome | None]]:
        """Yield the point after each iteration, and at last an outcome. Records each fall in `gains`."""
        method = self._choose(objective, 0.1 / tol, exact)
        age, built_value = 0, point.value
        while True:
            if not age:
                method.steps.refresh(point)
                built_value = point.value
            step = method.steps.step(point)
            if _is_last(objective, point, [*gains, step.gain], method.sees, tol * point.value):
                gains.append(step.gain)
                yield _finish(objective, point, step, exact)
            new = _search_line(objective, point, step)
            if new is None:
                if point.theta.dtype == np.float32 and step.gain > tol * point.value / 100:
                    raise TooNarrowError
                if not age:
                    yield point, "converged" if step.gain <= max(tol, 1e-12) * point.value else "stalled"
                method.steps.forget()
                age = 0
                continue
            gains.append(point.value - new.value)
            self._advance(objective=new.value)
            yield new, "separable" if _separates(objective, new) else None
            if method.patience:
                method.steps.learn(point, new)
            point, age = new, age + 1
            if (
                age * (1 - point.value / built_value) ** 0.25 >= method.patience
                or age >= 25 * method.patience
            ):
                age = 0
            if method.sees == "diagonal" and len(gains) >= 8:
                self._diagonal_rate = _rate(gains)[0]
                if self._blocks_pay(objective, step.gain / (tol * point.value)):
                    method, age = self._choose(objective, math.inf, exact), 0

    def _choose(self, objective: Objective, distance: float, exact: bool) -> _Method:
        """Pick the method for a gap that has to shrink by the factor `distance`."""
        n_rows, n_scores = objective.shape
        if objective.lasso is not None:
            plan = plan_sampling(objective.census, coupled=True)
            if exact:
                return _Method(ProximalNewton(objective, 1, exact=True), 0, "all")
            if plan.passes <= _PROXIMAL_PASSES and n_rows * n_scores <= _PROXIMAL_ORDER:
                return _Method(
                    ProximalNewton(objective, plan.share, exact=False), 0.5 + plan.passes / 8, "blocks"
                )
            return _Method(OrthantWise(objective, partial(Diagonal, objective), whole=False), 1.5, "diagonal")
        if exact:
            build = partial(Blocks, objective, share=1, coupled=n_scores > 1)
            return _Method(QuasiNewton(objective, build, whole=True), 0, "all")
        if not self._blocks_pay(objective, distance):
            return _Method(QuasiNewton(objective, partial(Diagonal, objective), whole=False), 1.8, "diagonal")
        plan, whole = plan_sampling(objective.census, coupled=False), n_scores == 1
        steps = QuasiNewton(
            objective, partial(Blocks, objective, share=plan.share, coupled=False), whole=whole
        )
        return _Method(steps, (0.3 if whole else 1) + plan.passes / 4, "all" if whole else "blocks")

    def _blocks_pay(self, objective: Objective, distance: float) -> bool:
        plan = plan_sampling(objective.census, coupled=False)
        if objective.lasso is not None or plan.n_bytes > MOST_BYTES:
            return False
        # Without a penalty, nothing bounds what the diagonal may overlook.
        if plan.passes <= _CHEAP_PASSES or (not objective.penalized and plan.passes <= 30):
            return True
        rate = min(max(self._diagonal_rate, 0.01), 0.95)
        return math.log(max(distance, 1)) / -math.log(rate) > 3 * plan.passes + 15


def _rate(gains: list[float]) -> tuple[float, float]:
    """Fit a geometric series to the latest gains. Return its ratio, and the sum of its terms to come."""
    window = min(max(len(gains) // 4, 1), 10)
    recent, earlier = sum(gains[-window:]), sum(gains[-2 * window : -window])
    ratio = min(max(recent, 0) / earlier, 0.95) if earlier > 0 else 0.95
    return ratio ** (1 / window), recent * ratio / (1 - ratio)


def _is_last(objective: Objective, point: Point, gains: list[float], sees: str, allowed: float) -> bool:
    """Whether the step with the last of the `gains` should end at most `allowed` above the optimum."""
    if abs(gains[-1]) <= 4 * np.finfo(np.float64).eps * point.value:
        return True
    if not 0 <= gains[-1] <= 10 * allowed:
        return False
    # The less of the Hessian a method sees, the more steps it takes to show its pace.
    n_needed, caution = {"all": (2, 1), "blocks": (4, 100), "diagonal": (6, 1e4)}[sees]
    gap = _SAFETY * _rate(gains)[1] if len(gains) >= n_needed else caution * gains[-1]
    if sees == "diagonal" and allowed / 10 < gap <= allowed:
        # It may have overlooked a direction of little curvature. The penalty limits what that can hide.
        return objective.gap_bound(point) <= 30 * allowed
    return gap <= allowed


def _search_line(objective: Objective, point: Point, step: Step) -> Point | None:
    """Shorten the step until the objective falls enough. None if rounding hides any fall."""
    share, noise = 1.0, np.finfo(point.theta.dtype).eps * point.value / 16
    while share * step.slope > noise and share > 1e-30:
        new = objective.at(step.move(share))
        fall, promised = point.value - new.value, share * step.slope
        if fall >= 1e-4 * promised:
            return new
        # Toward the minimum of the parabola through both ends.
        share *= max(0.1, promised / (promised - fall) / 2) if math.isfinite(fall) else 0.01
    return None


def _finish(objective: Objective, point: Point, step: Step, exact: bool) -> tuple[Point, Outcome]:
    """Take the last step. A short one is not checked, which saves a pass over the rows."""
    theta = step.move(1.0)
    if np.abs(theta - point.theta).max() <= _SHORT_STEP:
        return point._replace(theta=theta), "converged"
    # A long Newton step that gains nothing: if far more of it does no harm, there is no minimum this way.
    endless = exact and not objective.penalized and objective.rows.loss(step.move(8.0)) < point.value
    return _search_line(objective, point, step) or point, "separable" if endless else "converged"


def _separates(objective: Objective, point: Point) -> bool:
    """Whether every row gives its own class a probability of at least 0.99, with no penalty to stop at."""
    census = objective.census
    return not objective.penalized and point.value * census.total_weight < 0.01 * census.least_weight
