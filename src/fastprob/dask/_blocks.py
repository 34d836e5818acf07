"""From Dask arrays, frames and series, or arrays in memory, to blocks of whole rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastprob._checks import as_array, as_floats, check_matrix_shape, is_sparse
from fastprob._labels import as_labels
from fastprob.dask._tasks import fetch_each, keep, task


@dataclass(frozen=True)
class Blocks:
    name: str  # Of the argument, for messages.
    values: list[Delayed]
    lengths: list[Any]  # NaN where unknown.
    row_shape: tuple[int, ...]

    @property
    def is_measured(self) -> bool:
        return not math.isnan(sum(self.lengths))


def feature_blocks(X: Any, most_rows: int | None = None) -> Blocks:
    """Return the blocks of X, unchecked. Those of known length are cut to `most_rows`."""
    if not dask.is_dask_collection(X):
        X = X.tocsr() if is_sparse(X) else as_floats(X, "X")
    if len(X.shape) != 2 or not X.shape[1]:
        check_matrix_shape(tuple(n if isinstance(n, int) else -1 for n in X.shape), "X")
    return blocks_of(X, "X", most_rows)


def label_blocks(y: Any) -> Blocks:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    return blocks_of(y if dask.is_dask_collection(y) else as_labels(y, "y"), "y")


def weight_blocks(sample_weight: Any) -> Blocks | None:
    return None if sample_weight is None else blocks_of(sample_weight, "sample_weight")


def blocks_of(value: Any, name: str, most_rows: int | None = None) -> Blocks:
    if not dask.is_dask_collection(value):
        value = value if is_sparse(value) else as_array(value, name)
        if not value.ndim:
            raise ValueError(f"{name} must have an entry for each row, but is a single value.")
        value = da.from_array(value, chunks=-1, name=False, asarray=False)
    if not isinstance(value, da.Array):
        partitions = value.to_delayed()
        return Blocks(name, partitions, [math.nan] * len(partitions), tuple(value.shape[1:]))
    if math.isnan(sum(value.shape[1:])):
        raise ValueError(f"{name} has an unknown number of columns. Call {name}.compute_chunk_sizes() first.")
    chunks: dict[int, Any] = dict.fromkeys(range(1, value.ndim), -1)
    if most_rows and value.shape[0] > 0:
        chunks[0] = tuple(piece for length in value.chunks[0] for piece in _pieces(length, most_rows))
    value = value.rechunk(chunks)
    return Blocks(name, value.to_delayed().ravel().tolist(), list(value.chunks[0]), value.shape[1:])


def _pieces(length: int, most: int) -> list[int]:
    count = max(-(-length // most), 1)
    return [(length + i) // count for i in range(count)]


def align(first: Blocks, *others: Blocks | None) -> tuple[list[int], list[list[Any]]]:
    """Cut the others like the first. Return the lengths and each one's blocks, without empty ones."""
    measured = _measured([blocks for blocks in (first, *others) if blocks is not None])
    first = measured[first.name]
    for blocks in measured.values():
        if sum(blocks.lengths) != sum(first.lengths):
            raise ValueError(
                f"{first.name} has {sum(first.lengths)} rows but {blocks.name} has {sum(blocks.lengths)}: "
                "give one for each row."
            )
    lengths = [length for length in first.lengths if length]
    if not lengths:
        raise ValueError(f"{first.name} has 0 sample(s) while a minimum of 1 is required.")
    return lengths, [
        [None] * len(lengths) if blocks is None else list(_cut(measured[blocks.name], lengths))
        for blocks in (first, *others)
    ]


def _measured(collections: Sequence[Blocks]) -> dict[str, Blocks]:
    """Find the unknown lengths. That computes the blocks, so keep them: at once, to share their inputs."""
    if all(blocks.is_measured for blocks in collections):
        return {blocks.name: blocks for blocks in collections}
    kept = keep([value for blocks in collections for value in blocks.values])
    lengths, measured = fetch_each(_length, kept), {}
    for blocks in collections:
        count = len(blocks.values)
        measured[blocks.name] = Blocks(blocks.name, kept[:count], lengths[:count], blocks.row_shape)
        kept, lengths = kept[count:], lengths[count:]
    return measured


def _length(block: Any) -> int:
    return block.shape[0]


def _cut(blocks: Blocks, lengths: list[int]) -> Iterator[Delayed]:
    edges = np.array([0, *accumulate(blocks.lengths)])
    for end, length in zip(accumulate(lengths), lengths, strict=True):
        first, last = np.searchsorted(edges, [end - length, end - 1], side="right") - 1
        if first == last and blocks.lengths[first] == length:
            yield blocks.values[first]
        else:
            start = int(end - length - edges[first])
            yield task(_rows_of, blocks.name, slice(start, start + length))(blocks.values[first : last + 1])


def _rows_of(name: str, rows: slice, blocks: list[Any]) -> np.ndarray:
    arrays = [as_array(block, name) for block in blocks if _length(block)]
    return (np.concatenate(arrays) if len(arrays) > 1 else arrays[0])[rows].copy()
