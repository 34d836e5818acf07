# The types of metric.pyx, for mypy.
from typing import Any

import numpy as np

def metric_loss(
    mapped_queries: np.ndarray, queries: Any, mapped_keys: np.ndarray, keys: Any, floor: float, gradient: bool
) -> tuple[np.ndarray, Any, Any]: ...
