"""The cross-entropy with the classes last. One pass gives loss and gradient, and backward only scales that.

Let T be the target as a dense array, with smoothing, weights and the mean's divisor folded in, and m its row
sums. Then the gradient is g = m softmax(logits) - T. So q = g + T holds the probabilities, and the Hessian
times v is q (v - sum(q v) / m). The gradient is a differentiable output with this backward pass, which gives
derivatives of any order without keeping the logits.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fastprob._native import kernels
from fastprob._torch import targets
from fastprob._torch.calls import record
from fastprob._torch.library import (
    Kernel,
    may_overwrite_saved,
)
from fastprob._torch.tensors import COMPUTED_TYPES, CPU, array_of, gradient_type, new_result

ARGUMENTS = (
    "Tensor input, Tensor target, Tensor? weight, int ignore_index, str reduction, float label_smoothing"
)


def pytorch_loss(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    return functional.cross_entropy(
        logits, target, weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=smoothing
    )


def check(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    with_gradient: bool = False,
) -> str | None:
    shape = logits.shape
    if logits.dtype not in COMPUTED_TYPES or not shape:
        return f"the input is {logits.dtype} with {len(shape)} dimensions"
    if target.dtype == torch.int64:
        fits = targets.has_shape(target, shape[:-1])
    else:
        fits = target.dtype in COMPUTED_TYPES and targets.has_shape(target, shape) and ignore_index < 0
    if not fits:
        return "the target is neither int64 class indices nor distributions that fit the input"
    return targets.options_refusal(shape[-1], target, weight, reduction, smoothing)


def run(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    with_gradient: bool,
) -> tuple[Tensor, Tensor]:
    arguments = logits, target, weight, ignore_index, reduction, smoothing, with_gradient
    x, dtype, has_labels = array_of(logits), COMPUTED_TYPES[logits.dtype], target.dtype == torch.int64
    if not x.size:
        return _run_pytorch("the input is empty", *arguments)
    if (smoothing or not has_labels) and logits.min() == -math.inf:
        # PyTorch gives masked classes a part of the smoothing, and takes 0 times their -inf as NaN.
        return _run_pytorch("a soft or smoothed target meets a logit of -inf", *arguments)
    row_weights = None
    if has_labels:
        y = array_of(target)
        if weight is not None:
            row_weights = targets.weights_of_rows(y, weight, x.shape[-1], ignore_index)
            if not 0 <= row_weights.min() <= row_weights.sum() < math.inf:
                return _run_pytorch("a class weight is negative or not finite", *arguments)
    elif weight is None:
        y = array_of(target.to(dtype))
    else:
        y, smoothing = array_of(_dense_target(logits, target, weight, ignore_index, "sum", smoothing)), 0.0

    gradient, out = (
        new_result(logits, x, gradient_type(logits)) if with_gradient else (logits.new_empty(0), None)
    )
    losses = logits.new_empty(x.shape[:-1], dtype=dtype) if reduction == "none" else None
    ignored, per_row = ignore_index if has_labels else None, None if losses is None else array_of(losses)
    total, bad_row = kernels.cross_entropy(
        x, y, False, row_weights, ignored, smoothing, reduction == "mean", per_row, out
    )
    if bad_row >= 0:  # PyTorch has its own error for a label, and accepts any soft target
        return _run_pytorch("the target is out of range", *arguments)
    # The mean of no rows is 0 in the kernel, and NaN in PyTorch.
    if not math.isfinite(total) or (reduction == "mean" and not total):
        return _run_pytorch("the loss is not finite, or a mean of 0", *arguments)
    record("cross_entropy")
    return torch.scalar_tensor(total, dtype=dtype, device=CPU) if losses is None else losses, gradient


def _run_pytorch(
    reason: str, logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any
) -> tuple[Tensor, Tensor]:
    """Do what `run` does, for values that the kernel treats otherwise. Autograd is off in an operator."""
    record("cross_entropy", reason)
    ignore_index, reduction, smoothing, with_gradient = options
    dtype, rows, has_labels = COMPUTED_TYPES[logits.dtype], logits.shape[:-1], target.dtype == torch.int64
    x, weight = logits.to(dtype), None if weight is None else weight.to(dtype)
    flat = rows.numel(), x.shape[-1]
    y = target.flatten() if has_labels else target.to(dtype).reshape(flat)
    loss = pytorch_loss(x.reshape(flat), y, weight, ignore_index, reduction, smoothing)
    if reduction == "none":
        loss = loss.view(rows).clone()
    if not with_gradient:
        return loss, logits.new_empty(0)
    dense = _dense_target(x, target, weight, ignore_index, reduction, smoothing)
    gradient = x.softmax(-1).mul_(dense.sum(-1, keepdim=True)).sub_(dense)
    if has_labels:
        gradient.masked_fill_(target[..., None] == ignore_index, 0)
    return loss, gradient.to(gradient_type(logits)).contiguous()


def _dense_target(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    """Return T. Of the logits, only the shape and type count."""
    n_classes, has_labels = logits.shape[-1], target.dtype == torch.int64
    dense = target[..., None] == torch.arange(n_classes, device=target.device) if has_labels else target
    dense = dense.to(COMPUTED_TYPES[logits.dtype])
    if smoothing:
        dense = dense * (1 - smoothing) + smoothing / n_classes
    if weight is not None:
        dense = dense * weight.to(dense.dtype)
    if not has_labels:
        return dense / math.prod(logits.shape[:-1]) if reduction == "mean" else dense
    if reduction == "mean":
        dense = dense / targets.total_weight(target.flatten(), weight, ignore_index)
    return dense.where(target[..., None] != ignore_index, 0)


def fake(logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any) -> tuple[Tensor, Tensor]:
    _, reduction, _, with_gradient = options
    return (
        logits.new_empty(
            logits.shape[:-1] if reduction == "none" else (), dtype=COMPUTED_TYPES[logits.dtype]
        ),
        logits.new_empty(logits.shape, dtype=gradient_type(logits)) if with_gradient else logits.new_empty(0),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    logits, target, weight, *ctx.options, ctx.has_gradient = inputs
    ctx.save_for_backward(output[1] if ctx.has_gradient else logits, target, weight)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: Tensor | None, direction: Tensor | None) -> tuple[Tensor | None, ...]:
    gradient, target, weight = ctx.saved_tensors
    if not ctx.has_gradient:  # a graph that was traced without gradients has saved the logits
        gradient, direction = KERNEL.operator(gradient, target, weight, *ctx.options, True)[1], None
    result = None
    if upstream is not None:
        in_place = direction is None and may_overwrite_saved(upstream, gradient)
        result = targets.scaled(gradient, upstream, target, ctx.options[0], in_place)
    if direction is not None:
        dense = _dense_target(gradient, target, weight, *ctx.options)
        q, mass = gradient + dense, dense.sum(-1, keepdim=True)
        curvature = q * (direction - (q * direction).sum(-1, keepdim=True) / mass.where(mass != 0, 1))
        result = curvature if result is None else result + curvature
    return result, None, None, None, None, None, None


KERNEL = Kernel(
    "_cross_entropy",
    f"({ARGUMENTS}, bool with_gradient) -> (Tensor, Tensor)",
    run=run,
    check=check,
    fake=fake,
    save=_save,
    backward=_backward,
)
