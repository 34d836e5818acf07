"""Calibration: from the true neighbours of sample queries to the least effort that reaches a recall.

A true neighbour is surely found if its list is within the gap, and its bound within the score of the k-th
nearest row (see csrc/neighbors/search/inverted.tier.c). So each needs a least gap and a least margin, and the
effort for a recall is a pair of quantiles of those needs. No search is repeated.
"""

import math

import numpy as np

from fastprob._index.inverted import EXACT, Effort, Pairs
from fastprob._index.structs import EUCLIDEAN, Rows
from fastprob._storage.stored import Fields, require, stored_array

# The values of k at which the effort is measured. It is interpolated between them, and a larger k is exact.
DEPTHS = np.array([1, 10, 16, 28, 48, 80, 128])
DEEPEST, USUAL_K = int(DEPTHS[-1]), int(DEPTHS[1])

_CONFIDENCE = 2  # Standard errors by which the sample must exceed the recall.
_MARGIN_SHARE = 0.06  # Of the misses. A wider margin is cheap beside a wider gap.
_FAMILIAR_SHARE = 0.98  # Of the sample. A query farther from its nearest centroid scans every list.
LEAST_SAMPLE, _USUAL_SAMPLE, _LARGEST_SAMPLE = 100, 300, 2000
_MISSES_SEEN = 50


def sample_size(recall: float) -> int:
    """Return how many queries have enough missed neighbours among them to measure this recall."""
    misses = max(USUAL_K * (1 - recall), _MISSES_SEEN / _LARGEST_SAMPLE)  # Of a query.
    return max(_USUAL_SAMPLE, round(_MISSES_SEEN / misses))


def kept_queries(queries: np.ndarray) -> np.ndarray:
    """Return a copy of as many as are worth measuring on."""
    return Rows(queries, EUCLIDEAN, None).sample(_LARGEST_SAMPLE).values.copy()


def stored_queries(stored: Fields, d: int) -> np.ndarray | None:
    if (value := stored.get("typical_queries")) is None:
        return None
    queries = stored_array(value, "typical_queries", (np.float32, np.float64), (None, d), finite=True)
    require(len(queries), "typical_queries is empty.")
    return queries


def effort_for(pairs: Pairs, recall: float) -> Effort:
    """Return EXACT if the sample cannot vouch for so high a recall."""
    with np.errstate(all="ignore"):
        gaps, margins = np.array([_least_effort(pairs, k, recall) for k in DEPTHS]).T
        if not np.isfinite([gaps, margins]).all():
            return EXACT
        farthest = float(np.quantile(pairs.nearest, _FAMILIAR_SHARE, method="higher"))
    every_k = np.arange(1, DEEPEST + 1)
    gaps, margins = (np.interp(every_k, DEPTHS, each).astype(np.float32) for each in (gaps, margins))
    return Effort(gaps, margins, farthest)


def _least_effort(pairs: Pairs, k: int, recall: float) -> tuple[float, float]:
    """One neighbour a query is too small a sample, so for k = 1 each of the first ten stands for it."""
    gaps, estimates, errors, scores = (each[:, : max(k, USUAL_K)] for each in pairs[1:])
    threshold = scores if k == 1 else scores[:, -1:]
    # A NaN rules nothing out.
    margins = np.nan_to_num((estimates - threshold) / errors, nan=0, posinf=np.inf, neginf=0)
    margin = _all_but(margins, _MARGIN_SHARE * (1 - recall))
    needs = np.where(margins > margin, np.inf, np.nan_to_num(gaps, nan=0, posinf=np.inf))
    # One query's misses go together, so the standard error is that of the queries' own recalls.
    missed = (needs > _all_but(needs, 1 - recall)).mean(axis=1)
    error = max(missed.std() / math.sqrt(len(missed)), math.sqrt(recall * (1 - recall) / needs.size))
    share = 1 - recall - _CONFIDENCE * error
    if share * needs.size < 1:
        return math.inf, math.inf
    return max(_all_but(needs, share), 0), max(margin, 0)


def _all_but(needs: np.ndarray, share: float) -> float:
    """Return the least value that all but this share of the needs stay within, raised past rounding."""
    rank = max(needs.size - 1 - int(share * needs.size), 0)
    return float(np.partition(needs, rank, axis=None)[rank]) * (1 + 2**-12)
