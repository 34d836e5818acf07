"""Fits with an L1 penalty that read only the columns that may matter (Johnson and Guestrin, 2015).

Coordinate descent fits a working set: the parameters that are not 0, and those nearest to leaving it. One
product with all the columns then shows whether any other should move.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastprob._models.linear.rows import Transform
from fastprob._models.linear.shard import Shard
from fastprob._native import linear
from fastprob._validation.checks import Doubles, Floats, Indices

_LEAST_ROOM = 100  # A working set takes this many parameters at 0, or as many as are not.
_NEAR = 0.7  # Of the penalty. One with less slope is left out.
_FAR, _ROUGH_TOL = 1.5, 0.01  # A working set that leaves out a slope of so many penalties is fitted roughly.
_MOST_SWEEPS = 3000  # A fit that needs more has columns too collinear for coordinate descent.


@dataclass
class _Part:
    """Some rows, as weights on all the rows of the columns."""

    weights: Floats
    targets: Floats
    slopes: Floats | None = None  # The sizes of the gradient at the last fit, (scores, columns).


class ColumnDescent:
    """Holds one transformed copy of the rows, by columns, for fits of them and of their subsets."""

    def __init__(self, whole: Shard, transform: Transform) -> None:
        self._whole, self._columns, self._has_bias = whole, whole.columns(transform), bool(transform.bias)
        self._parts: dict[Shard, _Part] = {}

    def minimize(
        self,
        rows: Shard,
        transform: Transform,
        lasso: Doubles,
        ridge: Doubles,
        theta: Floats,
        tol: float,
        max_iter: int,
        advance: Callable[..., None],
    ) -> tuple[Floats, int, bool]:
        """Return the parameters, the number of Newton steps, and whether the gap is within `tol`."""
        if rows not in self._parts:
            self._parts[rows] = _Part(*rows.labels_among(self._whole, transform))
        part, parameters = self._parts[rows], np.array(theta.T, np.float64, order="C")
        residuals, n_steps, n_sweeps = np.empty_like(part.targets), 0, 0
        aim, room = np.inf, _LEAST_ROOM
        while True:
            chosen = parameters != 0
            if part.slopes is not None:
                room = max(room, int(np.count_nonzero(chosen)))
                aim = tol if _add_nearest(chosen, part.slopes, lasso[:-1], room) else max(tol, _ROUGH_TOL)
                room *= 2
            chosen[:, -1] = self._has_bias
            working = np.flatnonzero(chosen)
            result = linear.lasso_descent(
                self._columns, part.weights, part.targets, lasso, ridge, self._has_bias, working,
                aim, max_iter - n_steps, _MOST_SWEEPS - n_sweeps, parameters, residuals,
            )  # fmt: skip
            n_steps, n_sweeps = n_steps + result["n_steps"], n_sweeps + result["n_sweeps"]
            if not np.isfinite(result["value"] + result["gap"]):
                return theta, n_steps, False
            advance(objective=result["value"])
            part.slopes = self._slopes(residuals)
            missed = np.flatnonzero((part.slopes > lasso[:-1]) > chosen[:, :-1])
            excess = part.slopes.ravel()[missed] - lasso[missed % part.slopes.shape[1]]
            gap = result["gap"] + (excess * (result["typical"] + excess / result["mass"])).sum()
            converged = gap <= tol * result["value"]
            if converged or n_steps >= max_iter or n_sweeps >= _MOST_SWEEPS:
                return parameters.T.astype(transform.dtype, order="C"), max(n_steps, 1), converged

    def _slopes(self, residuals: Floats) -> Floats:
        columns: Any = self._columns
        if isinstance(columns, np.ndarray):
            products = np.empty((len(residuals), len(columns)), residuals.dtype)
            linear.column_products(columns, residuals, products)
            return np.abs(products, out=products)
        products = np.empty((columns.shape[0], len(residuals)), residuals.dtype)
        linear.sparse_product(columns, None, np.ascontiguousarray(residuals.T), 1, products, True, False)
        return np.abs(products.T, order="C")


def _add_nearest(chosen: np.ndarray, slopes: Floats, lasso: Doubles, room: int) -> bool:
    """Choose up to `room` more parameters by their slopes. Say whether that takes all the steep ones."""
    near: Indices = np.flatnonzero((slopes > _NEAR * lasso) > chosen[:, :-1])
    scores, columns = np.divmod(near, len(lasso))
    complete = True
    if len(near) > room:
        ratios = slopes.ravel()[near] / lasso[columns]
        order = np.argpartition(-ratios, room)
        scores, columns, complete = scores[order[:room]], columns[order[:room]], ratios[order[room]] <= _FAR
    chosen[scores, columns] = True
    return complete
