"""Arrays that start on a cache line, so that no vector load straddles two."""

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


def aligned_zeros(count: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    n_bytes = count * np.dtype(dtype).itemsize
    block = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % _CACHE_LINE :][:n_bytes].view(dtype)
