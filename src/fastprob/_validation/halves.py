"""Half-precision arrays, for the kernels that read them in place."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprob._validation.checks import FLOAT_TYPES, as_array, as_floats

AnyFloats = NDArray[Any]  # float32, float64, float16 or BFLOAT16

# NumPy has no bfloat16. This record holds its bits, and NumPy refuses to do arithmetic on it.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)], align=True)
HALF_TYPES = np.dtype(np.float16), BFLOAT16


def as_any_floats(value: Any, name: str) -> AnyFloats:
    """Return what `as_floats` does, but for float16 and bfloat16 a view of the same memory."""
    if type(value) is np.ndarray:
        if value.dtype in FLOAT_TYPES and value.flags.aligned:
            return value
    elif not _is_half(getattr(value, "dtype", None)):
        return as_floats(value, name)
    elif hasattr(type(value), "detach"):
        # A PyTorch tensor, which shows NumPy its bits.
        torch, tensor = sys.modules["torch"], value.detach().resolve_neg()
        bits = as_array(tensor.view(torch.int16), name)
        value = bits.view(BFLOAT16 if tensor.dtype is torch.bfloat16 else np.float16)
    else:
        value = as_array(value, name)
    array = with_own_bfloat16(value)
    if array.dtype not in HALF_TYPES:
        return as_floats(value, name)
    return array if array.flags.aligned else array.copy()


def _is_half(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.type.__name__ in ("float16", "bfloat16")
    return str(dtype) in ("torch.float16", "torch.bfloat16")


def with_own_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """View the bfloat16 of ml_dtypes, which JAX uses too, as BFLOAT16. Other arrays stay as they are."""
    dtype = array.dtype
    return array.view(BFLOAT16) if dtype.type.__name__ == "bfloat16" and dtype.isnative else array


def computed_type(x: AnyFloats) -> np.dtype[Any]:
    """Return the type in which the kernels compute on x."""
    return FLOAT_TYPES[0] if x.itemsize == 2 else x.dtype
