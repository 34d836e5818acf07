"""From any input and any `out` to the contiguous arrays that C reads and writes."""

from typing import Any

import numpy as np

from fastprob._native import kernels
from fastprob._native.outputs import new_like
from fastprob._validation.checks import Floats


def source_and_result(x: Floats, out: Floats | None) -> tuple[Floats, Floats]:
    """Return x's values and a place for the result: either one array twice, or two that share no memory."""
    if out is None:
        result = new_like(x)
    else:
        check_out(out, x)
        result = out if out.flags.carray and out.dtype.isnative else new_like(x)
    if result is None:
        result = x.copy()
    elif out is None or (x.flags.c_contiguous and not kernels.overlap_in_part(x, result)):
        return x, result
    else:
        np.copyto(result, x)
    return result, result


def deliver(result: Floats, out: Floats | None) -> Floats:
    if out is None or out is result:
        return result
    np.copyto(out, result)
    return out


def check_out(out: Any, x: Floats) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}.")
    if out.dtype.type is not x.dtype.type:
        raise TypeError(f"out must have the result's type, {x.dtype}, not {out.dtype}.")
    if out.shape != x.shape:
        raise ValueError(f"out must have the result's shape, {x.shape}, not {out.shape}.")
    if not out.flags.writeable:
        raise ValueError("out is read-only.")
