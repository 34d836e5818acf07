"""From the keys that rank neighbours to what users see."""

import numpy as np

from fastprob._checks import Doubles


def distances_of(metric: str, keys: Doubles, out: Doubles | None = None) -> Doubles:
    if metric == "euclidean":
        return np.sqrt(keys, out=out)
    return np.multiply(keys, 0.5, out=out) if metric == "cosine" else keys


def squares_of(metric: str, keys: Doubles) -> Doubles:
    """Return the d**2 of the soft weights."""
    with np.errstate(over="ignore"):
        return keys * keys if metric == "manhattan" else keys
