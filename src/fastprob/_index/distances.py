"""From the reduced distances that rank neighbours to distances and soft weights."""

import math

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


def rdist_limit(metric: str, radius: float) -> float:
    """Return the largest reduced distance that `distances_of` turns into at most `radius`."""
    radius += 0.0  # C orders -0 before 0.
    if metric != "euclidean":
        return 2 * radius if metric == "cosine" else radius
    limit = radius * radius
    while math.sqrt(limit) > radius:
        limit = math.nextafter(limit, 0)
    while limit < math.inf and math.sqrt(math.nextafter(limit, math.inf)) <= radius:
        limit = math.nextafter(limit, math.inf)
    return limit
