from typing import Any

import numpy as np

def hash_rows(X: Any, multipliers: np.ndarray) -> np.ndarray: ...
