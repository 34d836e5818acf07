from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_EDGES: int
MAX_LEAVES: int
TILE_ROWS: int
LIST_RIGHT: int
LIST_NONE: int
SPLIT: np.dtype[Any]

def sampled_rows(n_rows: int, n_sampled: int) -> np.ndarray: ...
def quantile_edges(
    X: np.ndarray, weights: np.ndarray | None, n_sampled: int
) -> tuple[np.ndarray, np.ndarray]: ...

class Problem:
    n_slots: int
    def __init__(self, plan: Any) -> None: ...

class Booster(Problem):
    scores: np.ndarray
    def __init__(
        self, plan: Any, X: np.ndarray, first_row: int, members: Sequence[Any], scores: np.ndarray,
        labels: np.ndarray, soft_labels: np.ndarray | None,
    ) -> None: ...  # fmt: skip
    def add_round(self) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
    def evaluate(self, scores: np.ndarray) -> float: ...
    def sum_leaves(self, round: int, tree: int, splits: np.ndarray, sides: np.ndarray) -> np.ndarray: ...
    def apply_tree(self, round: int, tree: int, splits: np.ndarray, values: np.ndarray) -> np.ndarray: ...

class Leaf:
    can_split: bool
    value: float
    @staticmethod
    def root(problem: Problem, round: int, tree: int, histogram: np.ndarray) -> Leaf: ...
    def search(self, histogram: np.ndarray) -> tuple[float, bytes]: ...
    def divide(self) -> tuple[Leaf, Leaf, int]: ...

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
