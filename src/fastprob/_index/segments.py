"""An index's rows in a few blocks, so that adding some leaves the large blocks' structures alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from fastprob._index import ties
from fastprob._index.block import Block
from fastprob._index.layout import queries_per_chunk
from fastprob._index.nearest import Nearest, empty_nearest, merge_nearest
from fastprob._index.planner import MAX_ROWS, SMALL_SIZE
from fastprob._index.repeats import Groups
from fastprob._index.row_types import concatenated, widened
from fastprob._index.segment import Segment
from fastprob._index.soft import LogSums, merge_log_sums
from fastprob._index.structs import ANY_ROW, Request, Rows
from fastprob._validation.checks import Doubles, Floats, Indices


@dataclass(frozen=True)
class Segments:
    """All the rows of an index at one moment, and the searches over them. Arguments are checked already.

    A change makes a new one, which shares the blocks that it leaves alone. Every segment has a live row,
    except the only one of an empty index.
    """

    metric: int
    parts: tuple[Segment, ...] = ()
    next_number: int = 0
    n_live: int = 0
    is_prepared: bool = False  # If so, a change prepares the blocks that it makes, and no query has to.
    recall: float = 1.0  # The one that they are prepared for,
    typical_queries: Floats | None = None  # and the queries to measure it on.

    def __len__(self) -> int:
        return self.n_live

    @property
    def n_features(self) -> int:
        return self.parts[0].values.shape[1]

    def with_parts(self, parts: Iterable[Segment], next_number: int) -> "Segments":
        parts = tuple(parts)
        parts = tuple(part for part in parts if part.n_live) or parts[-1:]
        for part in parts if self.is_prepared else ():
            part.block.prepare(self.recall, self.typical_queries)
        return replace(self, parts=parts, next_number=next_number, n_live=sum(part.n_live for part in parts))

    def prepared(self, recall: float = 1.0, queries: Floats | None = None) -> "Segments":
        """The defaults keep the recall and the queries of an earlier call."""
        recall = self.recall if recall == 1 else recall
        queries = self.typical_queries if queries is None else queries
        return replace(self, is_prepared=True, recall=recall, typical_queries=queries).with_parts(
            self.parts, self.next_number
        )

    def appended(self, values: Floats, *, borrowed: bool = False) -> "Segments":
        added = self._segments_of(values, self.next_number, None, borrowed)
        return self.with_parts((*self.parts, *added), self.next_number + len(values))

    def merged_in(self, values: Floats) -> "Segments":
        """Append rows so that sizes fall geometrically: O(log n) segments, and as many copies of any row."""
        kept, d = [part for part in self.parts if part.n_live], values.shape[1]
        merged: list[Segment] = []
        n, end = len(values), self.next_number + len(values)
        while kept and not kept[-1].block.borrowed and kept[-1].n_live <= max(2 * n, SMALL_SIZE // d):
            merged.insert(0, kept.pop())
            n += merged[0].n_live
        first, numbers = merged[0].first if merged else self.next_number, None
        if end - first != n:
            old = (part.live_numbers() for part in merged)
            numbers = np.concatenate([*old, np.arange(self.next_number, end)])
        if merged:
            values = concatenated([*(part.only_live(part.values) for part in merged), values])
        return self.with_parts((*kept, *self._segments_of(values, first, numbers, False)), end)

    def without(self, numbers: Indices) -> "Segments":
        """Remove rows. Raises a ValueError unless all are live."""
        is_found = np.zeros(len(numbers), bool)
        located = [part.locate(numbers) for part in self.parts]
        for places, _ in located:
            is_found[places] = True
        if not is_found.all():
            number = numbers[is_found.argmin()]
            why = "has been removed already" if 0 <= number < self.next_number else "was never added"
            raise ValueError(f"numbers has {number}, a row that {why}. Nothing was removed.")
        parts = [part.without(positions) for part, (_, positions) in zip(self.parts, located, strict=True)]
        return self.with_parts(parts, self.next_number)

    def compacted(self) -> "Segments":
        return self.with_parts((part.compacted() for part in self.parts), self.next_number)

    def renumbered(self) -> "Segments":
        """Return the live rows, numbered from 0 without gaps."""
        parts, first = [], 0
        for part in self.parts:
            parts.append(part.renumbered(first))
            first += part.n_live
        return self.with_parts(parts, first)

    def _segments_of(
        self, values: Floats, first: int, numbers: Indices | None, borrowed: bool
    ) -> Iterator[Segment]:
        for start in range(0, max(len(values), 1), MAX_ROWS):
            some = slice(start, start + MAX_ROWS)
            block = Block(Rows.of(values[some], self.metric), borrowed)
            yield Segment(block, first + start) if numbers is None else Segment.numbered(block, numbers[some])

    def numbers(self) -> Indices:
        return np.concatenate([part.live_numbers() for part in self.parts])

    def count_allowed(self, request: Request) -> int:
        if request.allowed is None:
            return self.n_live
        if self.n_live == self.next_number:
            return int(np.count_nonzero(request.allowed))
        return sum(part.narrowed(request)[1] for part in self.parts)

    def take(self, numbers: Indices) -> Floats:
        """Return a copy of some live rows, as floats."""
        if len(self.parts[0].values) == self.parts[0].n_live == self.next_number:
            return widened(self.parts[0].values[numbers])
        dtype = np.result_type(*(widened(part.values[:0]) for part in self.parts))
        rows = np.empty((len(numbers), self.n_features), dtype)
        for part in self.parts:
            places, positions = part.locate(numbers)
            rows[places] = widened(part.values[positions])
        return rows

    def live_rows(self, chunk: int) -> Iterator[tuple[Floats, Indices]]:
        """Yield the values and numbers of all live rows, in order, at most `chunk` at a time."""
        for part in self.parts:
            numbers = part.live_numbers()
            positions = None if part.live is None else np.flatnonzero(part.live)
            for start in range(0, part.n_live, chunk):
                some = slice(start, start + chunk)
                yield widened(part.values[some if positions is None else positions[some]]), numbers[some]

    def nearest(self, queries: Floats, k: int, request: Request = ANY_ROW) -> Nearest:
        """Return the reduced distances and numbers of the k nearest. At least k rows are allowed."""
        m, d = queries.shape
        rdists, ids = empty_nearest(m, k)
        part = self.parts[0]
        is_whole = request is ANY_ROW and len(part.values) == part.n_live == self.next_number
        if is_whole and 0 < m <= queries_per_chunk(d, 2 * k):  # Spares a small search all that follows.
            part.cache.expect(m)
            part.block.fill(queries, (rdists, ids), request, part.n_live)
            return rdists, ids
        asked = []
        for part in self.parts:
            narrowed, count = part.narrowed(request)
            if count:
                part.cache.expect(m)
                asked.append((part, narrowed, count))
        chunk = queries_per_chunk(d, 2 * k if len(asked) == 1 else 32 * k * (len(asked) + 1))
        for start in range(0, m, chunk):
            some = slice(start, start + chunk)
            out = rdists[some], ids[some]
            found = [out] if len(asked) == 1 else [empty_nearest(len(out[0]), min(k, n)) for *_, n in asked]
            for (part, narrowed, count), into in zip(asked, found, strict=True):
                part.fill(queries[some], into, narrowed, count)
            if len(found) > 1:
                rdists[some], ids[some] = merge_nearest(found, k)
        return rdists, ids

    def nearest_others(self, k: int, request: Request = ANY_ROW) -> Nearest:
        """Search for each live row's k + 1 nearest, and drop the row itself, or else the last."""
        (rdists, ids), start = empty_nearest(len(self), k), 0
        for values, own in self.live_rows(1 + queries_per_chunk(self.n_features, 64 * k)):
            found_rdists, found_ids = self.nearest(values, k + 1, request)
            others = found_ids != own[:, None]
            others[others.all(axis=1), k] = False
            some, start = slice(start, start + len(own)), start + len(own)
            rdists[some], ids[some] = found_rdists[others].reshape(-1, k), found_ids[others].reshape(-1, k)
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
        all the rows of that segment's block, and each leaves itself out; there are then no labels or weights.
        The result is for its live rows.
        """
        if not len(queries):
            return np.empty((0, n_classes)), np.empty(0)
        # Integers count as float64, as they do everywhere in fastprob.
        double_precision = queries.itemsize == 8 or any(part.values.itemsize in (1, 8) for part in self.parts)
        heaviest = 0.0 if log_weights is None else log_weights.max()
        found = []
        for part in self.parts:
            costs = None if log_weights is None else heaviest - part.by_position(log_weights)
            summer = part.summer(labels, n_classes)
            found.append(summer.log_sums(queries, bandwidth, costs, floor, double_precision, part is own))
        log_sums, shift = merge_log_sums(found, bandwidth)
        if own:
            log_sums, shift = own.only_live(log_sums), own.only_live(shift)
        if heaviest:
            log_sums += heaviest
        if (log_sums[log_sums[:, 0] == -np.inf] == -np.inf).all(axis=1).any():
            raise ValueError("A query's squared distances all overflow float64. Scale the features down.")
        return log_sums, shift
