"""A segment: a block as one snapshot sees it, with a number for each row and a mask of the live ones."""

from typing import Self

import numpy as np

from fastprob._index import ties
from fastprob._index.block import Block, renamed
from fastprob._index.nearest import NO_ROW, Nearest
from fastprob._index.planner import COSTS
from fastprob._index.soft import RepeatSummer, SoftSummer
from fastprob._index.structs import Request
from fastprob._storage.stored import require, stored_array
from fastprob._validation.checks import Doubles, Floats, Indices

# Once more than this share of a block is removed, the rest is copied. That costs three rows for each removal.
_MOST_REMOVED = 1 / 4
LAST_NUMBER = 1 << 62


class Segment:
    """Rows with rising numbers from `first` to `end - 1`.

    `numbers` is None if they are consecutive, and `live` is None if no row of the block is removed. After
    `renumbered`, a removed row repeats the number of the live row before it, or else `first`.
    """

    def __init__(
        self, block: Block, first: int, numbers: Indices | None = None, live: np.ndarray | None = None
    ) -> None:
        self.block, self.cache, self.values = block, block.cache, block.cache.rows.values
        self.first, self.numbers, self.live = first, numbers, live
        self.end = first + len(self.values) if numbers is None else int(numbers[-1]) + 1
        self.n_live = len(self.values) if live is None else int(np.count_nonzero(live))
        self._summer: SoftSummer | RepeatSummer | None = None

    @classmethod
    def numbered(cls, block: Block, numbers: Indices) -> Self:
        first = int(numbers[0]) if len(numbers) else 0
        is_consecutive = not len(numbers) or numbers[-1] - first == len(numbers) - 1
        return cls(block, first, None if is_consecutive else numbers)

    def by_position(self, by_number: np.ndarray) -> np.ndarray:
        """Return this block's entries of an array that has one for each number."""
        return by_number[self.first : self.end] if self.numbers is None else by_number[self.numbers]

    def only_live(self, by_position: np.ndarray) -> np.ndarray:
        return by_position if self.live is None else by_position[self.live]

    def live_numbers(self) -> Indices:
        return self.only_live(np.arange(self.first, self.end) if self.numbers is None else self.numbers)

    def locate(self, numbers: Indices) -> tuple[Indices, Indices]:
        """Return the places in `numbers` of those that are live here, and their positions in the block."""
        places = np.flatnonzero((numbers >= self.first) & (numbers < self.end))
        if self.numbers is None:
            positions = numbers[places] - self.first
        else:
            first_live = 0 if self.live is None else self.live.argmax()
            positions = np.maximum(self.numbers.searchsorted(numbers[places]), first_live)
            is_held = self.numbers[positions] == numbers[places]
            places, positions = places[is_held], positions[is_held]
        if self.live is None:
            return places, positions
        return places[self.live[positions]], positions[self.live[positions]]

    def without(self, positions: Indices) -> "Segment":
        if not len(positions):
            return self
        live = np.ones(len(self.values), bool) if self.live is None else self.live.copy()
        live[positions] = False
        marked = Segment(self.block, self.first, self.numbers, live)
        is_wasteful = not self.block.borrowed and marked.n_live < (1 - _MOST_REMOVED) * len(live)
        return marked.compacted() if is_wasteful or not marked.n_live else marked

    def compacted(self) -> "Segment":
        """Return the live rows in a block that holds no others, and nothing that was fitted to others."""
        if self.live is None:
            return self
        return Segment.numbered(Block(self.cache.rows.take(self.live)), self.live_numbers())

    def renumbered(self, first: int) -> "Segment":
        """Number the live rows from `first` on, without gaps."""
        if self.live is None:
            return self if first == self.first and self.numbers is None else Segment(self.block, first)
        if self.block.repeats:  # A search under a mask does not group equal rows.
            return self.compacted().renumbered(first)
        return Segment(self.block, first, first - 1 + np.maximum(self.live.cumsum(), 1), self.live)

    def narrowed(self, request: Request) -> tuple[Request, int]:
        """Return the request by position and for live rows only, and how many rows it allows."""
        if request.allowed is None:
            return request if self.live is None else request._replace(allowed=self.live), self.n_live
        allowed = self.by_position(request.allowed)
        allowed = allowed if self.live is None else allowed & self.live
        count = int(np.count_nonzero(allowed))
        return request._replace(allowed=None if count == len(allowed) else allowed), count

    def fill(self, queries: Floats, out: Nearest, request: Request, n_allowed: int) -> None:
        """Search as `narrowed` says, and give the rows found by number."""
        self.block.fill(queries, out, request, n_allowed)
        ids = out[1]
        if self.numbers is not None:
            ids[:] = renamed(ids, self.numbers)
        elif self.first:
            np.add(ids, self.first, out=ids, where=ids != NO_ROW)

    def add_tied(
        self,
        tied: ties.Tied,
        queries: Floats,
        rdists: Doubles,
        k: int,
        labels: np.ndarray,
        weights: Doubles | None,
    ) -> None:
        """Add the rows at each query's `rdists` to `tied`. Labels and weights are by number."""
        repeats = self.block.repeats if self.live is None else None
        labels, weights = self.by_position(labels), None if weights is None else self.by_position(weights)
        for pairs in ties.pairs_at(
            repeats.distinct if repeats else self.cache, queries, rdists, k, self.live
        ):
            if repeats:
                ties.add_groups(tied, *pairs, repeats.groups, labels, weights)
            else:
                ties.add_rows(tied, *pairs, labels, weights)

    def summer(self, labels: np.ndarray | None, n_classes: int) -> SoftSummer | RepeatSummer:
        """Return a summer for these labels, by number: the last one, if they are unchanged."""
        own = np.zeros(len(self.values), np.int32) if labels is None else self.by_position(labels)
        summer = self._summer
        if summer is None or summer.n_classes != n_classes or not np.array_equal(summer.labels, own):
            rows, own = self.cache.rows, own.astype(np.int32)
            if self.live is None and (repeats := self.block.repeats):
                summer = RepeatSummer(rows, repeats.groups, own, n_classes)
            else:
                summer = SoftSummer(rows, own, n_classes, self.live)
            self._summer = summer
        if (
            n_classes == 1
            and self.cache.is_prepared
            and isinstance(summer, SoftSummer)
            and not summer.has_adopted
        ):
            summer.adopt(self.cache.layout(COSTS.prepared_neighbors))
        return summer


def stored_numbers(value: np.ndarray, count: int) -> Indices:
    numbers = stored_array(value, "the row numbers", np.int64, (count,), low=0, high=LAST_NUMBER)
    require((numbers[1:] > numbers[:-1]).all(), "the row numbers do not rise.")
    return numbers
