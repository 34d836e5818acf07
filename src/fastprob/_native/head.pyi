from numpy import ndarray

MEMORY: int

def linear_cross_entropy(
    hidden: ndarray,
    weight: ndarray,
    bias: ndarray | None,
    target: ndarray,
    weights: ndarray | None,
    ignored_label: int | None,
    smoothing: float,
    mean: bool,
    workspace: ndarray | None,
    memory: int,
    losses: ndarray | None,
    d_hidden: ndarray | None,
    d_weight: ndarray | None,
    d_bias: ndarray | None,
    rounded_d_weight: ndarray | None,
) -> tuple[float, int]: ...
