# The types of calibration.pyx, for mypy.
import numpy as np

SCALING_SUMS: int

def scaling_sums(
    values: np.ndarray,
    are_logs: bool,
    labels: np.ndarray,
    weights: np.ndarray,
    scale: float,
    floor: float,
    shifts: np.ndarray | None,
    sums: np.ndarray,
) -> None: ...
