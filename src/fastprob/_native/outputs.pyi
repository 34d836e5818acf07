# The types of outputs.pyx, for mypy.
import numpy as np

def new_like(x: np.ndarray) -> np.ndarray | None: ...
