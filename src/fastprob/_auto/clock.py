"""Keeping a fit to its time limit."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from fastprob._estimator.progress import supervised

# What a second of the limit allows. A step of a fit cannot be cut short, and these keep the longest one, such
# as encoding the rows or an epoch of a network, to about a tenth of the limit on one core.
_ROWS_A_SECOND, _CELLS_A_SECOND = 20_000, 2_000_000
_SHORTEST_LIMIT = 0.5  # What the members get even if reading the table took all the time.
_SPARSE_COLUMNS_A_SECOND = 500
BLENDING_SECONDS = 1e-6  # For each held-out row and class, with the report. Measured on one core.
_BLENDING_SHARE = 0.2


class OutOfTimeError(Exception):
    """A member's turn ended before it had a model."""


class Clock:
    def __init__(self, limit: float | None, start: float) -> None:
        now = monotonic()
        self._limit = math.inf if limit is None else max(limit - (now - start), _SHORTEST_LIMIT)
        self._end = now + self._limit
        self.cut_short = False  # Whether the last turn was told to stop.
        self.last_turn = 0.0  # In seconds.

    def most_rows(self, cells_a_row: float) -> float:
        return self._limit * min(_ROWS_A_SECOND, _CELLS_A_SECOND / cells_a_row)

    def most_sparse_columns(self) -> float:
        return self._limit * _SPARSE_COLUMNS_A_SECOND

    def most_held_out_scores(self) -> float:
        return self._limit * _BLENDING_SHARE / BLENDING_SECONDS

    def reserve(self, seconds: float) -> None:
        """Keep some time back, or with a negative number give it back."""
        self._end -= seconds

    def left(self) -> float:
        return self._end - monotonic()

    @contextmanager
    def turn(self, stop_at: float, abandon_at: float, on_step: Callable[[], Any]) -> Iterator[None]:
        """Ask a fit to stop at one share of the time that is left, and abandon it at another."""
        start, self.cut_short = monotonic(), False
        if start >= self._end:
            raise OutOfTimeError

        def after_step() -> bool:
            on_step()
            used = (monotonic() - start) / (self._end - start)
            if used >= abandon_at:
                raise OutOfTimeError
            self.cut_short = used >= stop_at
            return self.cut_short

        with supervised(after_step):
            yield
        self.last_turn = monotonic() - start
