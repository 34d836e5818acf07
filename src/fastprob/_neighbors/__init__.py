"""Exact neighbour search. csrc/neighbors/neighbors.h explains the terms: key, frame, guide, code, leaf."""

from fastprob._neighbors.index import NeighborIndex, segments_of
from fastprob._neighbors.soft import merge_log_sums
from fastprob._neighbors.structs import METRICS

__all__ = ["METRICS", "NeighborIndex", "merge_log_sums", "segments_of"]
