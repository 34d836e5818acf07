"""Arrays that start on a cache line, so that no vector load straddles two."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


def aligned_zeros(count: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    return _aligned(np.zeros, count, dtype)


def aligned_empty_like(array: np.ndarray) -> np.ndarray:
    return _aligned(np.empty, array.size, array.dtype).reshape(array.shape)


def _aligned(allocate: Callable[..., np.ndarray], count: int, dtype: DTypeLike) -> np.ndarray:
    n_bytes = count * np.dtype(dtype).itemsize
    block = allocate(n_bytes + _CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % _CACHE_LINE :][:n_bytes].view(dtype)
