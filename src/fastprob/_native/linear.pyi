# The types of linear.pyx, for mypy.
from typing import Any

from numpy import ndarray

PADDING: int

class BoundRows:
    def __init__(
        self,
        X: Any,
        selected: ndarray | None,
        center: ndarray,
        scale: ndarray,
        bias: float,
        weights: ndarray,
        labels: ndarray | None,
        soft_labels: ndarray | None,
        probabilities: ndarray,
        leverage: ndarray,
    ) -> None: ...
    def loss(
        self,
        parameters: ndarray,
        prior: ndarray,
        factor: float,
        gradient: ndarray | None = None,
        residuals: ndarray | None = None,
        moments: ndarray | None = None,
    ) -> float: ...
    def curvature_sums(self, factor: float, sums: ndarray, curvatures: ndarray | None) -> None: ...
    def sampled_hessian(self, n_samples: int, coupled: bool, factor: float, blocks: ndarray) -> None: ...

def sparse_product(
    X: Any,
    scale: ndarray | None,
    table: ndarray,
    factor: float,
    out: ndarray,
    transposed: bool,
    squared: bool,
) -> None: ...
def row_gram(X: ndarray, center: ndarray, scale: ndarray, gram: ndarray) -> None: ...
def mix_rows(X: ndarray, center: ndarray, scale: ndarray, factors: ndarray, out: ndarray) -> None: ...
def predict(X: Any, coef: ndarray, intercept: ndarray, n_outputs: int, normalize: bool) -> ndarray: ...
def dots(left: list[ndarray], right: list[ndarray]) -> ndarray: ...
def combine(factors: list[float], vectors: list[ndarray]) -> ndarray: ...
def add_ridge(parameters: ndarray, ridge: ndarray, gradient: ndarray) -> float: ...
def solve_diagonal(
    means: ndarray, inverse_diagonal: ndarray, vector: ndarray, sum_to_zero: bool, out: ndarray
) -> None: ...
def cholesky(blocks: ndarray, ridge: ndarray, damping: float, least_pivots: ndarray) -> None: ...
def solve_blocks(factors: ndarray, order: int, vector: ndarray, out: ndarray) -> None: ...
def coordinate_descent(
    hessian: ndarray, lasso: ndarray, n_sweeps: int, point: ndarray, slope: ndarray
) -> None: ...
def transpose_design(
    X: ndarray, selected: ndarray | None, center: ndarray, scale: ndarray, out: ndarray
) -> None: ...
def column_products(columns: ndarray, vectors: ndarray, out: ndarray) -> None: ...
def lasso_descent(
    columns: Any,
    weights: ndarray,
    targets: ndarray,
    lasso: ndarray,
    ridge: ndarray,
    has_bias: bool,
    working_set: ndarray,
    tol: float,
    max_steps: int,
    max_sweeps: int,
    parameters: ndarray,
    residuals: ndarray,
) -> dict[str, Any]: ...
