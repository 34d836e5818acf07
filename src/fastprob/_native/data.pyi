# The types of data.pyx, for mypy.
from typing import Any

import numpy as np

def hash_rows(X: Any, multipliers: np.ndarray) -> np.ndarray: ...
def column_moments(
    X: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    selected: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> np.ndarray: ...
