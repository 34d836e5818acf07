"""The sigmoid, its log and its inverse."""

from typing import Any

from numpy.typing import ArrayLike

from fastprob._kernels.buffers import deliver, source_and_result
from fastprob._native import kernels
from fastprob._validation.checks import Floats, as_floats


def sigmoid(x: ArrayLike, *, out: Floats | None = None) -> Any:
    """Compute ``1 / (1 + exp(-x))`` for each entry.

    Parameters
    ----------
    x : array_like
    out : ndarray, optional
        Where to write the result. It may be `x`.

    Returns
    -------
    ndarray or NumPy scalar
    """
    return _apply(kernels.SIGMOID, as_floats(x, "x"), out)


def log_sigmoid(x: ArrayLike, *, out: Floats | None = None) -> Any:
    """Compute ``log(sigmoid(x))`` for each entry, accurate at both ends.

    Parameters
    ----------
    x, out
        As for `sigmoid`.

    Returns
    -------
    ndarray or NumPy scalar
    """
    return _apply(kernels.LOG_SIGMOID, as_floats(x, "x"), out)


def logit(p: ArrayLike, *, out: Floats | None = None) -> Any:
    """Compute ``log(p / (1 - p))``, the inverse of `sigmoid`, for each entry.

    Parameters
    ----------
    p : array_like
        0 gives ``-inf``, 1 gives ``inf``, and a value outside [0, 1] gives NaN.
    out : ndarray, optional
        Where to write the result. It may be `p`.

    Returns
    -------
    ndarray or NumPy scalar
    """
    return _apply(kernels.LOGIT, as_floats(p, "p"), out)


def _apply(function: int, x: Floats, out: Floats | None) -> Any:
    if out is None and x.flags.fnc:  # Fortran order, which needs no copy either
        return _apply(function, x.T, None).T
    source, result = source_and_result(x, out)
    kernels.elementwise(function, source, result)
    return deliver(result, out) if x.ndim or out is not None else result[()]
