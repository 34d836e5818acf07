"""An index's rows in a few blocks, so that adding some leaves the large blocks' structures alone."""

from dataclasses import dataclass

import numpy as np

from fastprob._index import planner, ties
from fastprob._index.cache import SearchCache
from fastprob._index.layout import queries_per_chunk
from fastprob._index.nearest import Nearest, empty_nearest, fill_nearest, merge_nearest
from fastprob._index.repeats import Groups, RepeatSearcher, has_many_repeats
from fastprob._index.soft import LogSums, RepeatSummer, SoftSummer, merge_log_sums
from fastprob._index.structs import Rows
from fastprob._utils.lazy import lazy
from fastprob._validation.checks import Doubles, Floats, Indices

_MAX_ROWS = 1 << 30  # C numbers a segment's rows in 32 bits.
_SMALL_SIZE = 1 << 15  # Values. Copying these costs about as much as searching one more segment.


class Segment:
    """The rows `first` to `end - 1`. Borrowed ones are never copied."""

    def __init__(self, values: Floats, first: int, metric: int, borrowed: bool) -> None:
        self.values, self.first, self.end, self.borrowed = values, first, first + len(values), borrowed
        self.cache = SearchCache(Rows.of(values, metric))
        self._summer: SoftSummer | RepeatSummer | None = None

    @lazy
    def repeats(self) -> RepeatSearcher | None:
        """None unless enough rows are equal to slow a search. That depends on the rows alone."""
        return RepeatSearcher(self.cache.rows) if has_many_repeats(self.cache.rows) else None

    def fill(self, queries: Floats, out: Nearest) -> None:
        """Search, with ids that count from this segment's first row."""
        n, d = self.values.shape
        if (planner.forced.group_repeats or planner.repays_set_up(n, d, self.cache.seen)) and self.repeats:
            self.repeats.fill(queries, out)
        else:
            fill_nearest(self.cache, queries, out)

    def search(self, queries: Floats, k: int) -> Nearest:
        rdists, ids = found = empty_nearest(len(queries), min(k, len(self.values)))
        self.fill(queries, found)
        return rdists, ids + self.first

    def add_tied(
        self,
        tied: ties.Tied,
        queries: Floats,
        rdists: Doubles,
        k: int,
        labels: np.ndarray,
        weights: Doubles | None,
    ) -> None:
        """Add the rows at each query's `rdists` to `tied`. Labels and weights are the whole index's."""
        own, repeats = slice(self.first, self.end), self.repeats
        labels, weights = labels[own], None if weights is None else weights[own]
        for pairs in ties.pairs_at(repeats.distinct if repeats else self.cache, queries, rdists, k):
            if repeats:
                ties.add_groups(tied, *pairs, repeats.groups, labels, weights)
            else:
                ties.add_rows(tied, *pairs, labels, weights)

    def summer(self, labels: np.ndarray | None, n_classes: int) -> SoftSummer | RepeatSummer:
        """Return a summer for the index's labels: the last one, if they are unchanged."""
        own = np.zeros(len(self.values), np.int32) if labels is None else labels[self.first : self.end]
        summer = self._summer
        if summer is None or summer.n_classes != n_classes or not np.array_equal(summer.labels, own):
            rows, own, repeats = self.cache.rows, own.astype(np.int32), self.repeats
            summer = (
                RepeatSummer(rows, repeats.groups, own, n_classes)
                if repeats
                else SoftSummer(rows, own, n_classes)
            )
            self._summer = summer
        return summer


