"""NeighborIndex: the public edge of a search."""

import copy
import math
import os
import reprlib
import threading
import warnings
from collections.abc import Set
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastprob._index.distances import distances_of, rdist_limit, rdists_to_weights
from fastprob._index.file import load_segments, save_segments
from fastprob._index.nearest import NO_ROW
from fastprob._index.radius import others_within, within
from fastprob._index.recall import kept_queries, stored_queries
from fastprob._index.routing import Measured
from fastprob._index.row_types import ROW_TYPES, checked_rows, is_finite
from fastprob._index.segment import Segment, stored_numbers
from fastprob._index.segments import Segments
from fastprob._index.structs import ANY_ROW, INDEX_METRICS, METRICS, Request
from fastprob._native.runtime import all_finite
from fastprob._storage.stored import Fields, Stored, fields, require, stored_array
from fastprob._validation.checks import (
    Doubles,
    Floats,
    Indices,
    as_array,
    as_floats,
    as_matrix,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    column_names,
)
from fastprob._validation.names import name_mismatch, storable_names

_TOTALS_AT_ONCE = 1 << 17  # Queries. Their soft totals take a few MB for each segment.


def check_bandwidth(bandwidth: Any) -> float:
    """Beyond these limits, its square would leave the range of float64."""
    return check_number(bandwidth, "bandwidth", low=1e-150, high=1e150)


def check_recall(recall: Any) -> float:
    if (number := check_number(recall, "recall", low=0, high=1)) == 0:
        raise ValueError("recall must be above 0: it is the share of the nearest rows that is found.")
    return number


