# The types of mlp.pyx, for mypy.
from typing import Any

import numpy as np

from fastprob._models.mlp.network import Network
from fastprob._models.mlp.trainer import Trainer

MAX_LAYERS: int

def padded_width(width: int) -> int: ...
def logits(network: Network, X: Any, rows: np.ndarray | None = None) -> tuple[np.ndarray, bool]: ...
def workspace_bytes(trainer: Trainer) -> int: ...
def train(trainer: Trainer, rows: np.ndarray) -> float: ...
