"""Samples that need no generator, and are the same at every call."""

import math

import numpy as np

from fastprob._validation.checks import Doubles

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def even_fractions(count: int, start: int = 0) -> Doubles:
    """Return numbers that spread evenly from 0 to 1, and follow no period that the data may have."""
    turns = np.arange(start, start + count) * _GOLDEN_RATIO
    return turns - np.floor(turns)


def random_bits(ids: np.ndarray, stream: int) -> np.ndarray:
    """Return 64 random bits from each id alone, so that shards draw what one machine does.

    This is the SplitMix64 generator, read at position `id`. Each use takes a `stream` of its own.
    """
    bits = (ids.astype(np.uint64) + (stream << 48)) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def random_fractions(ids: np.ndarray, stream: int) -> Doubles:
    """Return `random_bits` as numbers in [0, 1)."""
    return (random_bits(ids, stream) >> 11).astype(np.float64) / 2**53
