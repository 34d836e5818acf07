"""From Dask arrays, frames and series, or arrays in memory, to blocks of whole rows.

Rows pair up by position, so X, y and the weights must come from one run of the steps that they share: a
shuffle or a query may order its rows differently each time. Optimising a graph gives it its own copy of such
a step. So graphs are taken as they are, and computed together.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastprob._validation.checks import as_array, as_floats, check_matrix_shape, is_sparse, warn
from fastprob._validation.labels import as_labels
from fastprob._validation.shuffles import ADVICE_ON_SHUFFLES, shuffles_in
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
        partitions = value.to_delayed(optimize_graph=_only_selects_from_parquet(value))
        return Blocks(name, partitions, [math.nan] * len(partitions), tuple(value.shape[1:]))
    if math.isnan(sum(value.shape[1:])):
        raise ValueError(f"{name} has an unknown number of columns. Call {name}.compute_chunk_sizes() first.")
    chunks: dict[int, Any] = dict.fromkeys(range(1, value.ndim), -1)
    if most_rows and value.shape[0] > 0:
        chunks[0] = tuple(piece for length in value.chunks[0] for piece in _pieces(length, most_rows))
    value = value.rechunk(chunks)
    chunks_of_rows = value.to_delayed(optimize_graph=False).ravel().tolist()
    return Blocks(name, chunks_of_rows, list(value.chunks[0]), value.shape[1:])


def _only_selects_from_parquet(frame: Any) -> bool:
    """Such rows have a fixed order, and optimising spares reading the other columns."""
    return all(type(step).__name__.startswith(("Projection", "ReadParquet")) for step in frame.expr.walk())


def _pieces(length: int, most: int) -> list[int]:
    count = max(-(-length // most), 1)
    return [(length + i) // count for i in range(count)]


def align(first: Blocks, *others: Blocks | None) -> tuple[list[int], list[list[Any]]]:
    """Cut the others like the first. Return the lengths and each one's blocks, without empty ones."""
    given = [blocks for blocks in (first, *others) if blocks is not None]
    if len({frozenset(shuffles_in(blocks.values[0])) for blocks in given}) > 1:
        _warn_of_order(given, "do not come from the same run of a shuffle")
    measured = _measured(given)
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
    surveys, measured, indexes = fetch_each(_survey, kept), {}, []
    for blocks in collections:
        count = len(blocks.values)
        lengths, hashes = zip(*surveys[:count], strict=True)
        measured[blocks.name] = Blocks(blocks.name, kept[:count], list(lengths), blocks.row_shape)
        indexes.append(hashes)
        kept, surveys = kept[count:], surveys[count:]
    if any(_is_reordered(*pair) for other in indexes[1:] for pair in zip(indexes[0], other, strict=False)):
        _warn_of_order(collections, "have the same index in different orders")
    return measured


class _IndexHashes(NamedTuple):
    unordered: int
    ordered: int


def _survey(block: Any) -> tuple[int, _IndexHashes | None]:
    """Return a block's length and, for a partition of a frame, hashes of its index."""
    if not hasattr(block, "iloc"):
        return _length(block), None
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(block.index).to_numpy()
    return len(block), _IndexHashes(int(hashes.sum()), zlib.crc32(hashes.tobytes()))


def _is_reordered(ours: _IndexHashes | None, theirs: _IndexHashes | None) -> bool:
    return bool(ours and theirs and ours.unordered == theirs.unordered and ours.ordered != theirs.ordered)


def _warn_of_order(collections: Sequence[Blocks], problem: str) -> None:
    names = " and ".join(blocks.name for blocks in collections)
    warn(f"{names} {problem}, so their rows, which pair up by position, may not match. {ADVICE_ON_SHUFFLES}")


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
