"""Rows that repeat. No bound can tell equal rows apart, so each is searched once and stands for its group.

Rows count as equal if they have the same key to every query. Under cosine, positive multiples do.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fastprob._index.frame import FEW_DIMENSIONS
from fastprob._index.layout import queries_per_chunk
from fastprob._index.nearest import NearestSearcher
from fastprob._index.structs import Rows
from fastprob._native import neighbors as native

# A query pays a key for each copy of its neighbours. Grouping is worth a copy of the distinct rows once that
# rivals the rest of its work: about this many keys in a kd-tree, and in a sweep one for every so many rows.
_COPIES_THAT_MATTER, _ROWS_PER_KEY = 8, 512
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
    n, d = rows.values.shape
    if n < _FEWEST_ROWS:
        return False
    copies = max(_COPIES_THAT_MATTER, n / _ROWS_PER_KEY if d > FEW_DIMENSIONS else 0)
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

    Where rows repeat, queries do too. Under cosine, each zero vector would take a key for every group.
    """
    chunk = queries_per_chunk(2 * values.shape[1], bytes_per_result)
    for start in range(0, len(values), chunk):
        some = slice(start, start + chunk)
        groups = Groups.of(Rows.of(values[some], metric))
        yield some, values[some][groups.firsts], groups.numbers


class RepeatSearcher:
    """Searches fixed rows through one row of each group."""

    def __init__(self, rows: Rows) -> None:
        self.groups = Groups.of(rows)
        self.distinct = NearestSearcher(rows.take(self.groups.firsts))

    def search(self, values: np.ndarray, keys: np.ndarray, ids: np.ndarray) -> None:
        """Fill (queries, k) keys and ids. The first k rows lie in the first k groups by (key, first row)."""
        groups, rows, k = self.groups, self.distinct.rows, keys.shape[1]
        for some, distinct, numbers in distinct_queries(values, rows.metric, 48 * k):
            found = self.distinct.find(distinct, min(k, len(rows.values)))
            row_keys, row_ids = np.empty((len(distinct), k)), np.empty((len(distinct), k), np.int64)
            native.expand_groups(*found, groups.members, groups.starts, row_keys, row_ids)
            keys[some], ids[some] = row_keys[numbers], row_ids[numbers]
