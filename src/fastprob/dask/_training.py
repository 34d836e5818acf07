"""The arguments of `fit` as chunks on the workers. Only tallies of their labels reach the client."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
from dask.delayed import Delayed

from fastprob._estimator.batches import Batch, Coding, Encoded, add_tallies
from fastprob._validation.checks import Indices
from fastprob._validation.features import as_features
from fastprob.dask._blocks import Blocks, align, label_blocks, weight_blocks
from fastprob.dask._tasks import combined, fetch, fetch_each, keep, task


class TrainingChunks:
    """First it tallies the labels. Once the classes are known, `build` makes a shard of each chunk."""

    def __init__(self, X: Blocks, y: Any, sample_weight: Any) -> None:
        lengths, (features, labels, weights) = align(X, label_blocks(y), weight_blocks(sample_weight))
        batches = [task(Batch)(*parts) for parts in zip(labels, weights, lengths, strict=True)]
        kept = keep([*features, *batches])
        self._features, self._batches = kept[: len(lengths)], kept[len(lengths) :]
        self._first_rows = [0, *accumulate(lengths)]
        (self.tally,) = fetch([combined([task(_tally)(batch) for batch in self._batches], add_tallies)])

    def build(
        self, coding: Coding, make: Callable[..., Any], *, allow_sparse: bool = False
    ) -> tuple[list[Delayed], list[int]]:
        """Return `make(start, X, encoded)` for each chunk that has weight, and its number of rows.

        X is checked, and has lost its weightless rows. `start` counts the rows of the shards before.
        """
        self._encoded = keep([task(_encode, coding)(batch) for batch in self._batches])
        self._sizes = fetch_each(_size, self._encoded)
        chunks = zip(
            self._first_rows, accumulate([0, *self._sizes]), self._features, self._encoded, strict=False
        )
        shards = keep(
            [task(_shard, make, allow_sparse, row, start)(X, rows) for row, start, X, rows in chunks]
        )
        fetch_each(_nothing, shards)  # Raises here if a chunk is refused.
        del self._features, self._batches  # Dask would count their memory beside the shards'.
        sizes = [size for size in self._sizes if size]
        return [shard for shard, size in zip(shards, self._sizes, strict=True) if size], sizes

    def gaps(self) -> Indices:
        """Return `Encoded.gaps` for all the chunks."""
        parts = fetch_each(Encoded.gaps, self._encoded)
        return np.concatenate(
            [start + gaps for start, gaps in zip(accumulate([0, *self._sizes]), parts, strict=False)]
        )

    def codes(self) -> Indices:
        """Bring every row's class to the client, as a splitter needs."""
        return np.concatenate([rows.codes for rows in fetch(self._encoded)])


def _tally(batch: Batch) -> Any:
    return batch.tally


def _encode(coding: Coding, batch: Batch) -> Encoded:
    return batch.encode(coding)


def _size(rows: Encoded) -> int:
    return len(rows.codes)


def _nothing(shard: Any) -> None:
    return None


def _shard(
    make: Callable[..., Any], allow_sparse: bool, first_row: int, start: int, X: Any, rows: Encoded
) -> Any:
    try:
        X = as_features(X, allow_sparse=allow_sparse, allow_nan=False)
    except ValueError as error:
        raise ValueError(f"In the chunk that starts at row {first_row}: {error}") from None
    return make(start, X if rows.kept is None else X[rows.kept], rows)
