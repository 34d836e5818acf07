"""All the rows at exactly a given reduced distance from each query, counted and weighed by class."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastprob._index.cache import SearchCache
from fastprob._index.layout import queries_per_chunk
from fastprob._index.nearest import find_nearest
from fastprob._index.repeats import Groups
from fastprob._index.structs import Request
from fastprob._validation.checks import Doubles, Floats, Indices

# A search that ends inside a tie has computed the reduced distances of all of it, so few and long steps waste
# least.
_WIDENING = 8


class Tied(NamedTuple):
    counts: Indices  # (queries,)
    class_weights: Doubles  # (queries, classes)


def pairs_at(
    cache: SearchCache, queries: Floats, rdists: Doubles, k: int, live: np.ndarray | None = None
) -> Iterator[tuple[Indices, Indices]]:
    """Yield (queries, rows) of all pairs at their query's `rdists`, widening a search until it passes."""
    n, d = cache.rows.values.shape
    n = n if live is None else int(np.count_nonzero(live))
    pending, width = np.arange(len(queries)), 2 * k + 2
    while n and len(pending):
        width, unfinished = min(width, n), []
        chunk = queries_per_chunk(d, 96 * width)
        for start in range(0, len(pending), chunk):
            some = pending[start : start + chunk]
            found_rdists, rows = find_nearest(cache, queries[some], width, Request(live))
            is_done = (found_rdists[:, -1] > rdists[some]) | (width == n)
            is_tied = (found_rdists == rdists[some, None]) & is_done[:, None]
            unfinished.append(some[~is_done])
            yield some.repeat(is_tied.sum(axis=1)), rows[is_tied]
        pending, width = np.concatenate(unfinished), _WIDENING * width


def add_rows(
    tied: Tied, queries: Indices, rows: Indices, labels: np.ndarray, weights: Doubles | None
) -> None:
    """Credit each query with the row that it is paired with."""
    np.add.at(tied.counts, queries, 1)
    _add_weights(tied, queries, labels[rows], 1.0 if weights is None else weights[rows])


def add_groups(
    tied: Tied,
    queries: Indices,
    numbers: Indices,
    groups: Groups,
    labels: np.ndarray,
    weights: Doubles | None,
) -> None:
    """Credit each query with the group that it is paired with. A group is summed once, whoever wants it."""
    n_classes = tied.class_weights.shape[1]
    wanted, places = np.unique(numbers, return_inverse=True)
    sizes = (groups.starts[wanted + 1] - groups.starts[wanted]).astype(np.int64)
    np.add.at(tied.counts, queries, sizes[places])

    # A sparse table of groups by classes, as there may be many of both.
    rows = groups.members[ranges(groups.starts[wanted], sizes)]
    cells, of_row = np.unique(
        np.arange(len(wanted)).repeat(sizes) * n_classes + labels[rows], return_inverse=True
    )
    sums = np.bincount(of_row, None if weights is None else weights[rows]).astype(float)
    starts = np.searchsorted(cells, np.arange(len(wanted) + 1) * n_classes)
    lengths = np.diff(starts)[places]
    entries = ranges(starts[places], lengths)
    _add_weights(tied, queries.repeat(lengths), cells[entries] % n_classes, sums[entries])


def _add_weights(tied: Tied, queries: Indices, labels: np.ndarray, weights: Doubles | float) -> None:
    np.add.at(tied.class_weights.ravel(), queries * tied.class_weights.shape[1] + labels, weights)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> Indices:
    """Return arange(start, start + length) for each pair, end to end."""
    return np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
