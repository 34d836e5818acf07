"""Rows that repeat. No bound can tell equal rows apart, so each is searched once and stands for its group.

Rows count as equal if they are equally far from every query. Under cosine, positive multiples do.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fastprob._index import planner
from fastprob._index.cache import SearchCache
from fastprob._index.layout import queries_per_chunk
from fastprob._index.nearest import Nearest, empty_nearest, find_nearest
from fastprob._index.structs import Request, Rows
from fastprob._native import neighbors as native

# A query pays a reduced distance for each copy of its neighbours. Grouping is worth a copy of the distinct
# rows once that rivals the rest of its work: about this many reduced distances in a kd-tree, and in a batched
# scan one for every so many rows.
_COPIES_THAT_MATTER, _ROWS_PER_RDIST = 8, 512
# A sample is sized to show this many ordered pairs of equal rows at that point: a standard error of 1 / 8.
_PAIRS_IN_A_SAMPLE = 128
_FEWEST_ROWS = 256  # Any search of fewer is over before they are grouped.


class Groups(NamedTuple):
    """Groups of equal rows, numbered in the order of their first rows."""

    numbers: np.ndarray  # Of each row's group.
    members: np.ndarray  # Group g has the rows members[starts[g] : starts[g + 1]], rising.
    starts: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> Self:
        n = len(rows.values)
        numbers, members = np.empty(n, np.int32), np.empty(n, np.int32)
        native.group_equal_rows(rows, np.empty(2 * n, np.int32), numbers, members)
        return cls(numbers, members, np.append(0, np.bincount(numbers).cumsum()).astype(np.int32))

    @property
    def firsts(self) -> np.ndarray:
        return self.members[self.starts[:-1]]


def has_many_repeats(rows: Rows) -> bool:
    """Estimate how many copies the average row has, from the equal pairs in a fixed random sample."""
    if planner.forced.group_repeats is not None:
        return planner.forced.group_repeats
    n, d = rows.values.shape
    if n < _FEWEST_ROWS:
        return False
    copies = max(_COPIES_THAT_MATTER, n / _ROWS_PER_RDIST if d > planner.FEW_DIMENSIONS else 0)
    # Not an even sample, which would step over the runs in sorted rows.
    chosen = np.random.default_rng(0).choice(
        n, math.isqrt(int(_PAIRS_IN_A_SAMPLE * n / copies)), replace=False
    )
    sizes = np.bincount(Groups.of(rows.take(chosen)).numbers)
    return bool((sizes * (sizes - 1)).sum() >= _PAIRS_IN_A_SAMPLE)


def distinct_queries(
    values: np.ndarray, metric: int, bytes_per_result: int
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield a slice of the queries, the distinct ones in it, and each query's place among those.

    Where rows repeat, queries do too. Under cosine, each zero vector would be compared with every group.
    """
    chunk = queries_per_chunk(2 * values.shape[1], bytes_per_result)
    for start in range(0, len(values), chunk):
        some = slice(start, start + chunk)
        groups = Groups.of(Rows.of(values[some], metric))
        yield some, values[some][groups.firsts], groups.numbers


class RepeatSearcher(NamedTuple):
    """Searches fixed rows through one row of each group."""

    groups: Groups
    distinct: SearchCache

    @classmethod
    def of(cls, rows: Rows) -> Self:
        groups = Groups.of(rows)
        return cls(groups, SearchCache(rows.take(groups.firsts)))

    def fill(self, values: np.ndarray, out: Nearest, request: Request) -> None:
        """The first k rows lie in the first k groups, by (reduced distance, first row)."""
        groups, rows, k = self.groups, self.distinct.rows, out[0].shape[1]
        for some, distinct, numbers in distinct_queries(values, rows.metric, 48 * k):
            nearest_groups = find_nearest(self.distinct, distinct, min(k, len(rows.values)), request)
            rdists, ids = empty_nearest(len(distinct), k)
            native.merge_nearest(*nearest_groups, rdists, ids, groups.members, groups.starts)
            out[0][some], out[1][some] = rdists[numbers], ids[numbers]
