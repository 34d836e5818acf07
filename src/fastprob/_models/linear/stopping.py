"""When a descent may end, and what to call its end.

The gap is how far the objective is above its minimum, and a step's gain is how far it lowers the objective.
The gains estimate the gap. Once that estimate is small, `ConvergenceTest` checks it on all the rows.
A shift is the largest change in any probability of any row.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from fastprob._models.linear.line_search import NOISE, UNRESOLVED
from fastprob._models.linear.method import Method
from fastprob._models.linear.objective import Objective, Point
from fastprob._models.linear.planner import plan_newton
from fastprob._models.linear.proximal_newton import ProximalNewton
from fastprob._models.linear.quasi_newton import QuasiNewton, Step

Outcome = Literal[
    "converged", "separable", "partly separable", "unproven", "out of iterations", "stalled", "needs float64"
]
Verdict = Outcome | Literal["needs newton", "needs better step"] | None  # None: go on.

# The margins trade iterations against the risk of ending early.
_SAFETY, _LONG_DESCENT = 3, 20  # On the estimated gap. It grows beyond so many steps, whose gains are uneven.
_LAST_GAIN = 10  # In tolerances: the most that a last step may gain.
# The steps that show a method's rate, and until then the gap as a multiple of the next gain.
_WARM_UP = {"full": (2, 1), "blocks": (4, 100), "diagonal": (6, 1e4)}
_SLOWEST_RATIO = 0.95  # Of the gains in one window to those in the window before.
_STALE = 1.05  # A Hessian from where the objective was this much higher is not trusted to end a fit.
_SHIFT_SAFETY = 2  # Later steps move the probabilities further for their gain, as seen on letter.
_SHIFT_MARGIN = 25  # On the squared shift. On letter the sensitivity grows fivefold toward the end.
_ASSUMED_SENSITIVITY = 1e4  # Assumed until a step is measured. Letter's, among the highest seen, is 300.
_NEAR_THE_END = 300  # A step that gains under this many tolerances is like the last ones.
_MOST_TIGHTENING = 100  # Of the tolerance, for the sake of the probabilities.
_RETRIES_BEFORE_NEWTON, _MOST_RETRIES = 4, 40  # Of an end that is in question.
_MOST_BLOCKED = 12  # Steps that outliers may cut to nothing before the fit gives up.
_SLOPE_TOL = 1e-5  # An outlier magnifies the rounding of its column's slope, so no less is asked of it.
_NEGLIGIBLE = 1e-6  # In standard units, rows with less curvature than this hide nothing of the others'.
_SEPARATING_STEPS = 3  # Such rows are separated if their probabilities still vanish after this many steps.
_ROUNDING_RIDGE = 1e-13  # Some 30 times the damping of a float64 Cholesky factor.


class Goal(NamedTuple):
    tol: float  # The largest gap, as a share of the objective.
    shift: float = math.inf  # How far from the optimum's a probability may end.
    by_newton: bool = False  # Other methods overshoot where there is next to no curvature.
    exact: bool = False  # By Newton's method on all the rows.
    column_tol: float | None = None  # Replaces `tol` in coordinate descent, which measures no shift.

    @property
    def is_rough(self) -> bool:
        """Whether the fit only serves another: as its first guess, or to tune it."""
        return self.shift == math.inf


def extrapolate(gains: list[float], window: int) -> tuple[float, float]:
    """Fit a geometric series to the latest gains. Return its ratio, and the sum of its terms to come."""
    recent, earlier = sum(gains[-window:]), sum(gains[-2 * window : -window])
    ratio = min(max(recent, 0) / earlier, _SLOWEST_RATIO) if earlier > 0 else _SLOWEST_RATIO
    return ratio ** (1 / window), recent * ratio / (1 - ratio)


class ConvergenceTest:
    """Follows one descent."""

    def __init__(self, objective: Objective, goal: Goal) -> None:
        self._objective, self._goal = objective, goal
        self._tol = goal.tol  # Lowered where the probabilities need that.
        self.gains: list[float] = []
        self._n_retries = self._n_unproven = self._n_separating = self._n_blocked = 0
        self._sensitivity: float | None = None  # The largest shift**2 / (gain / objective) of a step.
        self._shift_ahead = 0.0  # How far a probability should still move after the step, if measured.

    def probe(self, point: Point, step: Step, method: Method) -> Point | None:
        """Evaluate the step's end, if it is time to measure how far a step moves the probabilities.

        The first step near the end is measured, and lowers the tolerance as far as they need. So is a step
        that would be the last, unless the forecast of its shift leaves a wide margin.
        """
        objective, goal, share = self._objective, self._goal, abs(step.gain) / point.value
        self._shift_ahead = 0.0
        if goal.exact or goal.is_rough or not NOISE[np.float64] < share < goal.tol * _NEAR_THE_END:
            return None
        is_first, gap = self._sensitivity is None, self._estimate_gap(step, method, self._tol * point.value)
        if self._sensitivity is None:
            if share * _ASSUMED_SENSITIVITY < goal.shift**2:
                return None
        elif gap == math.inf or _SHIFT_MARGIN * self._sensitivity * share < goal.shift**2:
            return None
        theta = objective.least_penalized(step.move(1.0))
        loss, gradient, shift = objective.rows.probe(point.theta, theta)
        # Probabilities move like the root of the gain.
        self._sensitivity = max(self._sensitivity or 1e-200, shift.value**2 / share)
        self._shift_ahead = shift.value * math.sqrt(max(1, gap / abs(step.gain))) if gap < math.inf else 0
        if is_first:
            needed = goal.shift**2 / self._sensitivity / _SHIFT_SAFETY
            self._tol = min(goal.tol, max(needed, goal.tol / _MOST_TIGHTENING))
        return objective.with_penalty(theta, loss, gradient)

    def before_step(self, point: Point, step: Step, method: Method) -> Verdict:
        """Say whether `step` is the last."""
        noise = (UNRESOLVED if method.is_newton else NOISE[np.float64]) * point.value
        resolved = abs(step.gain) > noise
        if resolved and self._estimate_gap(step, method, self._tol * point.value) == math.inf:
            return None
        if resolved and self._shift_ahead > self._goal.shift:
            return None
        if self._is_proven(point):
            return "converged" if self._objective.penalized else self._certify(point, step, method)
        if resolved and method.structure == "diagonal":  # It can miss directions of little curvature.
            return None
        if not (self._goal.exact or self._trusts_hessian(point, method)):
            return "needs better step"
        return self._certify(point, step, method)

    def after_step(self, old: Point, step: Step, new: Point) -> Outcome | None:
        """Note the gain, and say whether the descent has no optimum within reach."""
        objective, stats, gain = self._objective, self._objective.stats, old.value - new.value
        self.gains.append(gain)
        # Outliers whose scores are finer than rounding cut good steps to nothing.
        if objective.n_extreme and step.gain > _SLOPE_TOL * old.value:
            self._n_blocked += gain < _SLOPE_TOL * min(step.gain, old.value)
        if self._n_blocked > _MOST_BLOCKED:
            return "stalled"
        # With so small a total loss, every row gives its own class a probability of at least 0.99.
        separated = new.value * stats.total_weight < 0.01 * stats.least_weight
        return "separable" if separated and not objective.penalized else None

    def why_stuck(self, point: Point, step: Step, method: Method) -> Outcome:
        """Say whether a line search failed because nothing was left to gain, or through rounding."""
        left, allowed = abs(step.gain), self._goal.tol * point.value
        if point.is_float32:  # Its predicted gains can be far too low.
            left = max(100 * left, self._objective.gain_behind_outliers(point))
        else:
            allowed = max(allowed, 1e-10 * point.value)
        if left <= allowed and (method.structure != "diagonal" or self._is_proven(point, allowed)):
            return "converged"
        return "needs float64" if point.is_float32 else "stalled"

    def certify_stuck(self, point: Point, step: Step, method: Method) -> Verdict:
        """Check an end from which there is no going on."""
        if self._objective.penalized and self._is_proven(point):
            return "converged"
        if point.is_float32 and not self._goal.is_rough and self._tol < self._goal.tol:
            return "needs float64"  # The probabilities need more than `why_stuck` has vouched for.
        failure: Outcome = "stalled" if self._objective.penalized else "partly separable"
        verdict = self._certify(point, step, method, stuck=True)
        return verdict or ("needs float64" if point.is_float32 else failure)

    def _estimate_gap(self, step: Step, method: Method, allowed: float) -> float:
        """Estimate the gap after the step from the gains. Infinite unless it is safely under `allowed`."""
        if not 0 <= step.gain <= _LAST_GAIN * allowed:
            return math.inf
        gains, (n_needed, safety) = [*self.gains, step.gain], _WARM_UP[method.structure]
        gap = step.gain
        if len(gains) >= n_needed:
            window, safety = min(max(len(gains) // 4, 1), 10), _SAFETY * max(1, len(gains) / _LONG_DESCENT)
            # A long window is steadier, but one that goes back to a steep fall flatters the rate.
            gap = max(extrapolate(gains, length)[1] for length in (window, (window + 1) // 2))
        return gap if safety * gap <= allowed else math.inf

    def _is_proven(self, point: Point, allowed: float = 0) -> bool:
        """Whether the penalty alone bounds the gap. Twice `allowed` will do, with a step still to come."""
        return self._objective.gap_bound(point) <= 2 * (allowed or self._goal.tol * point.value)

    def _trusts_hessian(self, point: Point, method: Method) -> bool:
        """Whether a small predicted gain can be believed. If not, the method's next step is a better one."""
        if method.value_at_refresh > _STALE * point.value:
            method.age = 0
            return False
        allowed = _LAST_GAIN * self._goal.tol * point.value
        return not isinstance(method.steps, ProximalNewton) or method.steps.confirms(point, allowed)

    def _certify(self, point: Point, step: Step, method: Method, *, stuck: bool = False) -> Verdict:
        """Rule out what looks like convergence and is not: outliers, separated rows and similar classes."""
        objective = self._objective
        if self._goal.is_rough and not objective.outlying.size:
            return "converged"
        if method.is_newton:
            return self._certify_newton(point, step, method)
        if not objective.penalized:
            return "needs newton" if plan_newton(objective.stats) else "unproven"
        if method.misses_coupling and not self._goal.is_rough:
            # Its gains can be tiny far from the optimum, so it goes on until there is a bound on the gap.
            self._n_unproven += 1
            if (stuck or self._n_unproven > _RETRIES_BEFORE_NEWTON) and plan_newton(objective.stats):
                return "needs newton"
            if point.is_float32 if stuck else self._n_unproven <= _MOST_RETRIES:
                return None
        if objective.gain_behind_outliers(point) <= self._goal.tol * point.value:
            return "converged"
        verdict = self._retry()
        if self._n_retries != _RETRIES_BEFORE_NEWTON:
            method.age = 0  # An outlier's curvature falls with every step.
            return verdict
        return (
            "needs float64" if point.is_float32 else "needs newton" if plan_newton(objective.stats) else None
        )

    def _certify_newton(self, point: Point, step: Step, method: Method) -> Outcome | None:
        """If Newton's step makes no probability vanish, twice its gain bounds the gap.

        The linear forecasts q of the new probabilities satisfy the constraints of the dual problem. If they
        are positive, the duality gap is the mean of KL(q, p), at most the squared Newton decrement. Outliers
        and separated rows fail this in every step, and hide the others' curvature until theirs is gone.
        """
        objective = self._objective
        curvature = objective.rows.vanishing_curvature(point.theta, step.move(1.0))
        if curvature > _NEGLIGIBLE or (curvature and not objective.penalized):
            if point.is_float32:
                return "needs float64"
            self._n_separating += curvature <= _NEGLIGIBLE
            return "partly separable" if self._n_separating == _SEPARATING_STEPS else None
        if not objective.penalized and self._has_diverged(point, method):
            return "partly separable"
        # Where columns have their outliers in the same rows, the Hessian's rounding hides their difference.
        allowed = max(self._goal.tol, _SLOPE_TOL) * point.value
        hidden = objective.n_extreme > 1 and objective.gain_behind_outliers(point) > allowed
        return self._retry() if hidden else "converged"

    def _retry(self) -> Outcome | None:
        self._n_retries += 1
        return "stalled" if self._n_retries > _MOST_RETRIES else None

    def _has_diverged(self, point: Point, method: Method) -> bool:
        """Whether some rows are separated so far that the Hessian has lost them.

        Then a column has no curvature, or a ridge at the level of rounding would change their probabilities.
        """
        rows, theta = self._objective.rows, point.theta
        if ((rows.curvature_sums(theta)[1] < _NEGLIGIBLE**2) & (theta != 0))[:-1].any():
            return True
        if point.is_float32:  # Such a Hessian would have raised a PrecisionError.
            return False
        assert isinstance(method.steps, QuasiNewton)
        return rows.probe(theta, theta - method.steps.solve(_ROUNDING_RIDGE * theta))[2].value > 0.1
