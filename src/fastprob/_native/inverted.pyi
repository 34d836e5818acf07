from typing import Any

from numpy import ndarray

_Struct = tuple[Any, ...]

CODE_BLOCK: int
CODE_STRIP: int
CODE_TERMS: int
PAIR_TERMS: int

def workspace_bytes(n_queries: int, k: int, n_lists: int, width: int) -> int: ...
def assign_points(points: _Struct, centroids: ndarray, squares: ndarray, labels: ndarray) -> None: ...
def encode_points(
    points: _Struct, centroids: ndarray, labels: ndarray, for_products: bool, records: ndarray, radii: ndarray
) -> None: ...
def inverted_nearest(
    search: _Struct,
    lists: _Struct,
    queries: _Struct,
    effort: _Struct,
    workspace: ndarray,
    rdists: ndarray,
    ids: ndarray,
    limits: ndarray | None,
    work: ndarray | None,
) -> None: ...
def inspect_pairs(
    search: _Struct,
    lists: _Struct,
    queries: _Struct,
    effort: _Struct,
    workspace: ndarray,
    places: ndarray,
    their_lists: ndarray,
    terms: ndarray,
) -> None: ...
