"""Softmax, log-softmax and logsumexp over any axes, and the entropy of a softmax."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from fastprob._kernels.buffers import check_out, deliver, source_and_result
from fastprob._native import kernels
from fastprob._validation.checks import Floats, check_flag, check_integer, check_number
from fastprob._validation.halves import AnyFloats, as_any_floats, as_logits, computed_type

Axis = int | tuple[int, ...] | None


def softmax(x: ArrayLike, axis: Axis = -1, *, out: Floats | None = None, temperature: float = 1.0) -> Floats:
    """Turn scores into probabilities: ``exp(x) / sum(exp(x))``.

    Parameters
    ----------
    x : array_like
        ``-inf`` masks an entry, and entries at ``+inf`` share all the probability. A row with a NaN,
        or of nothing but ``-inf``, is NaN.
    axis : int, tuple of int or None
        The axes over which the result sums to 1. None is all of them.
    out : ndarray, optional
        Where to write the result. It may be `x`. One of the half-precision type of `x` gets the
        float32 result rounded once.
    temperature : float
        Above 0. It divides `x`.

    Returns
    -------
    ndarray
        Of the shape of `x`; float32 for float32, float16 and bfloat16, and otherwise float64.
    """
    if (result := kernels.normalize_if_plain(kernels.SOFTMAX, x, axis, out, temperature)) is not None:
        return result
    return _normalize(kernels.SOFTMAX, as_any_floats(x, "x"), axis, out, _check_temperature(temperature))


def log_softmax(
    x: ArrayLike, axis: Axis = -1, *, out: Floats | None = None, temperature: float = 1.0
) -> Floats:
    """Turn scores into log-probabilities: ``x - logsumexp(x)``, accurate also very near 0.

    Parameters
    ----------
    x, axis, out, temperature
        As for `softmax`.

    Returns
    -------
    ndarray
        Of the shape of `x`.
    """
    if (result := kernels.normalize_if_plain(kernels.LOG_SOFTMAX, x, axis, out, temperature)) is not None:
        return result
    return _normalize(kernels.LOG_SOFTMAX, as_any_floats(x, "x"), axis, out, _check_temperature(temperature))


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
    x = as_any_floats(x, "x")
    axes = _sorted_axes(axis, x.ndim)
    source, start, stop = _with_adjacent_axes(x, axes)
    result = np.empty(source.shape[:start] + source.shape[stop:], computed_type(x))
    if not x.size:
        result.fill(-np.inf)
    kernels.normalize(kernels.LOGSUMEXP, np.asarray(source, order="C"), result, start, stop)
    if keepdims is not False and check_flag(keepdims, "keepdims"):
        return result.reshape([1 if i in axes else length for i, length in enumerate(x.shape)])
    return result if result.ndim else result[()]


def softmax_entropy(logits: ArrayLike, *, temperature: float = 1.0) -> Any:
    """Compute the entropy of ``softmax(logits / temperature)``, without holding the probabilities.

    Parameters
    ----------
    logits : array_like of shape (..., K)
        Infinities and NaN count as for `softmax`.
    temperature : float
        Above 0.

    Returns
    -------
    ndarray of shape (...), or NumPy scalar
        In nats.
    """
    x = as_logits(logits)
    entropies = np.empty(x.shape[:-1], computed_type(x))
    kernels.softmax_entropy(np.ascontiguousarray(x), _check_temperature(temperature), entropies)
    return entropies[()]


def _check_temperature(value: Any) -> float:
    if type(value) is float and value == 1:
        return value
    return check_number(value, "temperature", low=0, strict=True)


def _normalize(kind: int, x: AnyFloats, axis: Axis, out: AnyFloats | None, temperature: float) -> Floats:
    ndim = x.ndim
    if type(axis) is int and -ndim <= axis < ndim:
        start = axis % ndim
        stop = start + 1
    else:
        axes = _sorted_axes(axis, ndim)
        moved, start, stop = _with_adjacent_axes(x, axes)
        if moved is not x:
            dtype = computed_type(x) if out is None else check_out(out, x).dtype
            last = tuple(range(start, stop))
            result = _normalize(kind, moved, last, np.empty(moved.shape, dtype), temperature)
            return deliver(np.moveaxis(result, last, axes), out)
    source, result = source_and_result(x, out)
    kernels.normalize(kind, source, result, start, stop, temperature)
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
