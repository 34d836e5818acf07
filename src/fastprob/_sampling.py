"""Samples that need no generator, and are the same at every call."""

import math

import numpy as np

from fastprob._checks import Doubles

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def even_fractions(count: int) -> Doubles:
    """Return numbers that spread evenly from 0 to 1, and follow no period that the data may have."""
    turns = np.arange(count) * _GOLDEN_RATIO
    return turns - np.floor(turns)
