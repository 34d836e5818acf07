# The types of kernels.pyx, for mypy.
import numpy as np

SOFTMAX: int
LOG_SOFTMAX: int
LOGSUMEXP: int
SIGMOID: int
LOG_SIGMOID: int
LOGIT: int
EXP: int
LOG: int
LOG1P: int
ROW_HAS_NAN: int

def overlap_in_part(a: np.ndarray, b: np.ndarray) -> bool: ...
def normalize(
    kind: int, x: np.ndarray, out: np.ndarray, start: int, stop: int, temperature: float = 1
) -> None: ...
def normalize_if_plain(
    kind: int, x: object, axis: object, out: object, temperature: object
) -> np.ndarray | None: ...
def cross_entropy(
    logits: np.ndarray,
    target: np.ndarray,
    binary: bool,
    weights: np.ndarray | None,
    ignored_label: int | None,
    smoothing: float,
    mean: bool,
    losses: np.ndarray | None,
    gradient: np.ndarray | None,
) -> tuple[float, int]: ...
def elementwise(function: int, x: np.ndarray, out: np.ndarray) -> None: ...
def cast(x: np.ndarray, out: np.ndarray) -> None: ...
def top_k(scores: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None: ...
def softmax_entropy(logits: np.ndarray, temperature: float, entropies: np.ndarray) -> None: ...
def sample(
    logits: np.ndarray,
    temperature: float,
    top_k: int,
    top_p: float,
    min_p: float,
    seeds: np.ndarray,
    drawn: np.ndarray,
) -> int: ...
