from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_EDGES: int
MAX_LEAVES: int
TILE_ROWS: int
SPLIT: np.dtype[Any]

def quantile_edges(X: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]: ...

class Booster:
    def __init__(
        self, X: np.ndarray, binning: Any, members: Sequence[Any], *, is_categorical: np.ndarray,
        monotonic: np.ndarray, labels: np.ndarray, soft_labels: np.ndarray | None, n_scores: int,
        rows_per_weight: float, max_leaves: int, min_leaf: int, learning_rate: float, lam: float,
        category_lam: float, category_cost: float, row_share: float, column_share: float, max_cuts: int,
        seed: int,
    ) -> None: ...  # fmt: skip
    def add_round(self) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...

class Predictor:
    forest: Any
    depth: int
    def __init__(self, forest: Any) -> None: ...
    def scores(self, X: np.ndarray) -> np.ndarray: ...
    def shapley(
        self,
        X: np.ndarray,
        players: np.ndarray,
        n_players: int,
        points: np.ndarray,
        point_weights: np.ndarray,
    ) -> np.ndarray: ...
