"""Drop-in versions of two functions of `torch.nn.functional`, on fastprob's kernels.

They take dense float32 and float64 tensors on the CPU. Every other call goes to PyTorch's own function.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fastprob import _kernels

__all__ = ["cross_entropy", "log_softmax"]

_FLOATS = (torch.float32, torch.float64)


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
    if type(dim) is int and _is_plain(input) and -input.ndim <= dim < input.ndim:
        logits = input if dtype is None else input.to(dtype)
        if logits.dtype in _FLOATS:
            return _LogSoftmax.apply(logits, dim) if _records(logits) else _log_softmax(logits, dim)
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
    options: dict[str, Any] = {
        "ignore_index": ignore_index,
        "reduction": reduction,
        "label_smoothing": label_smoothing,
    }
    if size_average is None and reduce is None and _suits_kernel(input, target, weight, **options):
        try:
            loss, gradient = _run_kernel(input, target, weight, _records(input), **options)
        except (TypeError, ValueError):
            pass  # PyTorch has its own errors, and accepts negative weights and targets
        else:
            # The mean of no rows is 0 in the kernel, and NaN in PyTorch.
            if np.isfinite(loss).all() and (reduction != "mean" or loss != 0):
                if gradient is None:
                    return torch.from_numpy(loss)
                return _CrossEntropy.apply(input, target, weight, options, loss, gradient)
    return functional.cross_entropy(input, target, weight, size_average, reduce=reduce, **options)


def _is_plain(tensor: Any) -> bool:
    """Tell whether NumPy may view the tensor, with nothing tracing or transforming the call."""
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and not torch.compiler.is_compiling()
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_neg() or torch.jit.is_tracing())
        # There is no public test for batched gradients, or for torch.func's transforms.
        and torch._C._has_storage(tensor)
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None
    )


def _records(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def _log_softmax(logits: Tensor, dim: int) -> Tensor:
    return torch.from_numpy(_kernels.log_softmax(logits.detach().numpy(), dim))


class _LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, dim: int) -> Tensor:
        result = _log_softmax(logits, dim)
        ctx.dim = dim
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (result,) = ctx.saved_tensors
        # PyTorch's fused step, which can itself be differentiated.
        return torch.ops.aten._log_softmax_backward_data(upstream, result, ctx.dim, result.dtype), None


def _suits_kernel(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> bool:
    constants = [target] if weight is None else [target, weight]
    if not all(map(_is_plain, [logits, *constants])) or any(map(_records, constants)):
        return False
    if (
        logits.dtype not in _FLOATS
        or not logits.ndim
        or not logits.numel()
        or torch.is_autocast_enabled("cpu")
    ):
        return False
    classes = _class_axis(logits)
    if weight is not None and (weight.dtype != logits.dtype or weight.shape != (logits.shape[classes],)):
        return False
    if target.dtype is torch.int64:
        # Smoothing with class weights is no weighting of rows.
        suits = target.ndim == logits.ndim - 1 and not (label_smoothing and weight is not None)
    else:
        suits = target.dtype is logits.dtype and target.shape == logits.shape and ignore_index < 0
    # PyTorch gives masked classes a part of the smoothing, and takes 0 times their -inf as NaN.
    is_dense = label_smoothing or target.dtype is not torch.int64
    return bool(suits and not (is_dense and logits.detach().min() == -np.inf))


def _class_axis(logits: Tensor) -> int:
    return min(1, logits.ndim - 1)


def _run_kernel(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    with_gradient: bool,
    ignore_index: int,
    reduction: Any,
    label_smoothing: float,
) -> tuple[np.ndarray, Tensor | None]:
    """Return the loss and gradient. The kernel has the classes last, and weighs rows, not classes."""
    x, y = _classes_last(logits), target.detach().numpy()
    class_weights = None if weight is None else weight.detach().numpy()
    options: dict[str, Any] = {"reduction": reduction, "label_smoothing": label_smoothing}
    if target.dtype is torch.int64:
        options["ignore_index"] = ignore_index
        if class_weights is not None:
            options["sample_weight"] = class_weights.take(y, mode="clip")
    else:
        y = _classes_last(target)
        if class_weights is not None:
            y = (y * (1 - label_smoothing) + label_smoothing / len(class_weights)) * class_weights
            options["label_smoothing"] = 0.0
    if not with_gradient:
        return np.asarray(_kernels.cross_entropy_loss(x, y, **options)), None
    loss, gradient = _kernels.cross_entropy_grad(x, y, **options)
    return np.asarray(loss), torch.from_numpy(np.moveaxis(gradient, -1, 1) if x.ndim > 2 else gradient)


def _classes_last(tensor: Tensor) -> np.ndarray:
    return (tensor.detach().movedim(1, -1) if tensor.ndim > 2 else tensor.detach()).numpy()


class _CrossEntropy(torch.autograd.Function):
    """Ties a loss and its gradient, both computed already, into the graph."""

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        target: Tensor,
        weight: Tensor | None,
        options: dict[str, Any],
        loss: np.ndarray,
        gradient: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(logits, target, weight)
        ctx.options, ctx.gradient = options, gradient
        return torch.from_numpy(loss)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        logits, target, weight = ctx.saved_tensors
        differentiable = torch.is_grad_enabled()
        if differentiable or not _is_plain(upstream):
            with torch.enable_grad():
                alias = logits.view_as(logits)  # so that hooks on the logits run only once
                loss = functional.cross_entropy(alias, target, weight, **ctx.options)
            (gradient,) = torch.autograd.grad(loss, alias, upstream, create_graph=differentiable)
        else:
            # The gradient is given away, so that autograd need not copy it. A second call computes it anew.
            gradient, ctx.gradient = ctx.gradient, None
            if gradient is None:
                gradient = _run_kernel(logits, target, weight, True, **ctx.options)[1]
            if upstream.ndim or upstream.item() != 1:
                gradient *= upstream.unsqueeze(1) if upstream.ndim else upstream
        return gradient, None, None, None, None, None
