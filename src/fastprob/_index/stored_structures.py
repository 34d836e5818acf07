"""A block's structures as fields of a file, and the checks that make them safe for C to read again.

Shapes, counts and positions steer memory accesses, and are all checked. Rows, boxes and quantized vectors
only enter arithmetic, so they may hold any bytes and are not read here.
"""

from typing import Any

import numpy as np

from fastprob._index import planner
from fastprob._index.block import Block
from fastprob._index.cache import SearchCache
from fastprob._index.layout import PADDING, Layout
from fastprob._index.probing import Prober
from fastprob._index.repeats import Groups, RepeatSearcher
from fastprob._index.row_types import ROW_TYPES
from fastprob._index.structs import COSINE, INNER_PRODUCT, KdTree, Leaves, Rows, Transform
from fastprob._native import neighbors as native
from fastprob._storage.stored import Fields, require, stored_array

_SKETCH_RANGE = 2.0**41  # Twice that of bounds/sketch.h. Beyond it, a kd-tree's bounds could become NaN.
_DEEPEST_TREE = 256  # A search recurses once for each level.


def block_fields(block: Block) -> Fields:
    repeats = block.repeats if block.cache.is_prepared else None
    groups = repeats and {**repeats.groups._asdict(), "distinct": cache_fields(repeats.distinct)}
    return {**cache_fields(block.cache), "groups": groups}


def restore_block(stored: Fields, metric: int, d: int) -> Block:
    block = Block(_rows(stored, metric, None, d), borrowed=True)
    restore_cache(block.cache, stored)
    if block.cache.is_prepared:
        groups = stored["groups"]
        vars(block)["repeats"] = None if groups is None else _repeats(groups, block.cache.rows)
    return block


def cache_fields(cache: SearchCache) -> Fields:
    stored = {**_rows_fields(cache.rows), "layout": None, "tree": None, "sample": None}
    stored["inverted"] = cache.prober and cache.prober.fields()
    stored["is_uninvertible"] = int(cache.spent < 0)
    if not cache.is_prepared:
        return stored
    stored["layout"] = _layout_fields(cache.layout(planner.COSTS.prepared_neighbors))
    if "tree" in vars(cache):
        rows, layout, tree = cache.tree
        stored["tree"] = {**_rows_fields(rows), "layout": _layout_fields(layout), **tree._asdict()}
    if "sample" in vars(cache):
        stored["sample"] = cache_fields(cache.sample)
    return stored


