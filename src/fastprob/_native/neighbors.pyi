# The types of neighbors.pyx, for mypy.
from numpy import ndarray

from fastprob._index.structs import KdTree, LeafClasses, Rows, Search, Sketch, Transform

AXIS_STRIP: int
SCAN_LEAF: int
TREE_LEAF: int
TREE_FAN: int
QUANTIZED_TERMS_BYTES: int

def brute_force_nearest(
    search: Search, rdists: ndarray, ids: ndarray, limits: ndarray | None = None
) -> None: ...
def batched_nearest(search: Search, rdists: ndarray, ids: ndarray, limits: ndarray | None = None) -> None: ...
def tree_nearest(
    search: Search, tree: KdTree, rdists: ndarray, ids: ndarray, limits: ndarray | None = None
) -> int: ...
def soft_sums(
    search: Search,
    double_precision: bool,
    classes: LeafClasses,
    costs: ndarray | None,
    first_own: int,
    bandwidth: float,
    floor: float,
    log_sums: ndarray,
    shifts: ndarray,
) -> None: ...
def merge_nearest(
    part_rdists: ndarray,
    part_ids: ndarray,
    rdists: ndarray,
    ids: ndarray,
    members: ndarray | None = None,
    starts: ndarray | None = None,
) -> None: ...
def group_equal_rows(rows: Rows, slots: ndarray, numbers: ndarray, members: ndarray) -> None: ...
def measure_lengths(rows: Rows) -> None: ...
def sketch_rows(rows: Rows, transform: Transform, sketch: Sketch, for_queries: bool) -> None: ...
def partition(
    coords: ndarray, leaf_size: int, range_starts: ndarray, order: ndarray, spare: ndarray, cuts: ndarray
) -> None: ...
def group(cuts: ndarray, size: int, starts: ndarray) -> int: ...
def pack_groups(
    items: ndarray, order: ndarray | None, starts: ndarray, boxes: ndarray, packed: ndarray | None
) -> None: ...
def gather_rows(rows: ndarray, order: ndarray, gathered: ndarray) -> None: ...
def orthonormalize(axes: ndarray) -> None: ...
