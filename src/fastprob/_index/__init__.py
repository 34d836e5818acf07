"""Neighbour search. The rest of fastprob uses only the names exported here."""

from fastprob._index.distances import distances_of, squares_of
from fastprob._index.index import (
    NeighborIndex,
    as_row_numbers,
    check_bandwidth,
    check_recall,
    classifier_index,
    segments_of,
    without_rows,
)
from fastprob._index.nearest import NO_ROW
from fastprob._index.segments import Segments
from fastprob._index.soft import LogSums, merge_log_sums
from fastprob._index.structs import METRICS, Request

__all__ = [
    "METRICS",
    "NO_ROW",
    "LogSums",
    "NeighborIndex",
    "Request",
    "Segments",
    "as_row_numbers",
    "check_bandwidth",
    "check_recall",
    "classifier_index",
    "distances_of",
    "merge_log_sums",
    "segments_of",
    "squares_of",
    "without_rows",
]
