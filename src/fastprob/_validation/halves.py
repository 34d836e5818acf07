"""Half-precision arrays, for the kernels that read them in place."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprob._native.kernels import cast
from fastprob._validation.checks import FLOAT_TYPES, as_array, as_floats

AnyFloats = NDArray[Any]  # float32, float64, float16 or BFLOAT16

# NumPy has no bfloat16. This record holds its bits, and NumPy refuses to do arithmetic on it.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)], align=True)
HALF_TYPES = np.dtype(np.float16), BFLOAT16


def as_any_floats(value: Any, name: str) -> AnyFloats:
    """Return what `as_floats` does, but for float16 and bfloat16 a view of the same memory."""
    if type(value) is np.ndarray and value.dtype in FLOAT_TYPES and value.flags.aligned:
        return value
    return _as_halves(value, name) if _is_half(value) else as_floats(value, name)


def as_array_or_halves(value: Any, name: str) -> NDArray[Any]:
    """Return what `as_array` does, but for float16 and bfloat16 what `as_any_floats` does."""
    if type(value) is np.ndarray and value.itemsize != 2:
        return value
    return _as_halves(value, name) if _is_half(value) else as_array(value, name)


def as_logits(value: Any) -> AnyFloats:
    """Return `as_any_floats` of an argument "logits", which has the classes on its last axis."""
    logits = as_any_floats(value, "logits")
    shape = logits.shape
    if not shape or not shape[-1]:
        raise ValueError(f"logits must have shape (..., K) with at least one class, but has shape {shape}.")
    return logits


def _is_half(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.type.__name__ in ("float16", "bfloat16") or dtype == BFLOAT16
    return str(dtype) in ("torch.float16", "torch.bfloat16")


def _as_halves(value: Any, name: str) -> AnyFloats:
    if hasattr(type(value), "detach"):
        # A PyTorch tensor, which shows NumPy its bits.
        torch, tensor = sys.modules["torch"], value.detach().resolve_neg()
        bits = as_array(tensor.view(torch.int16), name)
        return bits.view(BFLOAT16 if tensor.dtype is torch.bfloat16 else np.float16)
    array = as_array(value, name)
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    return with_own_bfloat16(array)


def with_own_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """View the bfloat16 of ml_dtypes, which JAX uses too, as BFLOAT16. Other arrays stay as they are."""
    dtype = array.dtype
    return array.view(BFLOAT16) if dtype.type.__name__ == "bfloat16" and dtype.isnative else array


def computed_type(x: AnyFloats) -> np.dtype[Any]:
    """Return the type in which the kernels compute on x."""
    return FLOAT_TYPES[0] if x.itemsize == 2 else x.dtype


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """Return a float32 copy of a half-precision array. Other arrays stay as they are."""
    if array.dtype not in HALF_TYPES:
        return array
    wide = np.empty(array.shape, np.float32)
    cast(np.asarray(array, order="C"), wide)
    return wide