def restore_cache(cache: SearchCache, stored: Fields) -> None:
    rows, (n, d) = cache.rows, cache.rows.values.shape
    if stored.get("inverted") is not None:
        cache.prober = Prober.from_fields(stored["inverted"], rows)
    elif stored.get("is_uninvertible"):
        cache.spent = -np.inf
    if stored["layout"] is None:
        return
    cache.settle(_layout(stored["layout"], rows, native.SCAN_LEAF))
    if stored["tree"] is not None:
        vars(cache)["tree"] = _tree(stored["tree"], rows)
    if stored["sample"] is not None:
        sample = SearchCache(_rows(stored["sample"], rows.metric, n // planner.SAMPLE_STEP, d, rows))
        restore_cache(sample, stored["sample"])
        vars(cache)["sample"] = sample


def _rows_fields(rows: Rows) -> Fields:
    return {"values": rows.values, "lengths": rows.lengths}


def _layout_fields(layout: Layout) -> Fields:
    return {**layout.transform._asdict(), **layout.leaves._asdict()}


def _optional(value: Any, is_there: Any, name: str, dtype: type, shape: tuple[int, ...]) -> np.ndarray | None:
    return stored_array(value, name, dtype, shape) if is_there else None


def _rows(stored: Fields, metric: int, n: int | None, d: int, source: Rows | None = None) -> Rows:
    """Rows that were taken from `source` have its type."""
    types = source.values.dtype if source else tuple(ROW_TYPES.values())
    values = stored_array(stored["values"], "the rows", types, (n, d))
    require(len(values) <= planner.MAX_ROWS, "a block has too many rows.")
    has_lengths = metric in (COSINE, INNER_PRODUCT)
    return Rows(
        values, metric, _optional(stored["lengths"], has_lengths, "lengths", np.float64, (len(values), 3))
    )


def _positions(value: Any, name: str, count: int, n: int) -> np.ndarray:
    return stored_array(value, name, np.int32, (count,), low=0, high=n - 1)


def _starts(value: Any, name: str, end: int, largest: int) -> np.ndarray:
    """Check the starts of ranges of 1 to `largest` items, which cover 0 to `end`."""
    starts = stored_array(value, name, np.int32, (None,), low=0, high=end)
    require(len(starts) > 1 and starts[0] == 0 and starts[-1] == end, f"{name} leaves out items.")
    sizes = np.diff(starts)
    require(sizes.min() >= 1 and sizes.max() <= largest, f"{name} has a range of the wrong size.")
    return starts


def _transform(stored: Fields, d: int) -> Transform:
    centre = stored_array(stored["centre"], "centre", np.float64, (d,), finite=True)
    scale, axes, n_coords = stored["scale"], stored["axes"], stored["n_coords"]
    projected, whole = stored["quantized_widths"]
    require(type(scale) is float and 0 < scale < np.inf, "scale is wrong.")
    require(all(type(count) is int for count in (n_coords, projected, whole)), "a width is no integer.")
    if axes is None:
        fits = projected == 0 and (n_coords == 0 or n_coords == d <= planner.FEW_DIMENSIONS)
    else:
        axes = stored_array(axes, "axes", np.float32, (None, d, native.AXIS_STRIP), low=-2, high=2)
        n_axes = len(axes) * native.AXIS_STRIP
        fits = n_axes.bit_count() == 1 and projected in (0, n_axes) and n_coords == native.AXIS_STRIP
    require(fits and whole in (0, d + -d % 16), "a transform does not fit the rows.")
    return Transform(centre, scale, axes, n_coords, (projected, whole))


def _layout(stored: Fields, rows: Rows, leaf_size: int) -> Layout:
    n, d = rows.values.shape
    transform, starts = _transform(stored, d), _starts(stored["starts"], "starts", n, leaf_size)
    n_leaves, n_coords = len(starts) - 1, transform.n_coords
    has_boxes = n_coords and leaf_size == native.SCAN_LEAF  # A kd-tree keeps its own.
    boxes = _optional(stored["boxes"], has_boxes, "boxes", np.float32, (n_leaves, 2 * n_coords))
    quantized = tuple(
        _optional(level, width, "quantized", np.uint8, (n + PADDING, width + native.QUANTIZED_TERMS_BYTES))
        for level, width in zip(stored["quantized"], transform.quantized_widths, strict=True)
    )
    has_squares = rows.metric == INNER_PRODUCT
    squares = _optional(stored["largest_squares"], has_squares, "largest_squares", np.float64, (n_leaves,))
    return Layout(
        transform, Leaves(_positions(stored["order"], "order", n, n), starts, boxes, quantized, squares)
    )


def _tree(stored: Fields, rows: Rows) -> tuple[Rows, Layout, KdTree]:
    (n, d), root = rows.values.shape, stored["root"]
    layout = _layout(stored["layout"], rows, native.TREE_LEAF)
    require(layout.transform.n_coords == d and type(root) is int, "the kd-tree does not fit the rows.")
    first_child = _starts(stored["first_child"], "first_child", root, native.TREE_FAN)
    # Groups are numbered level by level from the leaves, and a level's children are the whole level below.
    n_leaves = level_end = len(layout.leaves.starts) - 1
    for _ in range(_DEEPEST_TREE):
        if level_end > root:
            break
        n_parents = int(first_child.searchsorted(level_end))
        require(first_child[n_parents] == level_end, "a node of the kd-tree spans two levels.")
        level_end = n_leaves + n_parents
    require(
        n_leaves <= root and level_end == root + 1 == n_leaves + len(first_child) - 1,
        "the kd-tree has no root.",
    )
    points, boxes = (
        stored_array(stored[name], name, np.float32, shape, low=-_SKETCH_RANGE, high=_SKETCH_RANGE)
        for name, shape in (("points", (n + PADDING, d)), ("boxes", (root + PADDING, 2 * d)))
    )
    return _rows(stored, rows.metric, n, d, rows), layout, KdTree(points, boxes, first_child, root)


def _repeats(stored: Fields, rows: Rows) -> RepeatSearcher:
    n, d = rows.values.shape
    starts = _starts(stored["starts"], "the groups' starts", n, n)
    distinct = SearchCache(_rows(stored["distinct"], rows.metric, len(starts) - 1, d, rows))
    restore_cache(distinct, stored["distinct"])
    numbers = _positions(stored["numbers"], "the groups' numbers", n, len(starts) - 1)
    return RepeatSearcher(Groups(numbers, _positions(stored["members"], "members", n, n), starts), distinct)
