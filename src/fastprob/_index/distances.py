"""From the reduced distances that rank neighbours to distances and soft weights."""

import numpy as np

from fastprob._validation.checks import Doubles


def distances_of(metric: str, rdists: Doubles, out: Doubles | None = None) -> Doubles:
    if metric == "euclidean":
        return np.sqrt(rdists, out=out)
    return np.multiply(rdists, 0.5, out=out) if metric == "cosine" else rdists


def squares_of(metric: str, rdists: Doubles) -> Doubles:
    """Return the d**2 of the soft weights."""
    with np.errstate(over="ignore"):
        return rdists * rdists if metric == "manhattan" else rdists


def rdists_to_weights(
    metric: str, rdists: Doubles, bandwidth: float, log_totals: Doubles, shift: Doubles
) -> None:
    """Overwrite reduced distances with their soft weights, given each query's sum over all rows."""
    with np.errstate(over="ignore", under="ignore"):
        if metric == "manhattan":
            rdists *= rdists
        np.subtract(shift[:, None], rdists, out=rdists)
        rdists /= bandwidth**2
        rdists -= log_totals
        np.exp(rdists, out=rdists)
    # The totals are good to 1e-4 or 1e-9, and the listed terms exact: those must not add up to over 1.
    rdists /= np.maximum(rdists.sum(axis=1, keepdims=True), 1)
