"""Rows arranged for a search: sketched, put in kd order and grouped into leaves."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastprob._index.inner_product import norm_buckets, with_largest_squares
from fastprob._index.steps import Steps, chunks, finished
from fastprob._index.structs import INNER_PRODUCT, KdTree, Leaves, Rows, Search, Sketch, Transform
from fastprob._native import neighbors as native

# C reads whole vectors, so this many rows of zeros follow packed points and quantized vectors.
PADDING = 64
_QUERY_LEAF = 16  # Queries are ordered down to one vector's worth.
_CHUNK_BYTES = 32 << 20
SMALL_CLASS = 24  # Classes of up to this many rows share leaves.
NO_SKETCH = Sketch(np.empty((0, 0), np.float32))


class Layout(NamedTuple):
    transform: Transform
    leaves: Leaves

    def prepare(
        self, rows: Rows, queries: Rows, batch: int, n_parts: int = 1, allowed: np.ndarray | None = None
    ) -> Search:
        """Sketch the queries, and put them in kd order so that those of a batch want the same leaves."""
        sketch = sketch_rows(queries, self.transform, for_queries=True)
        worth_ordering = (
            self.transform.n_coords and len(queries.values) > 2 * _QUERY_LEAF and len(self.leaves.starts) > 3
        )
        order = kd_order(sketch.coords, _QUERY_LEAF)[0] if worth_ordering else None
        return Search(rows, queries, self.transform, self.leaves, sketch, order, batch, n_parts, allowed)

    def without_leaves(self) -> "Layout":
        """Keep only the quantized rows. A batched scan then makes leaves of those that are allowed."""
        centre, scale, _, _, (_, width) = self.transform
        leaves = Leaves(self.leaves.order, self.leaves.starts[:1], None, (None, self.leaves.quantized[1]))
        return Layout(Transform(centre, scale, quantized_widths=(0, width)), leaves)


NO_LAYOUT = Layout(Transform(), Leaves(np.empty(0, np.int32), np.zeros(1, np.int32)))


def queries_per_chunk(d: int, bytes_per_result: int) -> int:
    """Return how many queries one call to C may take, for its copies, sketches and parts to stay small."""
    bytes_per_query = 14 * d + 48  # A float64 copy, float32 coordinates and two quantized vectors.
    return max(1, _CHUNK_BYTES // (bytes_per_query + bytes_per_result))


def sketch_rows(rows: Rows, transform: Transform, *, for_queries: bool = False) -> Sketch:
    if (sketch := _empty_sketch(len(rows.values), transform)) is not NO_SKETCH:
        native.sketch_rows(rows, transform, sketch, for_queries)
    return sketch


def _sketching(rows: Rows, transform: Transform) -> Steps[Sketch]:
    n, d = rows.values.shape
    coords, norms, quantized = sketch = _empty_sketch(n, transform)
    if norms is None:
        return sketch
    for some in chunks(n, 2 * d):
        levels = tuple(None if level is None else level[some] for level in quantized)
        native.sketch_rows(rows.take(some), transform, Sketch(coords[some], norms[some], levels), False)
        yield
    return sketch


def _empty_sketch(n: int, transform: Transform) -> Sketch:
    if not (transform.n_coords or any(transform.quantized_widths)):
        return NO_SKETCH
    quantized = tuple(
        _padded(n, width + native.QUANTIZED_TERMS_BYTES, np.uint8) if width else None
        for width in transform.quantized_widths
    )
    return Sketch(np.empty((n, transform.n_coords), np.float32), np.empty(n, np.float32), quantized)


def kd_order(
    coords: np.ndarray, leaf_size: int, labels: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return an order of the rows, and the depth of the cut before each place. Labels are cut apart first."""
    n = len(coords) if labels is None else len(labels)
    if labels is None:
        order, range_starts = np.arange(n, dtype=np.int32), np.array([0, n], np.int32)
    else:
        sizes = np.bincount(labels)
        # NumPy sorts 16-bit integers by radix.
        order = np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable").astype(np.int32)
        range_starts = _class_ranges(sizes[sizes > 0])
    cuts = np.zeros(n, np.uint8)
    cuts[range_starts[:-1]] = 1
    if coords.size:
        native.partition(coords, leaf_size, range_starts, order, np.empty_like(order), cuts)
    return order, cuts


