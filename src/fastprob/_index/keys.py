"""From the keys that rank neighbours to what users see."""

import numpy as np

from fastprob._validation.checks import Doubles


def distances_of(metric: str, keys: Doubles, out: Doubles | None = None) -> Doubles:
    if metric == "euclidean":
        return np.sqrt(keys, out=out)
    return np.multiply(keys, 0.5, out=out) if metric == "cosine" else keys


def squares_of(metric: str, keys: Doubles) -> Doubles:
    """Return the d**2 of the soft weights."""
    with np.errstate(over="ignore"):
        return keys * keys if metric == "manhattan" else keys


def keys_to_weights(
    metric: str, keys: Doubles, bandwidth: float, log_totals: Doubles, shift: Doubles
) -> None:
    """Overwrite keys with their soft weights, given each query's sum over all rows."""
    with np.errstate(over="ignore", under="ignore"):
        if metric == "manhattan":
            keys *= keys
        np.subtract(shift[:, None], keys, out=keys)
        keys /= bandwidth**2
        keys -= log_totals
        np.exp(keys, out=keys)
    # The totals are good to 1e-4 or 1e-9, and the listed terms exact: those must not add up to over 1.
    keys /= np.maximum(keys.sum(axis=1, keepdims=True), 1)
