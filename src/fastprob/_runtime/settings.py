"""The public switches of the runtime."""

import platform
import sys

import numpy as np

import fastprob
from fastprob._native import runtime
from fastprob._runtime.threads import budget
from fastprob._validation.checks import check_integer


def set_num_threads(n: int) -> None:
    """Set how many threads fastprob may use, for the whole process. No result depends on it.

    Parameters
    ----------
    n : int
        At least 1. Values above 256 count as 256.
    """
    budget.set(min(check_integer(n, "n", low=1), runtime.MAX_THREADS))


def get_num_threads() -> int:
    """Return how many threads fastprob may use.

    Returns
    -------
    int
        Until `set_num_threads` is called: ``FASTPROB_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the
        number of CPUs that the process's affinity and cgroup quota allow.
    """
    return budget.get()


def show_config() -> None:
    """Print the version, the SIMD tier in use, this CPU's tiers and features, and the number of threads."""
    system = f"{sys.platform} {platform.machine()}"
    print(f"fastprob:  {fastprob.__version__}")
    print(f"SIMD tier: {runtime.get_tier()} (this CPU has: {', '.join(runtime.tiers())})")
    print(f"Features:  {', '.join(runtime.get_features()) or 'none'}")
    print(f"Threads:   {get_num_threads()}")
    print(f"Platform:  {system}, Python {platform.python_version()}, NumPy {np.__version__}")