def _class_ranges(sizes: np.ndarray) -> np.ndarray:
    """Return where each class starts, and then the end. Small neighbours are joined, to at most a leaf."""
    starts, small = np.cumsum(sizes) - sizes, sizes <= SMALL_CLASS
    stretches = starts // (native.SCAN_LEAF - SMALL_CLASS)
    joined = np.append(False, small[1:] & small[:-1] & (stretches[1:] == stretches[:-1]))
    return np.append(starts[~joined], sizes.sum()).astype(np.int32)


def build_leaves(rows: Rows, transform: Transform, labels: np.ndarray | None = None) -> Layout:
    return finished(building_leaves(rows, transform, labels))


def building_leaves(rows: Rows, transform: Transform, labels: np.ndarray | None = None) -> Steps[Layout]:
    n = len(rows.values)
    if rows.metric == INNER_PRODUCT:
        labels = norm_buckets(rows)
    coords, _, quantized = yield from _sketching(rows, transform)
    if not transform.n_coords and labels is None:
        starts = np.append(np.arange(0, n, native.SCAN_LEAF), n).astype(np.int32)
        return Layout(transform, Leaves(np.arange(n, dtype=np.int32), starts, None, quantized))
    order, cuts = kd_order(coords, native.SCAN_LEAF, labels)
    starts = _group(cuts, native.SCAN_LEAF)
    levels = []
    for level in quantized:
        levels.append(None if level is None else (yield from _gathering(level, order)))
    boxes = _pack(coords, order, starts, transform.n_coords, None) if transform.n_coords else None
    leaves = Leaves(order, starts, boxes, tuple(levels))
    return Layout(transform, with_largest_squares(leaves, rows) if rows.metric == INNER_PRODUCT else leaves)


def build_tree(rows: Rows, transform: Transform) -> tuple[Rows, Layout, KdTree]:
    """Return the rows in leaf order, their leaves, and the tree above those."""
    d = rows.values.shape[1]
    transform = transform._replace(n_coords=d)
    coords = sketch_rows(rows, transform).coords
    order, cuts = kd_order(coords, native.TREE_LEAF)
    starts = _group(cuts, native.TREE_LEAF)
    points = _padded(len(coords), d, np.float32)
    boxes = _pack(coords, order, starts, d, points)
    layout = Layout(transform, Leaves(order, starts))

    lengths = None if rows.lengths is None else _gathered(rows.lengths, order)[: len(order)]
    in_leaf_order = Rows(_gathered(rows.values, order)[: len(order)], rows.metric, lengths)

    packed_levels: list[np.ndarray] = []
    first_children, n_below = [], 0
    while len(boxes) > 1 or not packed_levels:
        cuts = cuts[starts[:-1]]
        starts = _group(cuts, native.TREE_FAN)
        first_children.append(starts[:-1] + n_below)
        n_below += len(boxes)
        packed_levels.append(np.empty_like(boxes))
        boxes = _pack(boxes, None, starts, d, packed_levels[-1])
    packed = np.concatenate([*packed_levels, np.zeros((PADDING, 2 * d), np.float32)])
    first_child = np.concatenate([*first_children, [n_below]], dtype=np.int32)
    return in_leaf_order, layout, KdTree(points, packed, first_child, n_below)


def _padded(n: int, width: int, dtype: DTypeLike) -> np.ndarray:
    array: np.ndarray = np.empty((n + PADDING, width), dtype)
    array[n:].view(np.uint8).fill(0)
    return array


def _gathered(rows: np.ndarray, order: np.ndarray) -> np.ndarray:
    return finished(_gathering(rows, order))


def _gathering(rows: np.ndarray, order: np.ndarray) -> Steps[np.ndarray]:
    gathered = _padded(len(order), rows.shape[1], rows.dtype)
    for some in chunks(len(order), rows[0].nbytes):
        yield
        native.gather_rows(rows, order[some], gathered[some])
    return gathered


def _group(cuts: np.ndarray, size: int) -> np.ndarray:
    starts = np.empty(len(cuts) + 1, np.int32)
    return starts[: native.group(cuts, size, starts) + 1].copy()


def _pack(
    items: np.ndarray, order: np.ndarray | None, starts: np.ndarray, n_coords: int, packed: np.ndarray | None
) -> np.ndarray:
    boxes = np.empty((len(starts) - 1, 2 * n_coords), np.float32)
    native.pack_groups(items, order, starts, boxes, packed)
    return boxes