class NeighborIndex(Stored):
    """Nearest-neighbour search, exact unless a search asks for a lower `recall`.

    The neighbours are those of a plain float64 scan, with ties going to the lower row. The index chooses its
    own strategy, and builds what that needs once enough queries have come to repay it. Rows are numbered from
    0 as they come. A row keeps its number for life, and no number is used again.

    Parameters
    ----------
    X : array of shape (n_rows, n_features)
        The rows to search, finite. If X is a table, later tables must have its columns, in its order.
        float32, float16, bfloat16, int8 and uint8 are held as they are, and all else as float64.
    metric : {"euclidean", "cosine", "manhattan", "inner_product"}
        Cosine distance is ``1 - cos``; a zero vector is at 1 from everything. With "inner_product", the
        distance is minus the product.
    copy : bool
        False borrows a C-contiguous `X` of such a type, which must then stay unchanged.

    Examples
    --------
    >>> NeighborIndex([[0.0], [3.0], [1.0]]).search([[2.5]], 2)
    (array([[0.5, 1.5]]), array([[1, 2]]))
    """

    __module__ = "fastprob"
    _stored_as_is = fields(metric="_metric", column_names="_column_names")
    _derived = ("_segments", "_locks")
    _column_names: list[Any] | None = None  # Set, and stored, only if X was a table.

    def __init__(self, X: ArrayLike, *, metric: str = "euclidean", copy: bool = True) -> None:
        self._metric = check_choice(metric, "metric", INDEX_METRICS)
        borrowed = not check_flag(copy, "copy")
        values = checked_rows(X, copy=not borrowed)
        self._segments = Segments(INDEX_METRICS.index(metric)).appended(values, borrowed=borrowed)
        if names := column_names(X):
            self._column_names = storable_names(names)
        self._locks: dict[int, threading.Lock] = {}

    def __copy__(self) -> Self:
        """Share the rows and all that is built on them. Changing either index leaves the other as it is."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _locks={})
        return twin

    @property
    def metric(self) -> str:
        """The name of the distance."""
        return self._metric

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self._segments.n_features

    @property
    def numbers(self) -> Indices:
        """The numbers of the rows that the index holds, rising. `len(index)` counts them."""
        return self._segments.numbers()

    @property
    def next_number(self) -> int:
        """The number that the next row will get, and so the length of a mask for `allowed`."""
        return self._segments.next_number

    def __len__(self) -> int:
        return len(self._segments)

    def __repr__(self) -> str:
        return f"NeighborIndex({len(self)} rows, {self.n_features} features, metric={self._metric!r})"

    def search(
        self, Q: ArrayLike | None, k: int, *, allowed: ArrayLike | None = None, recall: float = 1.0
    ) -> tuple[Doubles, Indices]:
        """Find the k nearest rows to each query.

        Parameters
        ----------
        Q : array of shape (n_queries, n_features), or None
            None stands for the stored rows, in the order of `numbers`, each leaving itself out.
        k : int
        allowed : Boolean array of shape (next_number,), optional
            Only the rows whose number is true here can be found.
        recall : float
            The average share of the true k nearest that must be found. Under 1 the search may be approximate,
            but the distances of the rows that it finds are exact. See `prepare`.

        Returns
        -------
        distances, indices : arrays of shape (n_queries, k)
            Nearest first. The distances are not squared.
        """
        segments = self._segments
        request = _request(segments, allowed)
        if (recall := check_recall(recall)) < 1:
            request = request._replace(recall=recall, typical_queries=segments.typical_queries)
        if Q is None:
            rdists, ids = segments.nearest_others(_check_k(k, segments, request, n_left_out=1), request)
        else:
            rdists, ids = segments.nearest(self._queries(Q), _check_k(k, segments, request), request)
        return self._distances(rdists, ids), ids

    def radius_search(
        self, Q: ArrayLike | None, radius: float, *, allowed: ArrayLike | None = None
    ) -> tuple[Doubles, Indices, Indices]:
        """Find all rows within a distance of each query, the edge included.

        Parameters
        ----------
        Q : array of shape (n_queries, n_features), or None
            None stands for the stored rows, in the order of `numbers`, each leaving itself out.
        radius : float
            For inner products it may be negative: -0.8 finds the products of at least 0.8.
        allowed : Boolean array of shape (next_number,), optional
            Only the rows whose number is true here can be found.

        Returns
        -------
        distances, indices : 1-D arrays
            Query ``i`` has the entries ``starts[i]:starts[i + 1]``, nearest first.
        starts : array of shape (n_queries + 1,)

        Examples
        --------
        >>> NeighborIndex([[0.0], [3.0], [1.0]]).radius_search([[2.0], [9.0]], 1)
        (array([1., 1.]), array([1, 2]), array([0, 2, 2]))
        """
        segments, low = self._segments, -math.inf if self._metric == "inner_product" else 0
        radius = (
            math.inf
            if isinstance(radius, float) and radius == math.inf
            else check_number(radius, "radius", low=low)
        )
        request = _request(segments, allowed)._replace(limit=rdist_limit(self._metric, radius))
        found = others_within(segments, request) if Q is None else within(segments, self._queries(Q), request)
        return self._distances(*found[:2]), found[1], found[2]

    def _distances(self, rdists: Doubles, ids: Indices) -> Doubles:
        if not all_finite(rdists):
            if np.isnan(rdists).any() or (ids == NO_ROW).any():
                raise ValueError(
                    "The index is damaged: its file, or the X that it borrowed, has been changed."
                )
            message = "Some distances overflow float64, and tie at infinity. Scale X and Q down."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return distances_of(self._metric, rdists, out=rdists)

    def soft_search(self, Q: ArrayLike | None, k: int, *, bandwidth: float) -> tuple[Doubles, Indices]:
        """Find the k heaviest rows under the weights ``softmax(-d**2 / bandwidth**2)`` over all rows.

        Parameters
        ----------
        Q : array of shape (n_queries, n_features), or None
            None stands for the stored rows, in the order of `numbers`, each leaving itself out.
        k : int
        bandwidth : float
            In the units of the distance. For cosine, ``d**2`` stands for ``2 * (1 - cos)``.

        Returns
        -------
        weights, indices : arrays of shape (n_queries, k)
            Heaviest first. What a row of weights lacks of 1 lies on the other stored rows.
        """
        if self._metric not in METRICS:
            raise ValueError(
                "soft_search needs a distance, and an inner product is none. Use metric='cosine'."
            )
        bandwidth, segments = check_bandwidth(bandwidth), self._segments
        blocks: list[tuple[Floats, Segment | None]]
        if Q is None:
            rdists, ids = segments.nearest_others(_check_k(k, segments, n_left_out=1))
            blocks = [(part.values, part) for part in segments.parts]
        else:
            queries = self._queries(Q)
            rdists, ids = segments.nearest(queries, _check_k(k, segments))
            starts = range(0, len(queries), _TOTALS_AT_ONCE)
            blocks = [(queries[start : start + _TOTALS_AT_ONCE], None) for start in starts]
        rest = rdists
        for values, own in blocks:
            log_totals, shift = segments.class_log_sums(values, bandwidth, own=own)
            rdists_to_weights(self._metric, rest[: len(shift)], bandwidth, log_totals, shift)
            rest = rest[len(shift) :]
        return rdists, ids

    def prepare(self, *, recall: float = 1.0, queries: ArrayLike | None = None) -> Measured:
        """Build now what searches need, so that no later query pays for it.

        From then on, `add` and `remove` build what their rows need before they return.

        Parameters
        ----------
        recall : float
            Under 1, also measure what effort an approximate search needs to reach it.
        queries : array of shape (n_queries, n_features), optional
            A few hundred like those to come, to measure on. Up to 2,000 are kept, for rows added later.
            Without any it takes its own rows, each leaving itself out.

        Returns
        -------
        measured : named tuple
            For k = 10: the `recall` reached on a sample of `n_queries`, and the share of the rows `scanned`.
            Where approximation would not pay, the search stays exact, and these are 1, 0 and 1.
        """
        recall = check_recall(recall)
        typical = None if queries is None else kept_queries(self._queries(queries, "queries"))
        if typical is not None and not len(typical):
            raise ValueError("queries has no rows. Pass None to measure on the index's own rows.")
        with self._lock():
            self._segments = segments = self._segments.prepared(recall, typical)
        blocks = [part.block.measured(recall) for part in segments.parts]
        return Measured.of_all(blocks, [part.n_live for part in segments.parts])

    def add(self, X: ArrayLike) -> Indices:
        """Append a copy of more rows. A search on another thread sees all of them or none.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)

        Returns
        -------
        numbers : array of shape (n_rows,)
            Those of the new rows. They are consecutive.
        """
        values = checked_rows(X, copy=True)
        self._check_columns(X, values, "X")
        with self._lock():
            numbers = np.arange(self.next_number, self.next_number + len(values), dtype=np.int64)
            if len(values):
                self._segments = self._segments.merged_in(values)
        return numbers

    def remove(self, numbers: ArrayLike) -> None:
        """Remove rows. A search on another thread sees all of them or none.

        The other rows keep their numbers. The values of removed rows are in no later file or pickle, and
        their memory is freed once they make up a quarter of a block.

        Parameters
        ----------
        numbers : int, or array of int
            Of rows that the index holds. If one is not, no row is removed.
        """
        numbers = as_row_numbers(numbers)
        with self._lock():
            self._segments = self._segments.without(numbers)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the live rows, and all that `prepare` builds on them, to one file for `load`.

        The file takes the place of an older one in one step, so a failed or killed save leaves that whole,
        and an index that was loaded from it goes on working.

        Parameters
        ----------
        path : str or path
        """
        save_segments(Path(path), self._segments, self._column_names)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, verify: bool = False) -> Self:
        """Open a file of `save` through a memory map, which processes share.

        Nothing is built, and no code is run. The index can be changed, which leaves the file alone. While it
        is in use, the file may be replaced or deleted, but must not be written to.

        Parameters
        ----------
        path : str or path
        verify : bool
            Opening always checks the file's size and structure, and the checksums of its smallest arrays up
            to 16 MB. True reads the whole file, to compare every checksum.

        Returns
        -------
        NeighborIndex

        Raises
        ------
        ValueError
            If the file is cut short, damaged or of a later version.
        """
        index = object.__new__(cls)
        index._segments, names = load_segments(Path(path), verify=check_flag(verify, "verify"))
        index._metric, index._locks = INDEX_METRICS[index._segments.metric], {}
        if names:
            index._column_names = names
        return index

    def _lock(self) -> threading.Lock:
        """Return one for each process: a forked child must not wait for a thread that only its parent has."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _check_columns(self, table: ArrayLike, values: Floats, name: str) -> None:
        if self._column_names and (mismatch := name_mismatch(column_names(table), self._column_names)):
            raise ValueError(
                f"The feature names of {name} should match those that the index was built on.\n{mismatch}\n"
                f"Select the columns with {name}[{reprlib.repr(self._column_names)}]."
            )
        if values.shape[1] != self.n_features:
            raise ValueError(f"{name} has {values.shape[1]} features, but the index has {self.n_features}.")

    def _queries(self, Q: ArrayLike, name: str = "Q") -> Floats:
        queries = as_matrix(Q, name)
        self._check_columns(Q, queries, name)
        return queries

    def _converted_fields(self) -> Fields:
        segments = self._segments
        stored: Fields = {"segments": [part.only_live(part.values) for part in segments.parts]}
        if len(segments) < segments.next_number:  # Those of the live rows, and then the next.
            stored["numbers"] = np.append(segments.numbers(), segments.next_number)
        if segments.typical_queries is not None:
            stored["typical_queries"] = segments.typical_queries
        return stored

    def _restore(self, stored: Fields) -> None:
        segments = Segments(INDEX_METRICS.index(check_choice(self._metric, "metric", INDEX_METRICS)))
        for rows in stored["segments"]:
            width = segments.n_features if segments.parts else None
            values = stored_array(rows, "X", tuple(ROW_TYPES.values()), (None, width))
            require(values.shape[1] and is_finite(values), "X is not a finite matrix.")
            segments = segments.appended(values, borrowed=isinstance(rows, np.memmap))
        sizes = [len(rows) for rows in stored["segments"]]
        require(len(sizes) == 1 or min(sizes, default=0), "rows are missing.")
        if "numbers" in stored:
            numbers = stored_numbers(stored["numbers"], len(segments) + 1)
            parts = (Segment.numbered(part.block, part.by_position(numbers)) for part in segments.parts)
            segments = segments.with_parts(parts, int(numbers[-1]))
        names = self._column_names
        fits = names is None or (isinstance(names, list) and len(names) == segments.n_features)
        require(fits, "column_names does not fit X.")
        segments = replace(segments, typical_queries=stored_queries(stored, segments.n_features))
        self._segments, self._locks = segments, {}


def segments_of(index: NeighborIndex) -> Segments:
    """Return an immutable snapshot of the rows, for the classifiers, which check their own arguments."""
    return index._segments


def classifier_index(X: ArrayLike, metric: str) -> NeighborIndex:
    """Return an index as the classifiers need it: under a distance, and of float32 or float64 rows."""
    index = NeighborIndex(X, metric=check_choice(metric, "metric", METRICS))
    is_narrow = index._segments.parts[0].values.itemsize <= 2
    return NeighborIndex(as_floats(X, "X"), metric=metric) if is_narrow else index


def without_rows(index: NeighborIndex, numbers: Indices) -> NeighborIndex:
    """Return a new index of the other rows, numbered from 0 without gaps. It shares what has been built."""
    twin = copy.copy(index)
    twin._segments = twin._segments.without(numbers).renumbered()
    return twin


def as_row_numbers(numbers: ArrayLike) -> Indices:
    array = as_array(list(numbers) if isinstance(numbers, Set) else numbers, "numbers")
    if array.size and array.dtype.kind not in "iu":
        advice = " For a mask, pass np.flatnonzero(mask)." if array.dtype == bool else ""
        raise TypeError(f"numbers must hold integers, not {array.dtype}.{advice}")
    if array.size and array.max() > np.iinfo(np.int64).max:
        raise ValueError(f"numbers has {array.max()}, a row that was never added.")
    return array.astype(np.int64).ravel()


def _request(segments: Segments, allowed: ArrayLike | None) -> Request:
    if allowed is None:
        return ANY_ROW
    mask = as_array(allowed, "allowed")
    if mask.dtype != bool:
        raise TypeError(
            f"allowed must be a Boolean mask by row number, not {mask.dtype}. To allow some numbers, pass "
            "np.isin(np.arange(index.next_number), numbers)."
        )
    if mask.shape != (segments.next_number,):
        raise ValueError(
            f"allowed must have shape ({segments.next_number},), an entry for each row ever added, removed "
            f"or not, but has shape {mask.shape}."
        )
    return Request(np.ascontiguousarray(mask))


def _check_k(k: int, segments: Segments, request: Request = ANY_ROW, n_left_out: int = 0) -> int:
    k, count = check_integer(k, "k", low=1), segments.count_allowed(request)
    if k > count - n_left_out:
        which = "rows" if request.allowed is None else "allowed rows"
        beside = ", of which each leaves itself out" if n_left_out else ""
        raise ValueError(f"k is {k}, but the index has only {count} {which}{beside}.")
    return k
