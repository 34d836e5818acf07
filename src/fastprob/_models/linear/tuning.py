"""Choosing `lam` by held-out log-likelihood, along a path on which each fit starts from the last."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastprob._estimator.tuning import tuning_curve
from fastprob._models.linear.fitting import Fitter
from fastprob._models.linear.rows import Rows
from fastprob._models.linear.stopping import Goal
from fastprob._validation.checks import Doubles, Floats

_FACTOR = 4.0  # Between neighbours on the path.
_PATH_TOL = 5e-4  # Tighter fits move the choice by under 1%, unless the held-out loss is flat.
_COLUMN_TOL = 2e-3  # Coordinate descent ends far inside its tolerance.
_MOST_STEPS = 12  # In one direction.
_FLAT = 1e-3  # The path ends when a step gains less than this share of the held-out loss.
_RISE = 0.03  # A plateau lies at most this share above the least held-out loss.
_LEAST_ROWS, _FEW_ROWS = 10, 2000


class Tuned(NamedTuple):
    lam: float
    theta: Floats | None  # A fit near `lam`.
    curve: dict[str, np.ndarray]


def seeded_splits(fitter: Fitter, n_folds: int | None) -> tuple[list[tuple[Rows, Rows]], float]:
    """Hold out each of `n_folds`, or else a fifth of the rows, or of few a quarter, twice.

    Also return the number of observations.
    """
    n_rows, total = fitter.stats.n_rows, fitter.stats.total_weight
    if n_folds and n_folds > n_rows:
        raise ValueError(f"cv cannot split these rows: it asks for {n_folds} folds of {n_rows} rows.")
    if not n_folds and max(n_rows, total) < _LEAST_ROWS:
        return [], n_rows
    splits = fitter.rows.folds(
        *((n_folds, n_folds) if n_folds else (5, 1) if n_rows >= _FEW_ROWS else (4, 2))
    )
    sizes = [(train.statistics().n_rows, test.statistics().n_rows) for train, test in splits]
    # A row is on both sides only if its weight counts observations.
    n_observations = max(total, n_rows) if sum(sizes[0]) > n_rows else n_rows
    usable = [split for split, size in zip(splits, sizes, strict=True) if all(size)]
    return usable if n_folds or n_observations >= _LEAST_ROWS else [], n_observations


def tune(
    fitter: Fitter, splits: Sequence[tuple[Rows, Rows]], n_observations: float, original: Fitter
) -> Tuned:
    """Walk downhill from a guess, and end at the vertex of the parabola around the best value.

    The guess comes from the user's own columns, which `original` has.
    """
    guess = _guess(original, n_observations, np.median)
    if not splits:
        return Tuned(guess, None, tuning_curve([], lam=[]))
    path = _Path(fitter, splits, n_observations, guess)
    path.visit(0, start=None)
    # Down to here, the penalty suppresses the narrowest column, and a level path may only be a plateau.
    plateau_end = math.floor(
        math.log(_guess(original, n_observations, np.min), _FACTOR) - math.log(guess, _FACTOR) + 0.5
    )
    for direction in (-1, 1):
        for position in range(
            direction, _MOST_STEPS if direction > 0 else plateau_end - _MOST_STEPS, direction
        ):
            path.visit(position, start=position - direction)
            on_plateau = plateau_end < position < 0 and not path.has_risen(position)
            if path.has_levelled(position, position - direction) and not on_plateau:
                break
        if path.best() != 0:
            break
    positions = sorted(path.losses)
    curve = tuning_curve([path.losses[i] for i in positions], lam=[path.lam(i) for i in positions])
    return Tuned(path.lam(path.vertex()), path.fits[path.best()][0], curve)


def _guess(fitter: Fitter, n_observations: float, typical: Callable[[Doubles], float]) -> float:
    """Return the `lam` of a prior under which the scores vary by a few units, for `typical` columns."""
    stats, settings = fitter.stats, fitter.settings
    varying = fitter.spread[fitter.spread > 0]
    unit = 1.0 if settings.standardize or not len(varying) else min(max(typical(varying), 1e-100), 1e100)
    ridge = max(len(varying), 1) * unit**2 / (8 * n_observations)
    # Where parameters outnumber the rows, the lasso's is near the noise of a slope.
    crowding = min(len(varying) * stats.n_scores / n_observations, 1)
    lasso = (0.1 + 0.9 * crowding) * unit / math.sqrt(n_observations * stats.n_scores)
    return float(1 / ((1 - settings.l1_ratio) / ridge + settings.l1_ratio / lasso))


class _Path:
    """The fits of every split at `lam = guess * _FACTOR**position`."""

    def __init__(
        self, fitter: Fitter, splits: Sequence[tuple[Rows, Rows]], n_observations: float, guess: float
    ) -> None:
        self._fitter, self._guess = fitter, guess
        # Label smoothing by half a row: a sample without a miss does not prove that there are none.
        self._smoothing = 0.5 / n_observations
        self._splits = [(train, train.statistics(), test, test.statistics()) for train, test in splits]
        self.losses: dict[int, float] = {}
        self.fits: dict[int, list[Floats]] = {}

    def lam(self, position: float) -> float:
        return self._guess * _FACTOR**position

    def best(self) -> int:
        """Return the strongest of the values that are as good as any: the safest, and the quickest fit."""
        least = min(self.losses.values())
        return max(position for position, loss in self.losses.items() if loss * (1 - _FLAT) <= least)

    def visit(self, position: int, start: int | None) -> None:
        fitter, losses, weights = self._fitter, [], []
        fits: list[Floats] = []
        goal = Goal(_PATH_TOL, column_tol=_COLUMN_TOL)
        for i, (train, train_stats, test, test_stats) in enumerate(self._splits):
            theta = self.fits[start][i] if start is not None else fits[0] if fits else None
            fits.append(fitter.minimize(train, train_stats, self.lam(position), theta, goal).theta)
            held_out = fitter.transformed(test, test_stats, smoothing=self._smoothing)
            # An outlier's loss has no limit, and would decide alone.
            losses.append((held_out.bulk_loss if len(fitter.outlying) else held_out.loss)(fits[-1]))
            weights.append(test_stats.total_weight)
        self.losses[position] = float(np.average(np.nan_to_num(losses, nan=np.inf), weights=weights))
        self.fits[position] = fits
        self.fits = {i: fits for i, fits in self.fits.items() if i == position or abs(i - self.best()) <= 1}

    def has_levelled(self, position: int, previous: int) -> bool:
        """Whether the step gained next to nothing. A fit without coefficients says nothing of weaker ones."""
        if position < previous and not self.fits[position][0][:-1].any():
            return False
        return self.losses[position] > self.losses[previous] * (1 - _FLAT)

    def has_risen(self, position: int) -> bool:
        return self.losses[position] > min(self.losses.values()) * (1 + _RISE)

    def vertex(self) -> float:
        best = self.best()
        if best - 1 not in self.losses or best + 1 not in self.losses:
            return best
        below, above = (self.losses[best + side] - self.losses[best] for side in (-1, 1))
        bend = below + above
        return best + max(-1, (below - above) / (2 * bend)) if 0 < bend < math.inf else best
