"""Which SIMD tier the kernels use, and on how many threads. Importing this package sets both."""

import os

from fastprob._native import runtime
from fastprob._runtime.defaults import default_threads, default_tier
from fastprob._runtime.settings import get_num_threads, set_num_threads, show_config
from fastprob._runtime.threadpoolctl_hook import register_pool

__all__ = ["get_num_threads", "set_num_threads", "show_config"]

runtime.set_tier(default_tier(os.environ))
set_num_threads(default_threads(os.environ))
register_pool()
