"""From any input and any `out` to the contiguous arrays that C reads and writes."""

from typing import Any

import numpy as np

from fastprob._native import kernels
from fastprob._native.outputs import new_like
from fastprob._validation.halves import BFLOAT16, AnyFloats, computed_type, with_own_bfloat16


def source_and_result(x: AnyFloats, out: AnyFloats | None) -> tuple[AnyFloats, AnyFloats]:
    """Return x's values and a place for the result: either one array twice, or two that share no memory."""
    if out is not None:
        out = check_out(out, x)
    if x.itemsize == 2 and (out is None or out.itemsize != 2):
        return _halves_and_result(x, out)
    result = out if out is not None and _is_writable_by_c(out) else new_like(x)
    if result is None:
        result = x.copy()
    elif out is None or (x.flags.c_contiguous and not kernels.overlap_in_part(x, result)):
        return x, result
    else:
        np.copyto(result, x)
    return result, result


def _halves_and_result(x: AnyFloats, out: AnyFloats | None) -> tuple[AnyFloats, Any]:
    """Do the same for half-precision values and a float32 result."""
    source = np.asarray(x, order="C")
    if out is None or not _is_writable_by_c(out):
        return source, new_like(source, computed_type(x))
    return source.copy() if np.may_share_memory(source, out) else source, out


def _is_writable_by_c(out: AnyFloats) -> bool:
    return out.flags.carray and out.dtype.isnative


def deliver(result: AnyFloats, out: AnyFloats | None) -> AnyFloats:
    if out is None or out is result:
        return result
    if not (_is_writable_by_c(out) and np.may_share_memory(result, out)):
        np.copyto(with_own_bfloat16(out), result)
    return out


def check_out(out: Any, x: AnyFloats) -> AnyFloats:
    """Return `out`, with bfloat16 viewed as the kernels take it."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}.")
    own, wide = with_own_bfloat16(out), computed_type(x)
    if own.dtype.type is not wide.type and own.dtype.newbyteorder("=") != x.dtype:
        half = (
            "" if wide == x.dtype else f", or the input's, {'bfloat16' if x.dtype == BFLOAT16 else x.dtype}"
        )
        raise TypeError(f"out must have the result's type, {wide}{half}, not {out.dtype}.")
    if out.shape != x.shape:
        raise ValueError(f"out must have the result's shape, {x.shape}, not {out.shape}.")
    if not out.flags.writeable:
        raise ValueError("out is read-only.")
    return own
