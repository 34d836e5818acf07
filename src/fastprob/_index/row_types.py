"""The types that an index holds rows in. The narrow ones widen to float32 exactly."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastprob._native.runtime import all_finite
from fastprob._utils.memory import aligned_empty_like
from fastprob._validation.checks import (
    FLOAT_TYPES,
    Floats,
    as_array,
    as_floats,
    as_matrix,
    check_matrix_shape,
)
from fastprob._validation.halves import BFLOAT16, as_any_floats

ROW_TYPES = {"bfloat16": BFLOAT16} | {
    name: np.dtype(name) for name in ("float64", "float32", "float16", "int8", "uint8")
}
_CHECKED_AT_ONCE = 1 << 16  # Values, few enough to stay in cache.


def checked_rows(X: Any, *, copy: bool) -> np.ndarray:
    """Return a finite, C-contiguous matrix of one of ROW_TYPES."""
    values = _in_own_type(X, "X")
    check_matrix_shape(values.shape, "X")
    if copy and values.flags.c_contiguous and values.dtype in FLOAT_TYPES:
        rows = aligned_empty_like(values)
        finite = all_finite(values, rows)  # One pass checks and copies.
    else:
        rows = np.array(values, order="C") if copy else np.ascontiguousarray(values)
        finite = is_finite(rows)
    # as_matrix raises, and says where.
    return rows if finite else as_matrix(widened(rows) if rows.dtype == BFLOAT16 else X, "X")


def _in_own_type(X: Any, name: str) -> np.ndarray:
    if type(X) is np.ndarray and X.dtype in FLOAT_TYPES:
        return as_floats(X, name)
    is_table = hasattr(X, "columns") and hasattr(X, "dtypes")
    dtypes = X.dtypes if is_table else [getattr(X, "dtype", None)]
    types = {str(dtype).removeprefix("torch.") for dtype in dtypes}
    if types in ({"int8"}, {"uint8"}):
        return as_array(X, name)
    return as_any_floats(as_array(X, name) if is_table and types == {"float16"} else X, name)


def is_finite(rows: np.ndarray) -> bool:
    if rows.itemsize != 2:
        return rows.itemsize == 1 or all_finite(rows)
    bits, infinity = rows.view(np.uint16).ravel(), 0x7F80 if rows.dtype == BFLOAT16 else 0x7C00
    chunks = (bits[start : start + _CHECKED_AT_ONCE] for start in range(0, len(bits), _CHECKED_AT_ONCE))
    return all((chunk & 0x7FFF).max() < infinity for chunk in chunks)


def widened(values: np.ndarray) -> Floats:
    """Return narrow values as float32, and others as they are."""
    if values.itemsize > 2:
        return values
    if values.dtype == BFLOAT16:
        return (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)


def concatenated(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """Join rows in a type that holds them all."""
    is_mixed = any(block.dtype != blocks[0].dtype for block in blocks)
    return np.concatenate([widened(block) for block in blocks] if is_mixed else blocks)
