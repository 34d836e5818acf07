# The types of votes.pyx, for mypy.
import numpy as np

def vote(
    labels: np.ndarray,
    weights: np.ndarray | None,
    smoothing: float,
    n_classes: int,
    by_neighbor: bool,
    out: np.ndarray,
) -> None: ...
