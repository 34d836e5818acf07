"""The feature matrix of an estimator: dense or sparse, and the names of its columns."""

import reprlib
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse

from fastprob._native.runtime import all_finite
from fastprob._validation.checks import (
    as_floats,
    as_matrix,
    check_matrix_shape,
    column_names,
    is_sparse,
    warn,
)
from fastprob._validation.names import name_mismatch, storable_names


def as_features(X: Any, *, allow_sparse: bool, allow_nan: bool) -> Any:
    """Return what `as_matrix` does, or a CSR array if X is sparse. Either may share memory with X."""
    return _as_csr(X) if allow_sparse and is_sparse(X) else as_matrix(X, "X", allow_nan=allow_nan)


def _as_csr(X: Any) -> Any:
    """Return finite float rows whose column indices are in range, sorted and distinct.

    The three arrays are contiguous. `indices` and `indptr` are both int32 or both int64.
    """
    check_matrix_shape(X.shape, "X")
    if X.format not in ("csr", "csc"):
        X = X.tocsr()
    parts = (as_floats(X.data, "X"), X.indices, X.indptr)
    layout = sparse.csr_array if X.format == "csr" else sparse.csc_array
    try:
        # A new container, since checking may rewrite it.
        matrix = layout(tuple(np.require(part, requirements=["C", "A"]) for part in parts), shape=X.shape)
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}") from None
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if not all_finite(matrix.data):
        entry = np.isfinite(matrix.data).argmin()
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        raise ValueError(f"X has NaN or infinity in row {row}, column {matrix.indices[entry]}. Replace it.")
    return matrix


def name_attributes(X: Any) -> dict[str, Any]:
    """Return the fitted attributes that record a table's column names. An array has none.

    scikit-learn's `feature_names_in_` is for names that are all text, so others are kept privately.
    """
    names = column_names(X)
    if _all_text(names):
        return {"feature_names_in_": np.array(names, dtype=object)}
    return {"_column_names_": storable_names(names)} if names else {}


def fitted_names(state: Mapping[str, Any]) -> list[Any]:
    """Return the names that `name_attributes` recorded."""
    return list(state.get("feature_names_in_", state.get("_column_names_", ())))


def check_width(width: int, fitted: int, model: str) -> None:
    if width != fitted:
        raise ValueError(f"X has {width} features, but {model} is expecting {fitted} features as input.")


def display_names(state: Mapping[str, Any]) -> list[str]:
    """Return a fitted model's column names as text: x0, x1, ... if it has none, or they are mere numbers."""
    names = fitted_names(state)
    if all(isinstance(name, Number) for name in names):
        return [f"x{name}" for name in names or range(state["n_features_in_"])]
    return list(map(str, names))


def check_feature_names(X: Any, state: Mapping[str, Any], model: str) -> None:
    """Compare the names of X with a model's. The words are scikit-learn's, for filters."""
    names, public = column_names(X), "feature_names_in_" in state
    fitted = fitted_names(state)
    if not (names or public):
        return
    if mismatch := name_mismatch(names, fitted):
        selection = "list(model.feature_names_in_)" if public else reprlib.repr(fitted)
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            f"{mismatch}\nSelect the columns with X[{selection}]."
        )
    if _all_text(names) and not public:
        warn(f"X has feature names, but {model} was fitted without feature names")
    elif public and not _all_text(names):
        warn(f"X does not have valid feature names, but {model} was fitted with feature names")


def _all_text(names: list[Any]) -> bool:
    return bool(names) and all(isinstance(name, str) for name in names)
