"""Tensors as the arrays that the kernels read and write."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastprob._native.outputs import new_like
from fastprob._native.tensors import view_of
from fastprob._validation.halves import BFLOAT16

CPU = torch.device("cpu")
# The types that the kernels read, each with the type in which they compute on it.
COMPUTED_TYPES = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float32,
    torch.float64: torch.float64,
}
_NUMPY_TYPES: dict[torch.dtype, np.dtype[Any]] = {
    torch.float16: np.dtype(np.float16),
    torch.bfloat16: BFLOAT16,
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
    torch.int64: np.dtype(np.int64),
}
# From about here, the C library maps fresh pages for each block, and outputs.pyx recycles them instead.
_LARGE_BYTES = 16 << 20


def array_of(tensor: Tensor) -> NDArray[Any]:
    """View a CPU tensor as a C-contiguous array, after a copy only if its layout needs one."""
    return view_of(tensor.contiguous(), _NUMPY_TYPES[tensor.dtype])


def tensor_of(array: NDArray[Any]) -> Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).detach()
    return torch.from_numpy(array)


def new_result(like: Tensor, array: NDArray[Any], dtype: torch.dtype) -> tuple[Tensor, NDArray[Any]]:
    """Return an empty contiguous tensor and a view of it, in the shape of a tensor and its view."""
    if array.nbytes < _LARGE_BYTES:
        if dtype is like.dtype and like.is_contiguous():
            tensor = torch.empty_like(like)  # twice as fast without keywords
        else:
            tensor = like.new_empty(array.shape, dtype=dtype)
        return tensor, view_of(tensor, _NUMPY_TYPES[dtype])
    result: Any = new_like(array, _NUMPY_TYPES[dtype])
    return tensor_of(result), result


def gradient_type(tensor: Tensor) -> torch.dtype:
    """Return the type of a gradient that waits for the backward pass.

    In float16 its small entries would underflow before a loss scale could lift them.
    """
    return torch.float32 if tensor.dtype == torch.float16 else tensor.dtype
