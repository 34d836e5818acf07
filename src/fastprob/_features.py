"""The feature matrix of an estimator: dense or sparse, and the names of its columns."""

from typing import Any

import numpy as np
from scipy import sparse

from fastprob._checks import as_floats, as_matrix, check_matrix_shape, column_names, is_sparse, warn
from fastprob._labels import Labels
from fastprob._native.runtime import all_finite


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


def feature_names(X: Any) -> Labels | None:
    """Return a table's column names, if all are text."""
    names = column_names(X)
    return np.array(names, dtype=object) if names and all(isinstance(x, str) for x in names) else None


def check_feature_names(names: Labels | None, fitted: Labels | None, model: str) -> None:
    """Compare the names at prediction with those at fit, in the words that scikit-learn's users filter on."""
    if names is not None and fitted is not None:
        if names.tolist() != fitted.tolist():
            problem = _name_difference(names, fitted)
            raise ValueError(f"The feature names should match those that were passed during fit.\n{problem}")
    elif names is not None:
        warn(f"X has feature names, but {model} was fitted without feature names")
    elif fitted is not None:
        message = f"X does not have valid feature names, but {model} was fitted with feature names"
        warn(message)


def _name_difference(names: Labels, fitted: Labels) -> str:
    differences = {
        "Feature names unseen at fit time": np.setdiff1d(names, fitted),
        "Feature names seen at fit time, yet now missing": np.setdiff1d(fitted, names),
    }
    lines = [
        "\n- ".join([f"{title}:", *found[:5], *["..."] * (len(found) > 5)])
        for title, found in differences.items()
        if len(found)
    ]
    problem = "\n".join(lines) or "Feature names must be in the same order as they were in fit."
    return f"{problem}\nSelect the columns with X[list(model.feature_names_in_)]."
