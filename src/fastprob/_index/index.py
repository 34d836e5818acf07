"""NeighborIndex: the public edge of a search."""

import os
import reprlib
import threading
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastprob._index.distances import distances_of, rdists_to_weights
from fastprob._index.segments import Segment, Segments
from fastprob._index.structs import METRICS
from fastprob._native.runtime import all_finite
from fastprob._storage.stored import Fields, Stored, fields, require, stored_array
from fastprob._validation.checks import (
    Doubles,
    Floats,
    Indices,
    as_floats,
    as_matrix,
    check_choice,
    check_flag,
    check_integer,
    check_matrix_shape,
    check_number,
    column_names,
)
from fastprob._validation.names import name_mismatch, storable_names

_TOTALS_AT_ONCE = 1 << 17  # Queries. Their soft totals take a few MB for each segment.


def check_bandwidth(bandwidth: Any) -> float:
    """Beyond these limits, its square would leave the range of float64."""
    return check_number(bandwidth, "bandwidth", low=1e-150, high=1e150)


class NeighborIndex(Stored):
    """Exact nearest-neighbour search.

    The neighbours are those of a plain float64 scan, with ties going to the lower row. The index chooses its
    own strategy, and builds what that needs once enough queries have come to repay it.

    Parameters
    ----------
    X : array of shape (n_rows, n_features)
        The rows to search, finite. If X is a table, later tables must have its columns, in its order.
    metric : {"euclidean", "cosine", "manhattan"}
        Cosine distance is ``1 - cos``; a zero vector is at 1 from everything.
    copy : bool
        False borrows a C-contiguous float32 or float64 `X`, which must then stay unchanged.

    Examples
    --------
    >>> NeighborIndex([[0.0], [3.0], [1.0]]).search([[2.5]], 2)
    (array([[0.5, 1.5]]), array([[1, 2]]))
    """

    __module__ = "fastprob"
    _stored_as_is = fields(metric="_metric", column_names="_column_names")
    _derived = ("_segments", "_add_locks")
    _column_names: list[Any] | None = None  # Set, and stored, only if X was a table.

    def __init__(self, X: ArrayLike, *, metric: str = "euclidean", copy: bool = True) -> None:
        self._metric = check_choice(metric, "metric", METRICS)
        borrowed = not check_flag(copy, "copy")
        values = as_matrix(X, "X") if borrowed else _checked_copy(X)
        self._segments = Segments(METRICS.index(metric)).appended(values, borrowed=borrowed)
        if names := column_names(X):
            self._column_names = storable_names(names)
        self._add_locks: dict[int, threading.Lock] = {}

    def __copy__(self) -> Self:
        """Share the rows and all that is built on them. Adding to either index leaves the other as it is."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _add_locks={})
        return twin

    @property
    def metric(self) -> str:
        """The name of the distance."""
        return self._metric

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self._segments.n_features

    def __len__(self) -> int:
        return len(self._segments)

    def __repr__(self) -> str:
        return f"NeighborIndex({len(self)} rows, {self.n_features} features, metric={self._metric!r})"

    def search(self, Q: ArrayLike | None, k: int) -> tuple[Doubles, Indices]:
        """Find the k nearest rows to each query.

        Parameters
        ----------
        Q : array of shape (n_queries, n_features), or None
            None stands for the stored rows, each leaving itself out.
        k : int

        Returns
        -------
        distances, indices : arrays of shape (n_queries, k)
            Nearest first. The distances are not squared.
        """
        segments = self._segments
        if Q is None:
            rdists, ids = segments.nearest_others(_check_k(k, segments, n_left_out=1))
        else:
            rdists, ids = segments.nearest(self._queries(Q), _check_k(k, segments))
        if not all_finite(rdists):
            message = "Some distances overflow float64, and tie at infinity. Scale X and Q down."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return distances_of(self._metric, rdists, out=rdists), ids

    def soft_search(self, Q: ArrayLike | None, k: int, *, bandwidth: float) -> tuple[Doubles, Indices]:
        """Find the k heaviest rows under the weights ``softmax(-d**2 / bandwidth**2)`` over all rows.

        Parameters
        ----------
        Q : array of shape (n_queries, n_features), or None
            None stands for the stored rows, each leaving itself out.
        k : int
        bandwidth : float
            In the units of the distance. For cosine, ``d**2`` stands for ``2 * (1 - cos)``.

        Returns
        -------
        weights, indices : arrays of shape (n_queries, k)
            Heaviest first. What a row of weights lacks of 1 lies on the other stored rows.
        """
        bandwidth, segments = check_bandwidth(bandwidth), self._segments
        blocks: list[tuple[int, Floats, Segment | None]]
        if Q is None:
            rdists, ids = segments.nearest_others(_check_k(k, segments, n_left_out=1))
            blocks = [(part.first, part.values, part) for part in segments.parts]
        else:
            queries = self._queries(Q)
            rdists, ids = segments.nearest(queries, _check_k(k, segments))
            starts = range(0, len(queries), _TOTALS_AT_ONCE)
            blocks = [(start, queries[start : start + _TOTALS_AT_ONCE], None) for start in starts]
        for start, values, own in blocks:
            totals = segments.class_log_sums(values, bandwidth, own=own)
            rdists_to_weights(self._metric, rdists[start : start + len(values)], bandwidth, *totals)
        return rdists, ids

    def add(self, X: ArrayLike) -> None:
        """Append a copy of more rows. They take the next indices.

        A search on another thread sees all of them or none.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
        """
        values = _checked_copy(X)
        self._check_columns(X, values, "X")
        if not len(values):
            return
        # A lock for each process: a forked child must not wait for a thread that only its parent has.
        with self._add_locks.setdefault(os.getpid(), threading.Lock()):
            self._segments = self._segments.merged_in(values)

    def _check_columns(self, table: ArrayLike, values: Floats, name: str) -> None:
        if self._column_names and (mismatch := name_mismatch(column_names(table), self._column_names)):
            raise ValueError(
                f"The feature names of {name} should match those that the index was built on.\n{mismatch}\n"
                f"Select the columns with {name}[{reprlib.repr(self._column_names)}]."
            )
        if values.shape[1] != self.n_features:
            raise ValueError(f"{name} has {values.shape[1]} features, but the index has {self.n_features}.")

    def _queries(self, Q: ArrayLike) -> Floats:
        queries = as_matrix(Q, "Q")
        self._check_columns(Q, queries, "Q")
        return queries

    def _converted_fields(self) -> Fields:
        return {"segments": [part.values for part in self._segments.parts]}

    def _restore(self, stored: Fields) -> None:
        segments = Segments(METRICS.index(check_choice(self._metric, "metric", METRICS)))
        for rows in stored["segments"]:
            width = segments.n_features if segments.parts else None
            values = stored_array(rows, "X", (np.float32, np.float64), (None, width))
            require(values.shape[1] and all_finite(values), "X is not a finite matrix.")
            segments = segments.appended(values, borrowed=isinstance(rows, np.memmap))
        sizes = [len(part.values) for part in segments.parts]
        require(len(sizes) == 1 or min(sizes, default=0), "rows are missing.")
        names = self._column_names
        fits = names is None or (isinstance(names, list) and len(names) == segments.n_features)
        require(fits, "column_names does not fit X.")
        self._segments, self._add_locks = segments, {}


def segments_of(index: NeighborIndex) -> Segments:
    """Return an immutable snapshot of the rows, for the classifiers, which check their own arguments."""
    return index._segments


def _check_k(k: int, segments: Segments, n_left_out: int = 0) -> int:
    k = check_integer(k, "k", low=1)
    if k > len(segments) - n_left_out:
        beside = ", of which each leaves itself out" if n_left_out else ""
        raise ValueError(f"k is {k}, but the index has only {len(segments)} rows{beside}.")
    return k


def _checked_copy(X: ArrayLike) -> Floats:
    """Check and copy in one pass."""
    values = as_floats(X, "X")
    check_matrix_shape(values.shape, "X")
    if not values.flags.c_contiguous:
        values = copy = np.ascontiguousarray(values)
        finite = all_finite(copy)
    else:
        copy = np.empty_like(values, order="C")
        finite = all_finite(values, copy)
    return copy if finite else as_matrix(X, "X")  # Which raises, and says where.
