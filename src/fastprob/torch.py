"""Drop-in versions of functions of `torch.nn.functional`, on fastprob's kernels.

They take dense floating-point tensors on the CPU, eagerly and in compiled or exported graphs. Every other
call goes to PyTorch's own function, and `record_calls` tells which ran.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fastprob._torch import cross_entropy as _cross_entropy
from fastprob._torch import head as _head
from fastprob._torch import log_softmax as _log_softmax
from fastprob._torch import loss as _loss
from fastprob._torch.calls import record_calls
from fastprob._torch.library import is_eager, may_call_operator, record_fallback

__all__ = ["cross_entropy", "linear_cross_entropy", "log_softmax", "record_calls"]


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """Compute `torch.nn.functional.log_softmax`.

    Parameters
    ----------
    input : Tensor
        Entries at ``+inf`` share all the probability, where PyTorch gives NaN.
    dim : int
        The dimension over which the probabilities sum to 1.
    dtype : torch.dtype, optional
        The input is cast to it first.

    Returns
    -------
    Tensor
    """
    if type(dim) is not int:
        record_fallback("log_softmax", "dim is not an int")
    elif is_eager(input):
        return _log_softmax.compose(_log_softmax.eager, input, dim, dtype)
    elif may_call_operator("log_softmax", input):
        return _log_softmax.OPERATOR(input, dim, dtype)
    return functional.log_softmax(input, dim, _stacklevel + 1, dtype)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Compute `torch.nn.functional.cross_entropy`. The forward pass also computes the gradient.

    Parameters
    ----------
    input : Tensor of shape (K,), (N, K) or (N, K, ...)
        Entries at ``+inf`` share all the probability, where PyTorch gives NaN.
    target : Tensor
        Class indices, or distributions of the input's shape.
    weight : Tensor of shape (K,), optional
        A weight for each class.
    size_average, reduce : bool, optional
        PyTorch's deprecated forms of `reduction`.
    ignore_index : int
        Rows with this class index do not count.
    reduction : {"mean", "sum", "none"}
    label_smoothing : float

    Returns
    -------
    Tensor
    """
    arguments = input, target, weight, ignore_index, reduction, label_smoothing
    if size_average is not None or reduce is not None or not _are_plain(input, target, *arguments[3:]):
        record_fallback("cross_entropy", "an argument is deprecated, or of an unusual type")
    elif is_eager(input, target, weight):
        return _cross_entropy.compose(_loss.KERNEL.eager, *arguments)
    elif may_call_operator("cross_entropy", input, target, weight):
        return _cross_entropy.OPERATOR(*arguments)
    return functional.cross_entropy(
        input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing
    )


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """Compute `torch.nn.functional.linear_cross_entropy`, without ever holding all the logits.

    Parameters
    ----------
    input : Tensor of shape (D,) or (N, D)
    linear_weight : Tensor of shape (K, D)
        The logits are ``input @ linear_weight.T + linear_bias``.
    target : Tensor of shape () or (N,)
        Class indices.
    linear_bias : Tensor of shape (K,), optional
        ``-inf`` masks a class, which then gets no part of the smoothing.
    weight, reduction, label_smoothing
        As for `cross_entropy`.
    ignore_index : int, optional
        Rows with this class index do not count. None is -100.
    options : torch.nn.LinearCrossEntropyOptions, optional
        Used only by a call that goes to PyTorch. The kernel chooses its own chunks.

    Returns
    -------
    Tensor
    """
    name, ignored = "linear_cross_entropy", -100 if ignore_index is None else ignore_index
    arguments = input, linear_weight, linear_bias, target, weight, ignored, reduction, label_smoothing
    if linear_weight is None or not _are_plain(input, target, *arguments[5:]):
        record_fallback(name, "an argument is of an unusual type")
    elif (eager := is_eager(*arguments[:5])) or may_call_operator(name, *arguments[:5]):
        if _head.shapes_fit(*arguments[:4]):
            return _head.compose(_head.KERNEL.eager, *arguments) if eager else _head.OPERATOR(*arguments)
        record_fallback(name, "the shapes are not those of rows, a matrix and class indices")
    return functional.linear_cross_entropy(
        input,
        linear_weight,
        target,
        linear_bias=linear_bias,
        weight=weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        options=options,
    )


def _are_plain(
    input: object, target: object, ignore_index: object, reduction: object, smoothing: object
) -> bool:
    return (
        input is not None
        and target is not None
        and type(ignore_index) is int
        and type(reduction) is str
        and isinstance(smoothing, (float, int))
    )
