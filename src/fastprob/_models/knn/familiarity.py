"""How usual a query is: a conformal p-value of the distance to its nearest training row."""

from typing import Any, NamedTuple

import numpy as np

from fastprob._models.knn.evidence import Neighbors
from fastprob._models.knn.held_out import Source, hold_out
from fastprob._validation.checks import Doubles

# On this many rows, a share of 0.05 has a standard error of 0.005.
_SAMPLED_ROWS = 2048


class NearestDistances(NamedTuple):
    """The distribution of held-out training rows' reduced distances to their nearest other row."""

    reduced: Doubles  # Rising.
    weight_from: Doubles  # Of the rows from each position on, in observations. A last entry is 0.

    @classmethod
    def of(cls, records: Any, all_natural: bool | None) -> "NearestDistances":
        """Rows are held out as in tuning, so a copy is not a row's neighbour, and a natural repeat is."""
        if len(records) < 2:
            return cls(np.empty(0), np.zeros(1))
        held_out = hold_out([Source.leave_one_out(records, all_natural)], _SAMPLED_ROWS, 1, tail=False)
        reduced = held_out.near.reduced[:, 0]
        order = reduced.argsort()
        return cls(reduced[order], np.r_[held_out.weights[order][::-1].cumsum()[::-1], 0])

    def familiarity(self, near: Neighbors) -> Doubles:
        """Return (1 + the weight that lies at least as far) / (1 + all): the query counts as one row more."""
        first_as_far = np.searchsorted(self.reduced, near.reduced[:, 0])
        return (1 + self.weight_from[first_as_far]) / (1 + self.weight_from[0])


def nearest_distances(records: Any, all_natural: bool | None = None) -> NearestDistances:
    """Measure once for each set of records, which never changes."""
    if "nearest_distances" not in vars(records):
        vars(records)["nearest_distances"] = NearestDistances.of(records, all_natural)
    return vars(records)["nearest_distances"]
