"""Which SIMD tier the kernels use, and on how many threads."""

import operator
import os
import platform
import sys

import numpy as np

from fastprob._native import runtime


def set_num_threads(n: int) -> None:
    """Set how many threads fastprob may use, for the whole process. No result depends on it.

    Parameters
    ----------
    n : int
        At least 1. Values above 256 count as 256.
    """
    runtime.set_num_threads(min(operator.index(n), runtime.MAX_THREADS))


def get_num_threads() -> int:
    """Return how many threads fastprob may use."""
    return runtime.get_num_threads()


def show_config() -> None:
    """Print the SIMD tier in use, the tiers that this CPU has, and the number of threads."""
    print(f"SIMD tier: {runtime.get_tier()} (this CPU has: {', '.join(runtime.tiers())})")
    print(f"Threads:   {get_num_threads()}")
    print(
        f"Platform:  {sys.platform} {platform.machine()}, Python {platform.python_version()}, NumPy {np.__version__}"
    )


runtime.set_tier(os.environ.get("FASTPROB_SIMD") or runtime.tiers()[-1])
set_num_threads(len(os.sched_getaffinity(0)))
