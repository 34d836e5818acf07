# The types of outputs.pyx, for mypy.
import numpy as np

def new_like(x: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray | None: ...
