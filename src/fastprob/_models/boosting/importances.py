"""Feature importances: each column's share of the gain, less the part that chance explains."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from fastprob._models.boosting.forest import Forest
from fastprob._tables import Column, sum_by_source
from fastprob._validation.checks import Doubles


def feature_importances(
    forest: Forest, gains: Doubles, n_observations: float, columns: Sequence[Column]
) -> Doubles:
    """Return a share for each of the user's columns, or zeros if nothing was gained.

    `gains` are per unit of weight. Times `n_observations` they are score-test statistics, which by chance
    are chi-squared: with 1 degree of freedom for a cut, and at most k - 1 for a subset of k categories. A
    split counts 1 / (1 + E), where E is how many of the forest's candidate splits would gain as much by
    chance (Bonferroni).
    """
    split_columns = forest.binning.columns[forest.splits["column"]]
    freedoms = np.array([max(1, column.n_categories - 1) for column in columns])[split_columns]
    n_candidates = (len(forest.binning.edges) + len(columns)) * len(gains)
    expected = n_candidates * special.chdtrc(freedoms, gains * n_observations)
    totals = sum_by_source(np.bincount(split_columns, gains / (1 + expected), len(columns)), columns)
    return totals / (totals.sum() or 1.0)
