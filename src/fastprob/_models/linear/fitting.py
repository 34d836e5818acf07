"""From rows in the user's units to an optimum: the transform, the first guess, and the float type."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastprob._models.linear.columns import OUTLIER_RATIO, Bulk, measure_bulk
from fastprob._models.linear.curvature import PrecisionError
from fastprob._models.linear.objective import Objective, Point, dot
from fastprob._models.linear.planner import columns_pay, is_small
from fastprob._models.linear.rows import DataStatistics, Moments, Rows, Transform
from fastprob._models.linear.shard import Shard
from fastprob._models.linear.solver import Solver
from fastprob._models.linear.stopping import Goal, Outcome
from fastprob._models.linear.working_set import ColumnDescent
from fastprob._validation.checks import Doubles, Floats, Indices

_MOMENT_ROWS, _CACHED_ENTRIES = 2048, 1 << 21  # Above that many entries, a sample of rows sets the transform.
_EXTREME_RATIO = 100  # A deviation of this many times the bulk's takes float64 and Newton's method.
_OUTLIER_UNITS = 2  # Of the bulk's spread: the geometric mean of 1 and OUTLIER_RATIO.
_PINNED = 1000  # Outliers that give a column this many times its bulk's curvature decide its coefficient.
_FAINT_RIDGE = 1e-7  # In standard units. It stops the score of a separated row near 15.
_SHIFT, _SHIFT_TOL = 2e-3, 5e-5  # How far a probability may end from the optimum's, at this tolerance.
_THINNING, _LEAST_THINNED_ROWS = 8, 3000  # A fit on every 8th row comes first, if there are that many.
_ROUGH_TOL = 1e-2  # For that fit.
_FLOAT32_TOL = 1e-6  # float32 arithmetic can reach this.
_FLOAT32_SLOPE = 1e-5  # The rounding of a slope.
_TOL_PER_SHIFT = (
    1.5e-3  # Coordinate descent leaves a shift of up to 80 times its tolerance, as seen on words.
)
_MOST_COLUMN_STEPS = 200  # Then, or at half of max_iter, the solver takes over from coordinate descent.
_CORRELATED_RATE = 0.95  # The share of the gap that a step on the diagonal leaves, for correlated columns.


@dataclass(frozen=True)
class Settings:
    lam: float | None  # None: to be tuned.
    l1_ratio: float
    standardize: bool
    fit_intercept: bool
    tol: float
    max_iter: int


class Solution(NamedTuple):
    theta: Floats
    n_iter: int
    outcome: Outcome


class Fitter:
    """Fits the rows or subsets of them, all transformed alike. Raises FloatingPointError if not finite."""

    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        advance: Callable[..., None],
        *,
        correlated: bool = False,
        many_fits: bool = False,
    ) -> None:
        """`correlated` says that the columns are known to be, which slows the diagonal method."""
        self.rows, self.settings, self.stats = rows, settings, rows.statistics()
        self.exact = is_small(self.stats)
        self._advance, self._diagonal_rate = advance, _CORRELATED_RATE if correlated else 0.0
        # Where the penalty outweighs a column, the transform need not magnify that column.
        ridge = 0 if settings.standardize else (settings.lam or 0) * (1 - settings.l1_ratio)
        self._floor, self._least_ridge = (10 * ridge) ** 0.5, 0.0
        self._many_fits = many_fits or settings.lam is None
        self._by_columns = (
            settings.l1_ratio > 0 and isinstance(rows, Shard) and columns_pay(self.stats, many_fits=many_fits)
        )
        self._descent: ColumnDescent | None = None
        self._measure()
        self._set_transform()
        # Of the columns in the penalty, if they are not the deviations.
        self.units = self._tuned_units() if settings.lam is None and settings.standardize else None

    def _measure(self) -> None:
        """Set the moments. Those of a sample will do, until the first pass over all rows replaces them."""
        stats, step = self.stats, self.stats.n_rows // _MOMENT_ROWS
        self._has_all_moments = False
        needs_all = stats.sparse or self._many_fits or self._by_columns
        if stats.n_entries > _CACHED_ENTRIES and step > 1 and not needs_all:
            self._adopt(self.rows.thinned(step).moments())
            mean, deviation = self.moments.mean, self.moments.deviation
            # Without an intercept that pass does not centre, and a far column's variance would cancel.
            near = self.settings.fit_intercept or (np.abs(mean) <= 10 * deviation).all()
            if self.moments.weight and near and (deviation.all() or self._floor) and not self.n_extreme:
                return
        self._adopt(self.rows.moments())
        self._has_all_moments = True

    def _adopt(self, moments: Moments, *, anew: bool = True) -> None:
        """Keep the moments, and find the columns that are constant but for rounding, or have outliers."""
        if anew or (moments.deviation / OUTLIER_RATIO > self._bulk.spread).any():
            self._bulk: Bulk = measure_bulk(self.rows, self.stats, moments.deviation)
        bulk, deviation = self._bulk, moments.deviation
        deviation = np.where(deviation > bulk.rounding * np.abs(moments.mean), deviation, 0)
        self.moments = replace(moments, deviation=deviation)
        self.outlying, self.n_extreme = (
            bulk.exceeded(deviation, OUTLIER_RATIO),
            len(bulk.exceeded(deviation, _EXTREME_RATIO)),
        )
        self.spread = deviation.copy()  # Without outliers, as far as their squares stay finite.
        self.spread[self.outlying] = np.maximum(bulk.spread[self.outlying], 1e-100 * deviation[self.outlying])

    def _set_transform(self) -> None:
        """Centre and scale each column by its bulk, where the curvature lies once its outliers are fitted."""
        settings, mean, deviation = self.settings, self.moments.mean.copy(), self.spread
        mean[self.outlying] = self._bulk.center[self.outlying]
        centred = settings.fit_intercept and not self.stats.sparse
        # Rounded, so that float32 arithmetic on float32 rows uses the very same centre.
        self._center = _near_float32(mean, deviation) if centred else np.zeros_like(mean)
        spread = np.hypot(deviation if settings.fit_intercept else np.hypot(mean, deviation), self._floor)
        # A constant column drops out. Beside a free intercept its best coefficient is 0.
        useless = (spread < 1e-300) | (settings.fit_intercept and self._has_all_moments) & (deviation == 0)
        self._scale = _near_float32(1 / np.where(useless, np.inf, spread), 0)
        off_center = (np.abs(mean - self._center) * self._scale > 30).any()
        subnormal = self._scale.max() > 1e30  # float32 arithmetic reads such values as 0.
        float64 = self.exact or settings.tol < _FLOAT32_TOL or off_center or subnormal or self.n_extreme
        self._dtype: type[np.floating] = np.float64 if float64 else np.float32

    def _tuned_units(self) -> Doubles:
        """Return the deviations, as they would be if no column had outliers or were mostly one value.

        A column that leaves its mode in a share f of the rows has 2 sqrt(f (1 - f)) of the deviation that it
        would have at f = 1 / 2. So every dummy gets the unit 1 / 2, and a rare one no weaker a penalty.
        """
        bulk, total = self._bulk, self.stats.total_weight
        tied = 3 * bulk.n_ties > bulk.n_gaps
        at_mode = self.rows.weight_at(np.where(tied, bulk.median, np.nan)) / total if tied.any() else 0.0
        share = np.clip(1 - at_mode, self.stats.least_weight / total + 1e-300, None).clip(max=0.5)
        units = self.moments.deviation / (2 * np.sqrt(share * (1 - share)))
        outlying = bulk.exceeded(units, OUTLIER_RATIO)
        units[outlying] = np.maximum(_OUTLIER_UNITS * bulk.spread[outlying], 1e-100 * units[outlying])
        return units

    def fit(self, lam: float, theta: Floats | None = None, *, on_path: bool = False) -> Solution:
        """Fit all the rows to the asked tolerance. `on_path`, coordinate descent heeds only the objective."""
        tol, shift = self.settings.tol, _SHIFT * (self.settings.tol / _SHIFT_TOL) ** 0.5
        column_tol = tol if on_path and not self.exact else min(tol, _TOL_PER_SHIFT * shift)
        goal = Goal(max(tol**2, 1e-20) if self.exact else tol, shift, column_tol=column_tol)
        solution = self.minimize(self.rows, self.stats, lam, theta, goal)
        if solution.outcome == "partly separable":
            # On the way to infinity the coefficients are arbitrary, and may be huge.
            self._least_ridge, self._dtype = _FAINT_RIDGE, np.float64
            start = self._constant_model(self.stats)
            held = self.minimize(self.rows, self.stats, lam, start, goal._replace(by_newton=True))
            return solution._replace(theta=held.theta)
        return solution

    def pinned_columns(self, theta: Floats) -> Indices:
        """Return the columns whose coefficients are decided by outliers that go against the other rows."""
        if not self.n_extreme:
            return self.outlying[:0]
        _, second = self.transformed(self.rows, self.stats).curvature_sums(theta.astype(self._dtype))
        return self.outlying[second[self.outlying].sum(axis=1) > _PINNED * max(second[-1].sum(), 0.1)]

    def transformed(self, rows: Rows, stats: DataStatistics, *, smoothing: float = 0) -> Rows:
        """Transform some rows, with label `smoothing`. Without it, an absent class gets half a row."""
        return rows.transformed(self._transform(stats, smoothing))

    def _transform(self, stats: DataStatistics, smoothing: float = 0) -> Transform:
        total, n_classes = stats.total_weight, len(stats.class_totals)
        absent = stats.class_totals == 0
        pseudo_count = 0.5 * min(1, total / stats.n_rows)
        prior = (
            smoothing / n_classes
            if smoothing
            else pseudo_count / (total + pseudo_count * absent.sum()) * absent
        )
        bias = float(self.settings.fit_intercept)
        return Transform(self._center, self._scale, bias, self._dtype, prior + np.zeros(n_classes), total)

    def steepest_slope(self) -> float:
        """Return the least L1 penalty that leaves no coefficient, with room for rounding."""
        transform = replace(self._transform(self.stats), dtype=np.float64)
        _, gradient = self.rows.transformed(transform).loss_and_gradient(self._constant_model(self.stats))
        units = self._scale * self.penalty_units()
        return (1 + _FLOAT32_SLOPE) * float(
            (np.abs(gradient[:-1]).max(axis=1)[units > 0] / units[units > 0]).max(initial=0)
        )

    def minimize(
        self, rows: Rows, stats: DataStatistics, lam: float, theta: Floats | None, goal: Goal
    ) -> Solution:
        """Fit some of the rows, in float32 until that overflows or proves too coarse, and then in float64."""
        n_iter, goal = 0, goal._replace(exact=self.exact)
        if self._by_columns and lam and not self.n_extreme:
            theta, n_iter, converged = self._descend_columns(rows, stats, lam, theta, goal)
            if converged:
                return Solution(theta, n_iter, "converged")
            self._by_columns, self._descent = False, None
        theta = self._first_guess(rows, stats, lam) if theta is None else theta
        while True:
            try:
                objective, point = self._start(rows, stats, lam, theta.astype(self._dtype, order="C"))
                solver = Solver(objective, point, goal, self._diagonal_rate)
                try:
                    outcome = solver.minimize(self.settings.max_iter - n_iter, self._advance)
                except PrecisionError:
                    outcome = "needs float64"
                theta, n_iter, self._diagonal_rate = (
                    solver.theta,
                    n_iter + solver.n_iter,
                    solver.diagonal_rate,
                )
                if outcome != "needs float64":
                    return Solution(theta, n_iter, outcome)
            except FloatingPointError:
                if self._dtype is np.float64:
                    raise
            self._dtype = np.float64

    def _descend_columns(
        self, rows: Rows, stats: DataStatistics, lam: float, theta: Floats | None, goal: Goal
    ) -> tuple[Floats, int, bool]:
        assert isinstance(self.rows, Shard)
        assert isinstance(rows, Shard)
        transform = self._transform(stats)
        self._descent = self._descent or ColumnDescent(self.rows, transform)
        start = self._constant_model(stats) if theta is None else theta
        max_iter = min(self.settings.max_iter // 2, _MOST_COLUMN_STEPS)
        return self._descent.minimize(
            rows,
            transform,
            *self._penalties(lam),
            start,
            goal.column_tol or goal.tol,
            max_iter,
            self._advance,
        )

    def _start(self, rows: Rows, stats: DataStatistics, lam: float, theta: Floats) -> tuple[Objective, Point]:
        transformed = self.transformed(rows, stats)
        if rows is self.rows and not self._has_all_moments:
            loss, gradient, moments = transformed.with_moments(theta)
            self._adopt(moments, anew=False)
            self._has_all_moments = True
            if self.n_extreme:  # The sample had missed the outliers.
                self._set_transform()
                return self._start(rows, stats, lam, self._constant_model(stats))
        else:
            loss, gradient = transformed.loss_and_gradient(theta)
        objective = self.objective(transformed, stats, lam)
        point = objective.with_penalty(theta, loss, gradient)
        if not np.isfinite(point.value + dot(gradient, gradient)):
            raise FloatingPointError
        # A guess from other rows can be far off. Having no coefficients at all is never that bad.
        if point.value > 1.01 * np.log(len(stats.class_totals)) and theta[:-1].any():
            point = objective.at(self._constant_model(stats).astype(self._dtype))
        return objective, point

    def _penalties(self, lam: float) -> tuple[Doubles, Doubles]:
        """Return the L1 and the L2 penalty of each row of theta."""
        l1_ratio, units = self.settings.l1_ratio, np.append(self._scale * self.penalty_units(), 0)
        most = np.finfo(self._dtype).max ** 0.75
        with np.errstate(over="ignore"):
            ridge = np.square((lam * (1 - l1_ratio)) ** 0.5 * units)
            return np.minimum(lam * l1_ratio * units, most), np.minimum(ridge, most)

    def objective(self, rows: Rows, stats: DataStatistics, lam: float) -> Objective:
        lasso, ridge = (penalty.astype(self._dtype) for penalty in self._penalties(lam))
        ridge[:-1] += self._least_ridge
        outlying = self.outlying[self._scale[self.outlying] > 0]
        bulk_variance = (self.spread[outlying] * self._scale[outlying]) ** 2
        penalized = lam > 0 or self._least_ridge > 0
        l1 = lasso[:, None] if lam * self.settings.l1_ratio else None
        return Objective(rows, stats, ridge, l1, penalized, outlying, bulk_variance, self.n_extreme)

    def penalty_units(self) -> Doubles:
        """Return what each coefficient is multiplied by in the penalty."""
        units = self.moments.deviation if self.units is None else self.units
        return np.where((units > 0) & self.settings.standardize, units, 1)

    def penalty_transform(self) -> tuple[Doubles, Doubles]:
        """Return the centre and the scale under which the penalty treats all columns alike."""
        return self.moments.mean * self.settings.fit_intercept, 1 / self.penalty_units()

    def _constant_model(self, stats: DataStatistics) -> Doubles:
        theta = np.zeros((stats.n_columns + 1, stats.n_scores))
        if self.settings.fit_intercept:
            shares = stats.class_totals / stats.total_weight
            logs = np.log(np.where(shares > 0, shares, 0.5 / stats.n_rows))
            theta[-1] = logs[1] - logs[0] if stats.n_scores == 1 else logs - logs.mean()
        return theta

    def _first_guess(self, rows: Rows, stats: DataStatistics, lam: float) -> Floats:
        """Fit a sample of the rows roughly: the early iterations need no more."""
        n_thinned = stats.n_rows // _THINNING
        rarest = stats.class_totals.min() / stats.total_weight
        enough = n_thinned >= max(_LEAST_THINNED_ROWS, 8 * stats.n_columns) and rarest * n_thinned >= 30
        if self.exact or stats.sparse or self.n_extreme or not enough:
            return self._constant_model(stats)
        sample = rows.thinned(_THINNING)
        # The same prior belief weighs more against fewer rows.
        lam *= _THINNING ** (1 - self.settings.l1_ratio / 2)
        solution = self.minimize(sample, sample.statistics(), lam, None, Goal(_ROUGH_TOL))
        return solution.theta if solution.outcome == "converged" else self._constant_model(stats)

    def to_user_units(self, theta: Floats) -> tuple[Doubles, Doubles]:
        """Return the coefficients (columns, scores) and the intercepts."""
        coefficients = theta[:-1] * self._scale[:, None]
        coefficients += 0.0  # No negative zeros.
        intercepts = theta[-1] - np.einsum("j,jk->k", self._center, coefficients)
        return coefficients, intercepts - intercepts.mean() if len(intercepts) > 1 else intercepts

    def from_user_units(self, coefficients: Doubles, intercepts: Doubles) -> Doubles:
        scale = np.where(self._scale > 0, self._scale, np.inf)
        last = intercepts + np.einsum("j,jk->k", self._center, coefficients)
        theta = np.vstack([coefficients / scale[:, None], last * self.settings.fit_intercept])
        if theta.shape[1] > 1 and not (self.settings.l1_ratio and self.settings.lam != 0):
            theta -= theta.mean(axis=1, keepdims=True)
        return theta


def _near_float32(values: Doubles, slack: Doubles | float) -> Doubles:
    """Round to 24 bits, but not where that would move a value by more than a nonzero `slack`."""
    fractions, exponents = np.frexp(values)
    rounded = np.ldexp(fractions.astype(np.float32), exponents, dtype=np.float64)
    return np.where((np.abs(rounded - values) > 16 * slack) & (slack > 0), values, rounded)
