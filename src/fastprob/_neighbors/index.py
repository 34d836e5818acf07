"""NeighborIndex: checks the arguments, and puts together what its segments find."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._checks import (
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
)
from fastprob._native.runtime import all_finite
from fastprob._neighbors.keys import distances_of, squares_of
from fastprob._neighbors.layout import queries_per_chunk
from fastprob._neighbors.nearest import Nearest, merge_nearest
from fastprob._neighbors.records import METRICS
from fastprob._neighbors.segments import Segments, appended, merged_in
from fastprob._neighbors.soft import LogSums, merge_log_sums
from fastprob._stored import Stored, require, stored_array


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
        The rows to search, finite.
    metric : {"euclidean", "cosine", "manhattan"}
        Cosine distance is ``1 - cos``; a zero vector is at 1 from everything.
    copy : bool
        False borrows a C-contiguous float32 or float64 `X`, which must then stay unchanged.

    Examples
    --------
    >>> NeighborIndex([[0.0], [3.0], [1.0]]).search([[2.5]], 2)
    (array([[0.5, 1.5]]), array([[1, 2]]))
    """

    def __init__(self, X: ArrayLike, *, metric: str = "euclidean", copy: bool = True) -> None:
        self._metric = check_choice(metric, "metric", METRICS)
        borrowed = not check_flag(copy, "copy")
        values = as_matrix(X, "X") if borrowed else _checked_copy(X)
        self._segments = appended((), values, METRICS.index(metric), borrowed=borrowed)

    @property
    def metric(self) -> str:
        """The name of the distance."""
        return self._metric

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self._segments[0].values.shape[1]

    def __len__(self) -> int:
        return self._segments[-1].end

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
        keys, ids = self._search_others(k) if Q is None else self._search_keys(self._queries(Q), self._k(k))
        if keys.size and keys[:, -1].max() == np.inf:
            message = "Some distances overflow float64, and tie at infinity. Scale X and Q down."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return distances_of(self._metric, keys, out=keys), ids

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
        bandwidth = check_bandwidth(bandwidth)
        if Q is None:
            keys, ids = self._search_others(k)
            parts = [
                self._class_log_sums(part.values, bandwidth, first_own=part.first) for part in self._segments
            ]
            log_totals, shift = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        else:
            queries = self._queries(Q)
            keys, ids = self._search_keys(queries, self._k(k))
            log_totals, shift = self._class_log_sums(queries, bandwidth)
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((shift[:, None] - squares_of(self._metric, keys)) / bandwidth**2 - log_totals)
        # The totals are good to 1e-4 or 1e-9, and the listed terms exact: those must not add up to over 1.
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        return weights, ids

    def add(self, X: ArrayLike) -> None:
        """Append a copy of more rows. They take the next indices.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
        """
        values = _checked_copy(X)
        self._check_width(values, "X")
        if len(values):
            self._segments = merged_in(self._segments, values, METRICS.index(self._metric))

    def _check_width(self, values: Floats, name: str) -> None:
        if values.shape[1] != self.n_features:
            raise ValueError(f"{name} has {values.shape[1]} features, but the index has {self.n_features}.")

    def _queries(self, Q: ArrayLike) -> Floats:
        queries = as_matrix(Q, "Q")
        self._check_width(queries, "Q")
        return queries

    def _k(self, k: int, n_left_out: int = 0) -> int:
        k = check_integer(k, "k", low=1)
        if k > len(self) - n_left_out:
            beside = ", of which each leaves itself out" if n_left_out else ""
            raise ValueError(f"k is {k}, but the index has only {len(self)} rows{beside}.")
        return k

    def _search_keys(self, queries: Floats, k: int) -> Nearest:
        """Return the keys and ids of the k nearest, for checked arguments."""
        segments, (m, d) = self._segments, queries.shape
        keys, ids = np.empty((m, k)), np.empty((m, k), np.int64)
        for segment in segments:
            segment.nearest.expect(m)
        chunk = queries_per_chunk(d, 0 if len(segments) == 1 else 32 * k * (len(segments) + 1))
        for start in range(0, m, chunk):
            part = slice(start, start + chunk)
            if len(segments) == 1:
                segments[0].nearest.search(queries[part], keys[part], ids[part])
            else:
                keys[part], ids[part] = merge_nearest(
                    [segment.search(queries[part], k) for segment in segments], k
                )
        return keys, ids

    def _search_others(self, k: int) -> Nearest:
        """Search for each stored row's k + 1 nearest, and drop the row itself, or else the last."""
        k = self._k(k, n_left_out=1)
        keys, ids = np.empty((len(self), k)), np.empty((len(self), k), np.int64)
        chunk = 1 + queries_per_chunk(self.n_features, 64 * k)
        for segment in self._segments:
            for start in range(segment.first, segment.end, chunk):
                own = np.arange(start, min(start + chunk, segment.end))
                part = slice(start, start + len(own))
                found_keys, found_ids = self._search_keys(
                    segment.values[start - segment.first :][: len(own)], k + 1
                )
                others = found_ids != own[:, None]
                others[others.all(axis=1), k] = False
                keys[part], ids[part] = found_keys[others].reshape(-1, k), found_ids[others].reshape(-1, k)
        return keys, ids

    def _class_log_sums(
        self,
        queries: Floats,
        bandwidth: float,
        *,
        labels: np.ndarray | None = None,
        n_classes: int = 1,
        log_weights: Doubles | None = None,
        floor: float = 0.0,
        first_own: int | None = None,
    ) -> LogSums:
        """Return (log_sums, shift), such that for each query and class

            log_sums - shift / bandwidth**2 = log sum(weight * exp(-d**2 / bandwidth**2)).

        `floor` is the share of the total that the caller will add to every class. With `first_own`, the
        queries are the stored rows from that one on, and each leaves itself out.
        """
        bandwidth, segments = check_bandwidth(bandwidth), self._segments
        if not len(queries):
            return np.empty((0, n_classes)), np.empty(0)
        double_precision = any(
            values.itemsize == 8 for values in (queries, *(part.values for part in segments))
        )
        heaviest = 0.0 if log_weights is None else log_weights.max()
        parts = []
        for part in segments:
            costs = None if log_weights is None else heaviest - log_weights[part.first : part.end]
            own = None if first_own is None else first_own - part.first
            parts.append(
                part.summer(labels, n_classes).log_sums(
                    queries, bandwidth, costs, floor, double_precision, own
                )
            )
        log_sums, shift = merge_log_sums(parts, bandwidth)
        if heaviest:
            log_sums += heaviest
        if log_sums.min() == -np.inf and log_sums.max(axis=1).min() == -np.inf:
            raise ValueError("A query's squared distances all overflow float64. Scale the features down.")
        return log_sums, shift

    def _rows(self, ids: Indices) -> Floats:
        segments = self._segments
        if len(segments) == 1:
            return segments[0].values[ids]
        rows = np.empty((len(ids), self.n_features), np.result_type(*(part.values for part in segments)))
        for part in segments:
            inside = (ids >= part.first) & (ids < part.end)
            rows[inside] = part.values[ids[inside] - part.first]
        return rows

    def _stored_state(self) -> dict[str, Any]:
        return {"_metric": self._metric, "segments": [segment.values for segment in self._segments]}

    def _restore(self) -> None:
        metric = METRICS.index(check_choice(self._metric, "metric", METRICS))
        segments: Segments = ()
        for stored in vars(self).pop("segments"):
            width = segments[0].values.shape[1] if segments else None
            values = stored_array(stored, "X", (np.float32, np.float64), (None, width))
            require(values.shape[1] and all_finite(values), "X is not a finite matrix.")
            segments = appended(segments, values, metric, borrowed=isinstance(stored, np.memmap))
        require(
            len(segments) == 1 or (segments and all(len(part.values) for part in segments)),
            "rows are missing.",
        )
        self._segments = segments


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
