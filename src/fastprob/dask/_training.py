"""The arguments of `fit` as chunks on the workers. Only the totals of their labels reach the client."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from dask.delayed import Delayed

from fastprob._estimator.batches import Batch, EncodedBatch, LabelEncoding, add_totals
from fastprob._validation.checks import Indices
from fastprob._validation.features import as_features
from fastprob.dask._blocks import Blocks, align, label_blocks, weight_blocks
from fastprob.dask._tasks import combined, fetch, fetch_each, keep, task


class TrainingChunks:
    """First it counts the labels. Once the classes are known, `build` makes a shard of each chunk."""

    def __init__(self, X: Blocks, y: Any, sample_weight: Any) -> None:
        lengths, (features, labels, weights) = align(X, label_blocks(y), weight_blocks(sample_weight))
        batches = [task(Batch)(*parts) for parts in zip(labels, weights, lengths, strict=True)]
        kept = keep([*features, *batches])
        self._features, self._batches = kept[: len(lengths)], kept[len(lengths) :]
        self._first_rows = [0, *accumulate(lengths)]
        (self.seen,) = fetch([combined([task(_seen)(batch) for batch in self._batches], add_totals)])

    def build(
        self,
        encoding: LabelEncoding,
        make: Callable[..., Any],
        *,
        allow_sparse: bool = False,
        allow_nan: bool = False,
    ) -> tuple[list[Delayed], list[int]]:
        """Return `make(start, X, encoded)` for each chunk that has weight, and its number of rows.

        X is checked, and has lost its weightless rows. `start` counts the rows of the shards before.
        """
        self._encoded = keep([task(_encode, encoding)(batch) for batch in self._batches])
        self._sizes = fetch_each(_size, self._encoded)
        chunks = zip(
            self._first_rows, accumulate([0, *self._sizes]), self._features, self._encoded, strict=False
        )
        check = partial(as_features, allow_sparse=allow_sparse, allow_nan=allow_nan)
        shards = keep([task(_shard, make, check, row, start)(X, rows) for row, start, X, rows in chunks])
        fetch_each(_nothing, shards)  # Raises here if a chunk is refused.
        del self._features, self._batches  # Dask would count their memory beside the shards'.
        sizes = [size for size in self._sizes if size]
        return [shard for shard, size in zip(shards, self._sizes, strict=True) if size], sizes

    def removed_rows(self) -> Indices:
        """Return `EncodedBatch.removed_rows` for all the chunks."""
        parts = fetch_each(EncodedBatch.removed_rows, self._encoded)
        return np.concatenate(
            [
                start + removed_rows
                for start, removed_rows in zip(accumulate([0, *self._sizes]), parts, strict=False)
            ]
        )

    def encoded(self) -> Indices:
        """Bring every row's class to the client, as a splitter needs."""
        return np.concatenate([rows.encoded for rows in fetch(self._encoded)])


def _seen(batch: Batch) -> Any:
    return batch.seen


def _encode(encoding: LabelEncoding, batch: Batch) -> EncodedBatch:
    return batch.encode(encoding)


def _size(rows: EncodedBatch) -> int:
    return len(rows.encoded)


def _nothing(shard: Any) -> None:
    return None


def _shard(
    make: Callable[..., Any],
    check: Callable[[Any], Any],
    first_row: int,
    start: int,
    X: Any,
    rows: EncodedBatch,
) -> Any:
    try:
        X = check(X)
    except ValueError as error:
        raise ValueError(f"In the chunk that starts at row {first_row}: {error}") from None
    return make(start, X if rows.kept is None else X[rows.kept], rows)
