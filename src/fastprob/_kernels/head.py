"""A model's head: its last linear layer fused with the cross-entropy, so that the logits need no array."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprob._kernels.losses import Reduction, class_targets, refuse_target
from fastprob._native import head
from fastprob._native.outputs import new_array
from fastprob._validation.checks import Doubles, Floats, as_weights, check_choice
from fastprob._validation.halves import AnyFloats, as_any_floats, computed_type, widened


def linear_cross_entropy_loss(
    hidden: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Any:
    """Compute `cross_entropy_loss` of the logits ``hidden @ weight.T + bias``, in at most 64 MB.

    Parameters
    ----------
    hidden : array_like of shape (..., D)
    weight : array_like of shape (K, D)
        float16 and bfloat16 are read in place, as are any strides.
    target : array_like of shape (...) or (..., K)
        Class indices, or distributions.
    bias : array_like of shape (K,), optional
        ``-inf`` masks a class.
    sample_weight, label_smoothing, ignore_index, reduction
        As for `cross_entropy_loss`. A row of weight 0 takes no time.

    Returns
    -------
    NumPy scalar, or for "none" an ndarray of shape (...)
        float64 if `hidden` or `weight` is, and otherwise float32.
    """
    options = sample_weight, label_smoothing, ignore_index, reduction
    return _check_and_evaluate(hidden, weight, bias, target, *options, with_gradients=False)[0]


def linear_cross_entropy_grad(
    hidden: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> tuple[Any, Floats, Floats, Floats | None]:
    """Compute `linear_cross_entropy_loss` and its gradients, in at most 64 MB beside the results.

    Parameters
    ----------
    hidden, weight, target, bias, sample_weight, label_smoothing, ignore_index, reduction
        As for `linear_cross_entropy_loss`.

    Returns
    -------
    loss : NumPy scalar or ndarray
    d_hidden : ndarray of shape (..., D)
    d_weight : ndarray of shape (K, D)
    d_bias : ndarray of shape (K,), or None without a bias
        All have the loss's type. For "none", the gradients are those of the sum of the losses.
    """
    options = sample_weight, label_smoothing, ignore_index, reduction
    return _check_and_evaluate(hidden, weight, bias, target, *options, with_gradients=True)


def _check_and_evaluate(
    hidden: Any,
    weight: Any,
    bias: Any,
    target: Any,
    sample_weight: Any,
    label_smoothing: Any,
    ignore_index: Any,
    reduction: Any,
    with_gradients: bool,
) -> tuple[Any, Any, Any, Any]:
    hidden, weight = as_any_floats(hidden, "hidden"), as_any_floats(weight, "weight")
    bias = None if bias is None else as_any_floats(bias, "bias")
    _check_shapes(hidden.shape, weight.shape, None if bias is None else bias.shape)
    check_choice(reduction, "reduction", ("mean", "sum", "none"))
    rows, (classes, width) = hidden.shape[:-1], weight.shape
    target, smoothing, ignored = class_targets(
        target, (*rows, classes), _type_for(hidden, weight), label_smoothing, ignore_index
    )
    loss, d_hidden, d_weight, d_bias = evaluate(
        hidden.reshape(-1, width),
        weight,
        bias,
        target.reshape(math.prod(rows), *target.shape[len(rows) :]),
        None if sample_weight is None else as_weights(sample_weight, rows),
        smoothing,
        ignored,
        reduction,
        (with_gradients,) * 3,
    )
    loss = loss.reshape(rows)[()] if reduction == "none" else loss
    return loss, d_hidden.reshape(hidden.shape) if with_gradients else None, d_weight, d_bias


def _check_shapes(hidden: tuple[int, ...], weight: tuple[int, ...], bias: tuple[int, ...] | None) -> None:
    if len(weight) != 2 or 0 in weight:
        raise ValueError(f"weight must have shape (K, D), with neither 0, but has shape {weight}.")
    if hidden[-1:] != weight[1:]:
        advice = " Pass weight.T, which has a row for each class." if hidden[-1:] == weight[:1] else ""
        raise ValueError(
            f"hidden must have shape (..., {weight[1]}) for a weight of shape {weight}, "
            f"but has shape {hidden}.{advice}"
        )
    if bias not in (None, weight[:1]):
        raise ValueError(f"bias must have shape {weight[:1]}, one value a class, but has shape {bias}.")


def _type_for(hidden: AnyFloats, weight: AnyFloats) -> np.dtype[Any]:
    return np.promote_types(computed_type(hidden), computed_type(weight))


def evaluate(
    hidden: AnyFloats,
    weight: AnyFloats,
    bias: AnyFloats | None,
    target: NDArray[Any],
    row_weights: Doubles | None,
    smoothing: float,
    ignored: int | None,
    reduction: str,
    wanted: tuple[bool, ...],
    rounded: bool = False,
) -> tuple[Any, Any, Any, Any]:
    """Return the loss, and those of d_hidden, d_weight and d_bias that are `wanted`, or None.

    `hidden` and `weight` are matrices with any strides, and all else is C-contiguous. Only the target
    is checked, so row weights may be negative. With `rounded`, the gradient of a half-precision matrix has
    that matrix's type.
    """
    dtype = _type_for(hidden, weight)
    if dtype == np.float64:  # whose kernel reads no half precision
        hidden, weight = widened(hidden), widened(weight)
    rounds_hidden, rounds_weight = (rounded and x.itemsize == 2 for x in (hidden, weight))
    if bias is not None:
        bias = np.ascontiguousarray(widened(bias), dtype)
    losses = np.empty(len(hidden), dtype) if reduction == "none" else None
    d_hidden = np.empty(hidden.shape, hidden.dtype if rounds_hidden else dtype) if wanted[0] else None
    d_weight = new_array(weight.shape, dtype) if wanted[1] else None
    d_bias = np.empty_like(bias) if wanted[2] and bias is not None else None
    narrow = new_array(weight.shape, weight.dtype) if wanted[1] and rounds_weight else None
    # A large workspace is recycled like a result. The kernel touches only the part that it needs.
    is_large = any(wanted) and 2 * len(hidden) * len(weight) * dtype.itemsize > head.MEMORY
    workspace = new_array((head.MEMORY,), np.dtype(np.uint8)) if is_large else None
    loss, bad_row = head.linear_cross_entropy(
        hidden,
        weight,
        bias,
        target,
        row_weights,
        ignored,
        smoothing,
        reduction == "mean",
        workspace,
        head.MEMORY,
        losses,
        d_hidden,
        d_weight,
        d_bias,
        narrow,
    )
    if bad_row >= 0:
        refuse_target(target, hidden.shape[:1], bad_row, len(weight))
    return (
        dtype.type(loss) if losses is None else losses,
        d_hidden,
        d_weight if narrow is None else narrow,
        d_bias,
    )
