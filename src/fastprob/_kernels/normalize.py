"""Softmax, log-softmax and logsumexp over any axes."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from fastprob._kernels.buffers import check_out, deliver, source_and_result
from fastprob._native import kernels
from fastprob._validation.checks import Floats, as_floats, check_flag, check_integer

Axis = int | tuple[int, ...] | None


def softmax(x: ArrayLike, axis: Axis = -1, *, out: Floats | None = None) -> Floats:
    """Turn scores into probabilities: ``exp(x) / sum(exp(x))``.

    Parameters
    ----------
    x : array_like
        ``-inf`` masks an entry, and entries at ``+inf`` share all the probability. A row with a NaN,
        or of nothing but ``-inf``, is NaN.
    axis : int, tuple of int or None
        The axes over which the result sums to 1. None is all of them.
    out : ndarray, optional
        Where to write the result. It may be `x`.

    Returns
    -------
    ndarray
        Of the shape of `x`; float32 for float32 and float16, and otherwise float64.
    """
    return _normalize(kernels.SOFTMAX, as_floats(x, "x"), axis, out)


def log_softmax(x: ArrayLike, axis: Axis = -1, *, out: Floats | None = None) -> Floats:
    """Turn scores into log-probabilities: ``x - logsumexp(x)``, accurate also very near 0.

    Parameters
    ----------
    x, axis, out
        As for `softmax`.

    Returns
    -------
    ndarray
        Of the shape of `x`.
    """
    return _normalize(kernels.LOG_SOFTMAX, as_floats(x, "x"), axis, out)


def logsumexp(x: ArrayLike, axis: Axis = -1, *, keepdims: bool = False) -> Any:
    """Compute ``log(sum(exp(x)))`` without overflow.

    Parameters
    ----------
    x : array_like
        A row that is empty, or holds nothing but ``-inf``, gives ``-inf``.
    axis : int, tuple of int or None
        The axes to sum over. None is all of them.
    keepdims : bool
        Keep those axes, with length 1.

    Returns
    -------
    ndarray or NumPy scalar
    """
    x = as_floats(x, "x")
    axes = _sorted_axes(axis, x.ndim)
    source, start, stop = _with_adjacent_axes(x, axes)
    result = np.empty(source.shape[:start] + source.shape[stop:], x.dtype)
    if not x.size:
        result.fill(-np.inf)
    kernels.normalize(kernels.LOGSUMEXP, np.asarray(source, order="C"), result, start, stop)
    if keepdims is not False and check_flag(keepdims, "keepdims"):
        return result.reshape([1 if i in axes else length for i, length in enumerate(x.shape)])
    return result if result.ndim else result[()]


def _normalize(kind: int, x: Floats, axis: Axis, out: Floats | None) -> Floats:
    ndim = x.ndim
    if type(axis) is int and -ndim <= axis < ndim:
        start = axis % ndim
        stop = start + 1
    else:
        axes = _sorted_axes(axis, ndim)
        moved, start, stop = _with_adjacent_axes(x, axes)
        if moved is not x:
            if out is not None:
                check_out(out, x)
            last = tuple(range(start, stop))
            return deliver(np.moveaxis(_normalize(kind, moved, last, None), last, axes), out)
    source, result = source_and_result(x, out)
    kernels.normalize(kind, source, result, start, stop)
    return result if out is None else deliver(result, out)


def _sorted_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if not ndim and axis != ():
        raise ValueError(f"x is a single number, so it has no axis {axis!r}. Pass an array, or axis=None.")
    axes = axis if isinstance(axis, tuple | list) else (axis,)
    checked = [check_integer(one, "axis", low=-ndim, high=ndim - 1) for one in axes]
    return tuple(sorted(normalize_axis_tuple(checked, ndim, "axis")))


def _with_adjacent_axes(x: Floats, axes: tuple[int, ...]) -> tuple[Floats, int, int]:
    """Return x, or a view with the axes moved to the end if they have gaps, and the range that they fill."""
    if axes and axes[-1] - axes[0] == len(axes) - 1:
        return x, axes[0], axes[-1] + 1
    start = x.ndim - len(axes)
    return np.moveaxis(x, axes, range(start, x.ndim)) if axes else x, start, x.ndim
