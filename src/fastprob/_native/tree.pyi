# The types of tree.pyx, for mypy.
from typing import Any

import numpy as np

from fastprob._models.tree.structure import Tree

NODE: np.dtype
CLASS_COUNT: np.dtype
SUBSET: np.dtype
STEP: np.dtype

def grow(
    X: np.ndarray,
    rows: np.ndarray | None,
    labels: np.ndarray,
    weights: np.ndarray | None,
    *,
    rows_per_weight: float,
    min_weight: float,
    n_classes: int,
    max_depth: int,
    min_leaf: int,
    gini: bool,
    categorical: np.ndarray | None,
    chance_weight: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def find_leaves(
    tree: Tree, X: np.ndarray, rows: np.ndarray | None = None, table: np.ndarray | None = None
) -> Any: ...
def distributions(tree: Tree, nodes: np.ndarray, shrinkage: float) -> np.ndarray: ...
def likelihoods(tree: Tree, nodes: np.ndarray, labels: np.ndarray, shrinkages: np.ndarray) -> np.ndarray: ...
def preferences(tree: Tree, nodes: np.ndarray) -> np.ndarray: ...
