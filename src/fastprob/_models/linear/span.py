"""Wide rows under an L2 penalty, as a square problem with the same optimum.

Let Z be the rows in the units of the penalty. The best coefficients lie in the span of those rows, and the
rows of F, where F F' = Z Z', are their coordinates in an orthonormal basis of it. That holds for any subset
of the rows too, so tuning needs no other span.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._models.linear.curvature import Cholesky
from fastprob._models.linear.fitting import Fitter
from fastprob._models.linear.planner import span_pays
from fastprob._models.linear.shard import Shard, padded_length
from fastprob._native import linear
from fastprob._validation.checks import Doubles, Floats

MOST_ERROR = 1e-2  # Up to here, the span is good for tuning and for a start.
_PROBE_ROWS = 32  # They show whether the columns are correlated.
_ROUNDING = 256 * np.finfo(float).eps  # Of Z Z', as a share of its largest entry.


class RowSpan:
    """`fitter` fits the rows' coordinates in their span."""

    def __init__(
        self, data: TrainingSet, wide: Fitter, advance: Callable[..., None], *, correlated: bool
    ) -> None:
        """Raises FloatingPointError if float64 cannot hold the rows' products."""
        self._X, (self._center, self._scale), n = data.X, wide.penalty_transform(), data.n_rows
        gram = _row_gram(data.X, wide)
        self._largest_weight = (
            1 / n if data.weights is None else float(data.weights.max() / data.weights.sum())
        )
        # Centred rows depend on one another, so the diagonal is raised to just above its rounding.
        self._raised_by = _ROUNDING * gram[0].diagonal().max()
        if not 1e-100 < self._raised_by < 1e100:
            raise FloatingPointError
        self._factor = Cholesky(gram, np.full(n, self._raised_by))
        if not self._factor.least_pivot > 0:
            raise FloatingPointError
        self._coordinates = self._factor.lower_triangle()
        assert isinstance(wide.rows, Shard)
        rows = wide.rows.with_features(self._coordinates)
        self.fitter = Fitter(rows, replace(wide.settings, standardize=False), advance, correlated=correlated)

    def error(self, lam: float) -> float:
        """Estimate, from above, the share by which rounding moves the optimum's value.

        An error E in Z Z' moves it by r' E r / (2 lam). The squares of the weighted residuals r add up to
        at most twice the loss times the largest weight, and the norm of E grows like the root of its order.
        """
        return self._raised_by * len(self._X) ** 0.5 * self._largest_weight / lam

    def widened(self, coefficients: Doubles, intercepts: Doubles) -> tuple[Doubles, Doubles]:
        """Turn a model of the coordinates into one of the user's columns."""
        scores = np.einsum("ij,kj->ki", self._coordinates, coefficients.T.copy(), order="C")
        factors = np.array([self._factor.solve(column) for column in scores])
        wide = np.empty((len(factors), len(self._scale)))
        linear.mix_rows(self._X, self._center, self._scale, factors, wide)
        wide *= self._scale
        intercepts = intercepts - np.einsum("kj,j->k", wide, self._center)
        return wide.T.copy(), intercepts - intercepts.mean() if len(intercepts) > 1 else intercepts


def span_if_quicker(data: TrainingSet, wide: Fitter, advance: Callable[..., None]) -> RowSpan | None:
    stats, lam = wide.stats, wide.settings.lam
    if stats.sparse or wide.settings.l1_ratio or lam == 0 or wide.n_extreme:
        return None
    if not span_pays(stats, correlated=True, tuned=lam is None):  # Then the rows need not be read.
        return None
    data = data.compact()
    correlated = _effective_rank(data.X, wide) < data.n_rows / 2
    if not span_pays(stats, correlated=correlated, tuned=lam is None):
        return None
    try:
        span = RowSpan(data, wide, advance, correlated=correlated)
    except FloatingPointError:
        return None
    return span if lam is None or span.error(lam) <= MOST_ERROR else None


def _row_gram(X: Floats, wide: Fitter) -> Doubles:
    gram = np.zeros((1, padded_length(len(X)), padded_length(len(X))))
    linear.row_gram(X, *wide.penalty_transform(), gram)
    return gram


def _effective_rank(X: Floats, wide: Fitter) -> float:
    """Two rows that are spread evenly over r dimensions have a mean squared cosine of 1 / r."""
    count = min(len(X), _PROBE_ROWS)
    gram = _row_gram(X[np.arange(count) * len(X) // count], wide)[0, :count, :count]
    with np.errstate(all="ignore"):
        return float(count * (count - 1) / 2 / np.square(np.triu(gram, 1) / gram.diagonal().mean()).sum())
