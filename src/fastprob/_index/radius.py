"""All rows within a radius, from searches for the k nearest that are cut off there.

A query that fills its k places is asked again with more, so every strategy serves.
"""

import numpy as np

from fastprob._index.layout import queries_per_chunk
from fastprob._index.nearest import NO_ROW
from fastprob._index.segments import Segments
from fastprob._index.structs import Request
from fastprob._index.ties import ranges
from fastprob._validation.checks import Doubles, Floats, Indices

_FIRST_WIDTH = 32  # The most that a top-k buffer keeps sorted.
_WIDENING = 8  # The searches that a query outgrows then hold under a seventh of the places of its last.

Within = tuple[Doubles, Indices, Indices]  # Reduced distances, numbers, and where each query's entries start.


def within(segments: Segments, queries: Floats, request: Request, own: Indices | None = None) -> Within:
    """Return the rows up to `request.limit`, nearest first. Query i leaves out the row `own[i]`."""
    (m, d), n_allowed = queries.shape, segments.count_allowed(request)
    counts, pieces = np.zeros(m, np.int64), []
    pending, width = np.arange(m), _FIRST_WIDTH
    while n_allowed and len(pending):
        width, unfinished = min(width, n_allowed), []
        chunk = queries_per_chunk(d, 20 * width)
        for start in range(0, len(pending), chunk):
            some = pending[start : start + chunk]
            rdists, ids = segments.nearest(queries if len(some) == m else queries[some], width, request)
            is_inside = rdists <= request.limit if request.limit < np.inf else ids != NO_ROW
            is_full = is_inside[:, -1] & (width < n_allowed)
            is_inside[is_full] = False
            if own is not None:
                is_inside &= ids != own[some, None]
            entries = np.flatnonzero(is_inside)
            counts[some] = sizes = np.bincount(entries // width, minlength=len(some))
            pieces.append((some, sizes, rdists.take(entries), ids.take(entries)))
            unfinished.append(some[is_full])
        pending, width = np.concatenate(unfinished), _WIDENING * width
    starts = np.append(0, counts.cumsum())
    all_rdists, all_ids = np.empty(starts[-1]), np.empty(starts[-1], np.int64)
    while pieces:
        some, sizes, rdists, ids = pieces.pop()
        places = ranges(starts[some], sizes)
        all_rdists[places], all_ids[places] = rdists, ids
    return all_rdists, all_ids, starts


def others_within(segments: Segments, request: Request) -> Within:
    """Return `within` for the live rows, each leaving itself out."""
    chunks = segments.live_rows(queries_per_chunk(segments.n_features, 0))
    found = [within(segments, values, request, own) for values, own in chunks]
    if not found:
        return np.empty(0), np.empty(0, np.int64), np.zeros(1, np.int64)
    rdists, ids, starts = zip(*found, strict=True)
    counts = np.concatenate([np.diff(part) for part in starts])
    return np.concatenate(rdists), np.concatenate(ids), np.append(0, counts.cumsum())
