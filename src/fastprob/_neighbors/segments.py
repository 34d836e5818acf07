"""An index's rows in a few blocks, so that adding some leaves the large blocks' structures alone."""

import numpy as np

from fastprob._checks import Floats
from fastprob._neighbors.nearest import Nearest, NearestSearcher
from fastprob._neighbors.records import Rows
from fastprob._neighbors.soft import SoftSummer

_MAX_ROWS = 1 << 30  # C numbers a segment's rows in 32 bits.
_SMALL_SIZE = 1 << 15  # Values. Copying these costs about as much as searching one more segment.


class Segment:
    """The rows `first` to `end - 1`. Borrowed ones are never copied."""

    def __init__(self, values: Floats, first: int, metric: int, borrowed: bool) -> None:
        self.values, self.first, self.end, self.borrowed = values, first, first + len(values), borrowed
        self.nearest = NearestSearcher(Rows.of(values, metric))
        self._summer: SoftSummer | None = None

    def search(self, queries: Floats, k: int) -> Nearest:
        shape = len(queries), min(k, len(self.values))
        keys, ids = np.empty(shape), np.empty(shape, np.int64)
        self.nearest.search(queries, keys, ids)
        return keys, ids + self.first

    def summer(self, labels: np.ndarray | None, n_classes: int) -> SoftSummer:
        """Return a summer for the index's labels: the last one, if they are unchanged."""
        own = np.zeros(len(self.values), np.int32) if labels is None else labels[self.first : self.end]
        summer = self._summer
        if summer is None or summer.n_classes != n_classes or not np.array_equal(summer.labels, own):
            summer = self._summer = SoftSummer(self.nearest.rows, own.astype(np.int32), n_classes)
        return summer


Segments = tuple[Segment, ...]


def appended(segments: Segments, values: Floats, metric: int, *, borrowed: bool = False) -> Segments:
    first = segments[-1].end if segments else 0
    starts = range(0, max(len(values), 1), _MAX_ROWS)
    return (*segments, *(Segment(values[i : i + _MAX_ROWS], first + i, metric, borrowed) for i in starts))


def merged_in(segments: Segments, values: Floats, metric: int) -> Segments:
    """Append rows so that sizes fall geometrically: O(log n) segments, and as many copies of any row."""
    kept = [segment for segment in segments if len(segment.values)]
    parts, size = [values], values.size
    while kept and not kept[-1].borrowed and kept[-1].values.size <= max(2 * size, _SMALL_SIZE):
        parts.insert(0, kept.pop().values)
        size += parts[0].size
    return appended(tuple(kept), np.concatenate(parts) if len(parts) > 1 else values, metric)
