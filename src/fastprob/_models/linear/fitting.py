"""From rows in the user's units to an optimum: the frame, the first guess, and the float type."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastprob._models.linear.columns import SPIKY, Bulk
from fastprob._models.linear.curvature import is_small
from fastprob._models.linear.objective import Objective, Point, dot
from fastprob._models.linear.rows import Census, Frame, Moments, Rows
from fastprob._models.linear.solver import Solution, Solver
from fastprob._models.linear.stopping import Goal
from fastprob._validation.checks import Doubles, Floats, Indices

_MOMENT_ROWS, _CACHED_ENTRIES = 2048, 1 << 21  # Above that many entries, a sample of rows sets the frame.
_WILD = 100  # A deviation of this many times the bulk's takes float64 and Newton's method.
_SPIKY_UNITS = 2  # Of the bulk's spread: half way, in logs, to the deviation at which a column is spiky.
_PINNED = 1000  # Outliers that give a column this many times its bulk's curvature decide its coefficient.
_FAINT_RIDGE = 1e-7  # In standard units. It stops the score of a separated row near 15.
_SHIFT, _SHIFT_TOL = 2e-3, 5e-5  # How far a probability may end from the optimum's, at this tolerance.
_THINNING, _LEAST_THINNED_ROWS = 8, 3000  # A fit on every 8th row comes first, if there are that many.
_ROUGH_TOL = 1e-2  # For that fit.
_NARROW_TOL = 1e-6  # float32 arithmetic can reach this.


@dataclass(frozen=True)
class Settings:
    lam: float | None  # None: to be tuned.
    l1_ratio: float
    standardize: bool
    fit_intercept: bool
    tol: float
    max_iter: int


class Fitter:
    """Fits the rows, or subsets of them, in one frame. Raises FloatingPointError if they are not finite."""

    def __init__(
        self, rows: Rows, settings: Settings, advance: Callable[..., None], *, correlated: bool = False
    ) -> None:
        """`correlated` says that the columns are known to be, which slows the diagonal method."""
        self.rows, self.settings, self.census = rows, settings, rows.census()
        self.exact = is_small(self.census)
        self._solver = Solver(advance, correlated=correlated)
        # Where the penalty outweighs a column, the frame need not magnify that column.
        ridge = 0 if settings.standardize else (settings.lam or 0) * (1 - settings.l1_ratio)
        self._floor, self._least_ridge = (10 * ridge) ** 0.5, 0.0
        self._measure()
        self._set_frame()
        self._units = self._tuned_units() if settings.lam is None and settings.standardize else None

    def _measure(self) -> None:
        """Set the moments. Those of a sample will do, until the first pass over all rows replaces them."""
        census, step = self.census, self.census.n_rows // _MOMENT_ROWS
        self._surveyed = False
        if (
            census.n_entries > _CACHED_ENTRIES
            and step > 1
            and not census.sparse
            and self.settings.lam is not None
        ):
            self._adopt(self.rows.thinned(step).moments())
            mean, deviation = self.moments.mean, self.moments.deviation
            # Without an intercept that pass does not centre, and a far column's variance would cancel.
            near = self.settings.fit_intercept or (np.abs(mean) <= 10 * deviation).all()
            if self.moments.weight and near and (deviation.all() or self._floor) and not self.n_wild:
                return
        self._adopt(self.rows.moments())
        self._surveyed = True

    def _adopt(self, moments: Moments, *, anew: bool = True) -> None:
        """Keep the moments, and find the columns that are constant but for rounding, or have outliers."""
        if anew or (moments.deviation / SPIKY > self._bulk.spread).any():
            self._bulk: Bulk = self.rows.bulk(moments.deviation)
        bulk, deviation = self._bulk, moments.deviation
        deviation = np.where(deviation > bulk.rounding * np.abs(moments.mean), deviation, 0)
        self.moments = replace(moments, deviation=deviation)
        self.spiky, self.n_wild = bulk.outdone(deviation, SPIKY), len(bulk.outdone(deviation, _WILD))
        self.spread = deviation.copy()  # Without outliers, as far as their squares stay finite.
        self.spread[self.spiky] = np.maximum(bulk.spread[self.spiky], 1e-100 * deviation[self.spiky])

    def _set_frame(self) -> None:
        """Centre and scale each column by its bulk, where the curvature lies once its outliers are fitted."""
        settings, mean, deviation = self.settings, self.moments.mean.copy(), self.spread
        mean[self.spiky] = self._bulk.center[self.spiky]
        centred = settings.fit_intercept and not self.census.sparse
        # Rounded, so that float32 arithmetic on float32 rows uses the very same centre.
        self._center = _near_float32(mean, deviation) if centred else np.zeros_like(mean)
        spread = np.hypot(deviation if settings.fit_intercept else np.hypot(mean, deviation), self._floor)
        # A constant column drops out. Beside a free intercept its best coefficient is 0.
        useless = (spread < 1e-300) | (settings.fit_intercept and self._surveyed) & (deviation == 0)
        self._scale = _near_float32(1 / np.where(useless, np.inf, spread), 0)
        off_center = (np.abs(mean - self._center) * self._scale > 30).any()
        subnormal = self._scale.max() > 1e30  # float32 arithmetic reads such values as 0.
        wide = self.exact or settings.tol < _NARROW_TOL or off_center or subnormal or self.n_wild
        self._dtype: type[np.floating] = np.float64 if wide else np.float32

    def _tuned_units(self) -> Doubles:
        """Return the deviations, as they would be if no column had outliers or were mostly one value.

        A column that leaves its mode in a share f of the rows has 2 sqrt(f (1 - f)) of the deviation that it
        would have at f = 1 / 2. So every dummy gets the unit 1 / 2, and a rare one no weaker a penalty.
        """
        bulk, total = self._bulk, self.census.total_weight
        tied = 3 * bulk.n_ties > bulk.n_gaps
        at_mode = self.rows.weight_at(np.where(tied, bulk.median, np.nan)) / total if tied.any() else 0.0
        share = np.clip(1 - at_mode, self.census.least_weight / total + 1e-300, None).clip(max=0.5)
        units = self.moments.deviation / (2 * np.sqrt(share * (1 - share)))
        spiky = bulk.outdone(units, SPIKY)
        units[spiky] = np.maximum(_SPIKY_UNITS * bulk.spread[spiky], 1e-100 * units[spiky])
        return units

    def fit(self, lam: float, theta: Floats | None = None) -> Solution:
        """Fit all the rows to the asked tolerance."""
        tol = max(self.settings.tol**2, 1e-20) if self.exact else self.settings.tol
        goal = Goal(tol, _SHIFT * (self.settings.tol / _SHIFT_TOL) ** 0.5)
        solution = self.minimize(self.rows, self.census, lam, theta, goal)
        if solution.outcome == "partly separable":
            # On the way to infinity the coefficients are arbitrary, and may be huge.
            self._least_ridge, self._dtype = _FAINT_RIDGE, np.float64
            start = self._constant_model(self.census)
            held = self.minimize(self.rows, self.census, lam, start, goal._replace(by_newton=True))
            return solution._replace(theta=held.theta)
        return solution

    def pinned_columns(self, theta: Floats) -> Indices:
        """Return the columns whose coefficients are decided by outliers that go against the other rows."""
        if not self.n_wild:
            return self.spiky[:0]
        _, second = self.framed(self.rows, self.census).curvature_sums(theta.astype(self._dtype))
        return self.spiky[second[self.spiky].sum(axis=1) > _PINNED * max(second[-1].sum(), 0.1)]

    def framed(self, rows: Rows, census: Census, *, doubt: float = 0) -> Rows:
        """Frame some rows. A label is random with the chance `doubt`; an absent class gets half a row."""
        total, n_classes = census.total_weight, len(census.class_totals)
        absent = census.class_totals == 0
        pseudo_count = 0.5 * min(1, total / census.n_rows)
        prior = doubt / n_classes if doubt else pseudo_count / (total + pseudo_count * absent.sum()) * absent
        bias = float(self.settings.fit_intercept)
        frame = Frame(self._center, self._scale, bias, self._dtype, prior + np.zeros(n_classes), total)
        return rows.framed(frame)

    def minimize(self, rows: Rows, census: Census, lam: float, theta: Floats | None, goal: Goal) -> Solution:
        """Fit some of the rows, in float32 as far as that goes."""
        theta = self._first_guess(rows, census, lam) if theta is None else theta
        n_iter = 0
        while True:
            try:
                objective, point = self._start(rows, census, lam, theta.astype(self._dtype, order="C"))
                n_left = self.settings.max_iter - n_iter
                theta, n_more, outcome = self._solver.minimize(
                    objective, point, goal, n_left, exact=self.exact
                )
                n_iter += n_more
                if outcome != "too narrow":
                    return Solution(theta, n_iter, outcome)
            except FloatingPointError:
                if self._dtype is np.float64:
                    raise
            self._dtype = np.float64

    def _start(self, rows: Rows, census: Census, lam: float, theta: Floats) -> tuple[Objective, Point]:
        framed = self.framed(rows, census)
        if rows is self.rows and not self._surveyed:
            loss, gradient, moments = framed.survey(theta)
            self._adopt(moments, anew=False)
            self._surveyed = True
            if self.n_wild:  # The sample had missed the outliers.
                self._set_frame()
                return self._start(rows, census, lam, self._constant_model(census))
        else:
            loss, gradient = framed.loss_and_gradient(theta)
        objective = self._objective(framed, census, lam)
        point = objective.with_penalty(theta, loss, gradient)
        if not np.isfinite(point.value + dot(gradient, gradient)):
            raise FloatingPointError
        # A guess from other rows can be far off. Having no coefficients at all is never that bad.
        if point.value > 1.01 * np.log(len(census.class_totals)) and theta[:-1].any():
            point = objective.at(self._constant_model(census).astype(self._dtype))
        return objective, point

    def _objective(self, rows: Rows, census: Census, lam: float) -> Objective:
        l1_ratio, units = self.settings.l1_ratio, np.append(self._scale * self.penalty_units(), 0)
        most = np.finfo(self._dtype).max ** 0.75
        with np.errstate(over="ignore"):
            ridge = np.minimum(np.square((lam * (1 - l1_ratio)) ** 0.5 * units), most).astype(self._dtype)
            lasso = np.minimum(lam * l1_ratio * units, most).astype(self._dtype)[:, None]
        ridge[:-1] += self._least_ridge
        spiky = self.spiky[self._scale[self.spiky] > 0]
        bulk_variance = (self.spread[spiky] * self._scale[spiky]) ** 2
        penalized = lam > 0 or self._least_ridge > 0
        return Objective(
            rows,
            census,
            ridge,
            lasso if lam * l1_ratio else None,
            penalized,
            spiky,
            bulk_variance,
            self.n_wild,
        )

    def penalty_units(self) -> Doubles:
        """Return what each coefficient is multiplied by in the penalty."""
        units = self.moments.deviation if self._units is None else self._units
        return np.where((units > 0) & self.settings.standardize, units, 1)

    def _constant_model(self, census: Census) -> Doubles:
        theta = np.zeros((census.n_columns + 1, census.n_scores))
        if self.settings.fit_intercept:
            shares = census.class_totals / census.total_weight
            logs = np.log(np.where(shares > 0, shares, 0.5 / census.n_rows))
            theta[-1] = logs[1] - logs[0] if census.n_scores == 1 else logs - logs.mean()
        return theta

    def _first_guess(self, rows: Rows, census: Census, lam: float) -> Floats:
        """Fit a sample of the rows roughly: the early iterations need no more."""
        n_thinned = census.n_rows // _THINNING
        rarest = census.class_totals.min() / census.total_weight
        enough = n_thinned >= max(_LEAST_THINNED_ROWS, 8 * census.n_columns) and rarest * n_thinned >= 30
        if self.exact or census.sparse or self.n_wild or not enough:
            return self._constant_model(census)
        sample = rows.thinned(_THINNING)
        # The same prior belief weighs more against fewer rows.
        lam *= _THINNING ** (1 - self.settings.l1_ratio / 2)
        solution = self.minimize(sample, sample.census(), lam, None, Goal(_ROUGH_TOL))
        return solution.theta if solution.outcome == "converged" else self._constant_model(census)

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