@dataclass(frozen=True)
class Segments:
    """All the rows of an index at one moment, and the searches over them. Arguments are checked already.

    A change makes a new one, which shares the segments that it leaves alone.
    """

    metric: int
    parts: tuple[Segment, ...] = ()

    def __len__(self) -> int:
        return self.parts[-1].end if self.parts else 0

    @property
    def n_features(self) -> int:
        return self.parts[0].values.shape[1]

    def appended(self, values: Floats, *, borrowed: bool = False) -> "Segments":
        starts = range(0, max(len(values), 1), _MAX_ROWS)
        added = (Segment(values[i : i + _MAX_ROWS], len(self) + i, self.metric, borrowed) for i in starts)
        return Segments(self.metric, (*self.parts, *added))

    def merged_in(self, values: Floats) -> "Segments":
        """Append rows so that sizes fall geometrically: O(log n) segments, and as many copies of any row."""
        kept = [part for part in self.parts if len(part.values)]
        merged, size = [values], values.size
        while kept and not kept[-1].borrowed and kept[-1].values.size <= max(2 * size, _SMALL_SIZE):
            merged.insert(0, kept.pop().values)
            size += merged[0].size
        return Segments(self.metric, tuple(kept)).appended(
            np.concatenate(merged) if len(merged) > 1 else values
        )

    def take(self, ids: Indices) -> Floats:
        if len(self.parts) == 1:
            return self.parts[0].values[ids]
        rows = np.empty((len(ids), self.n_features), np.result_type(*(part.values for part in self.parts)))
        for part in self.parts:
            inside = (ids >= part.first) & (ids < part.end)
            rows[inside] = part.values[ids[inside] - part.first]
        return rows

    def nearest(self, queries: Floats, k: int) -> Nearest:
        """Return the reduced distances and ids of the k nearest."""
        parts, (m, d) = self.parts, queries.shape
        rdists, ids = empty_nearest(m, k)
        for part in parts:
            part.cache.expect(m)
        chunk = queries_per_chunk(d, 2 * k if len(parts) == 1 else 32 * k * (len(parts) + 1))
        if len(parts) == 1 and 0 < m <= chunk:  # Spares a small search the slicing.
            parts[0].fill(queries, (rdists, ids))
            return rdists, ids
        for start in range(0, m, chunk):
            some = slice(start, start + chunk)
            if len(parts) == 1:
                parts[0].fill(queries[some], (rdists[some], ids[some]))
            else:
                rdists[some], ids[some] = merge_nearest([part.search(queries[some], k) for part in parts], k)
        return rdists, ids

    def nearest_others(self, k: int) -> Nearest:
        """Search for each stored row's k + 1 nearest, and drop the row itself, or else the last."""
        rdists, ids = empty_nearest(len(self), k)
        chunk = 1 + queries_per_chunk(self.n_features, 64 * k)
        for part in self.parts:
            for start in range(part.first, part.end, chunk):
                own = np.arange(start, min(start + chunk, part.end))
                some = slice(start, start + len(own))
                found_rdists, found_ids = self.nearest(part.values[start - part.first :][: len(own)], k + 1)
                others = found_ids != own[:, None]
                others[others.all(axis=1), k] = False
                rdists[some], ids[some] = (
                    found_rdists[others].reshape(-1, k),
                    found_ids[others].reshape(-1, k),
                )
        return rdists, ids

    def tied(
        self,
        queries: Floats,
        rdists: Doubles,
        k: int,
        *,
        labels: np.ndarray,
        n_classes: int,
        weights: Doubles | None = None,
    ) -> ties.Tied:
        """Return how many rows lie at exactly each query's `rdists`, and their weight in each class.

        `k` is about how many rows lie nearer, and changes only the speed. This costs one more search, so a
        vote asks only for the queries whose k-th reduced distance equals the next.
        """
        # A query with the values and the reduced distance of an earlier one takes its answer.
        alike = Groups.of(Rows.of(queries, self.metric))
        earlier = alike.firsts[alike.numbers]
        asked, places = np.unique(
            np.where(rdists == rdists[earlier], earlier, np.arange(len(rdists))), return_inverse=True
        )
        tied = ties.Tied(np.zeros(len(asked), np.int64), np.zeros((len(asked), n_classes)))
        for part in self.parts if len(asked) else ():
            part.add_tied(tied, queries[asked], rdists[asked], k, labels, weights)
        return ties.Tied(tied.counts[places], tied.class_weights[places])

    def class_log_sums(
        self,
        queries: Floats,
        bandwidth: float,
        *,
        labels: np.ndarray | None = None,
        n_classes: int = 1,
        log_weights: Doubles | None = None,
        floor: float = 0.0,
        own: Segment | None = None,
    ) -> LogSums:
        """Return (log_sums, shift), such that for each query and class

            log_sums - shift / bandwidth**2 = log sum(weight * exp(-d**2 / bandwidth**2)).

        `floor` is the share of the total that the caller will add to every class. With `own`, the queries are
        the rows of that segment, and each leaves itself out; there are then no labels or weights.
        """
        if not len(queries):
            return np.empty((0, n_classes)), np.empty(0)
        double_precision = queries.itemsize == 8 or any(part.values.itemsize == 8 for part in self.parts)
        heaviest = 0.0 if log_weights is None else log_weights.max()
        found = []
        for part in self.parts:
            costs = None if log_weights is None else heaviest - log_weights[part.first : part.end]
            summer = part.summer(labels, n_classes)
            found.append(summer.log_sums(queries, bandwidth, costs, floor, double_precision, part is own))
        log_sums, shift = merge_log_sums(found, bandwidth)
        if heaviest:
            log_sums += heaviest
        if (log_sums[log_sums[:, 0] == -np.inf] == -np.inf).all(axis=1).any():
            raise ValueError("A query's squared distances all overflow float64. Scale the features down.")
        return log_sums, shift
