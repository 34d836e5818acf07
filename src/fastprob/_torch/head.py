"""linear_cross_entropy: the last layer and its loss, without all the logits at once.

A reduced loss has its gradients computed in the forward pass, so a training step costs three products. The
weight's gradient for per-row losses depends on what comes back, so there the backward pass computes the
logits again. A gradient that is not needed costs no product.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fastprob._kernels import head
from fastprob._torch import amx, targets
from fastprob._torch.calls import record
from fastprob._torch.library import (
    Function,
    Kernel,
    batch_first,
    define_composite,
    is_differentiated,
    map_in_turn,
    may_overwrite_saved,
    needs_gradient,
)
from fastprob._torch.tensors import COMPUTED_TYPES, CPU, array_of, gradient_type, tensor_of

_NAME = "linear_cross_entropy"
_ARGUMENTS = (
    "Tensor input, Tensor linear_weight, Tensor? linear_bias, Tensor target, Tensor? weight, "
    "int ignore_index, str reduction, float label_smoothing"
)


def compose(kernel: Function, hidden: Tensor, matrix: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    target, weight, *options = rest
    result_type = hidden.dtype
    if torch.is_autocast_enabled("cpu"):  # the product runs in autocast's type, and the loss in float32
        hidden, matrix, bias = _autocast(hidden), _autocast(matrix), _autocast(bias)
        result_type = COMPUTED_TYPES.get(hidden.dtype, hidden.dtype)
    if hidden.ndim == 1 and not target.ndim:
        return compose(kernel, hidden[None], matrix, bias, target[None], weight, *options).reshape(())
    reason = _check(hidden, matrix, bias, *rest)
    if weight is not None and weight.dtype not in (hidden.dtype, result_type):
        reason = f"the input is {hidden.dtype}, beside a weight of {weight.dtype}"
    if reason:
        record(_NAME, reason)
        return _pytorch(hidden, matrix, bias, *rest)
    wanted = [needs_gradient(tensor) for tensor in (hidden, matrix, bias)]
    if options[1] == "none" and any(wanted[1:]):
        wanted = [False] * 3
    return kernel(hidden, matrix, bias, *rest, wanted, None)[0].to(result_type)


def _autocast(tensor: Any) -> Any:
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    return tensor.to(torch.get_autocast_dtype("cpu"))


def _pytorch(hidden: Tensor, matrix: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    target, weight, ignore_index, reduction, smoothing = rest
    return functional.cross_entropy(
        functional.linear(hidden, matrix, bias),
        target,
        weight,
        None,
        ignore_index,
        None,
        reduction,
        smoothing,
    )


def shapes_fit(hidden: Tensor, matrix: Tensor, bias: Tensor | None, target: Tensor) -> bool:
    return (
        hidden.ndim in (1, 2)
        and matrix.ndim == 2
        and hidden.shape[-1] == matrix.shape[1]
        and (bias is None or bias.shape == matrix.shape[:1])
        and target.dtype == torch.int64
        and target.ndim == hidden.ndim - 1
    )


def _check(hidden: Tensor, matrix: Tensor, bias: Tensor | None, *rest: Any) -> str | None:
    target, weight, _, reduction, smoothing = rest[:5]
    if hidden.ndim != 2 or not shapes_fit(hidden, matrix, bias, target) or 0 in matrix.shape:
        return "the shapes are not those of rows, a matrix and class indices"
    if not targets.has_shape(target, hidden.shape[:1]):
        return "the target does not have one class index for each row"
    if hidden.dtype not in COMPUTED_TYPES or any(
        x is not None and x.dtype != hidden.dtype for x in (matrix, bias)
    ):
        return "the input and the layer are not of one floating-point type"
    return targets.options_refusal(matrix.shape[0], target, weight, reduction, smoothing)


def _run(hidden: Tensor, matrix: Tensor, bias: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    """Return the loss and three gradients. With `upstream`, they are those of ``(loss * upstream).sum()``."""
    target, weight, ignore_index, reduction, smoothing, wanted, upstream = rest
    labels = array_of(target)
    row_weights = targets.weights_of_rows(labels, weight, len(matrix), ignore_index)
    divisor = float(row_weights.sum()) if reduction == "mean" else 1.0
    if upstream is not None:
        row_weights *= np.where(row_weights != 0, array_of(upstream.double()), 0)
    if divisor:
        row_weights /= divisor
    per_row = reduction == "none"
    if amx.is_faster(hidden):
        record(_NAME, "its products use AMX, around fastprob's loss")
        loss, *gradients = amx.evaluate(hidden, matrix, bias, labels, row_weights, smoothing, wanted)
        loss = loss if per_row else loss.sum(dtype=torch.float64).float()
    else:
        record(_NAME)
        value, *arrays = head.evaluate(
            array_of(hidden),
            array_of(matrix.T).T if matrix.T.is_contiguous() else array_of(matrix),
            None if bias is None else array_of(bias),
            labels,
            row_weights,
            smoothing,
            ignore_index,
            "none" if per_row else "sum",
            tuple(wanted),
            rounded=gradient_type(hidden) == hidden.dtype,
        )
        loss = torch.tensor(value, dtype=COMPUTED_TYPES[hidden.dtype], device=CPU)
        gradients = [None if array is None else tensor_of(array) for array in arrays]
    if not divisor:  # PyTorch's mean of no rows
        loss.fill_(math.nan)
    return loss, *(hidden.new_empty(0) if gradient is None else gradient for gradient in gradients)


def _fake(hidden: Tensor, matrix: Tensor, bias: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    target, _, _, reduction, _, wanted, _ = rest
    wide, narrow = COMPUTED_TYPES[hidden.dtype], gradient_type(hidden)
    forms = (hidden.shape, narrow), (matrix.shape, narrow), (matrix.shape[:1], wide)
    return hidden.new_empty(target.shape if reduction == "none" else (), dtype=wide), *(
        hidden.new_empty(shape, dtype=dtype) if is_wanted else hidden.new_empty(0)
        for (shape, dtype), is_wanted in zip(forms, wanted, strict=True)
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *ctx.options, ctx.wanted, _ = inputs[5:]
    ctx.save_for_backward(*inputs[:5], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    *arguments, d_hidden, d_matrix, d_bias = ctx.saved_tensors
    needed = list(ctx.needs_input_grad[:3])
    if upstream is None:
        gradients = [None] * 3
    elif is_differentiated(upstream):
        gradients = _pytorch_gradients(arguments, ctx.options, needed, upstream)
    elif any(need and not have for need, have in zip(needed, ctx.wanted, strict=True)):
        gradients = KERNEL.operator(*arguments, *ctx.options, needed, upstream)[1:]
    else:
        in_place = may_overwrite_saved(upstream, d_hidden)
        gradients = [
            targets.scaled(gradient, upstream, labels, ctx.options[0], in_place) if need else None
            for gradient, labels, need in zip(
                (d_hidden, d_matrix, d_bias), (arguments[3], None, None), needed, strict=True
            )
        ]
    return *(gradient if need else None for gradient, need in zip(gradients, needed, strict=True)), *[
        None
    ] * 7


def _pytorch_gradients(
    arguments: list[Any], options: list[Any], needed: list[bool], upstream: Tensor
) -> list[Any]:
    """Return gradients that can be differentiated, or batched. These hold all the logits."""
    record(_NAME, "the backward pass is itself differentiated or batched")
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Views, so that hooks on the inputs run only once.
        layer = [x.view_as(x) if need else x for x, need in zip(arguments[:3], needed, strict=True)]
        target, weight = arguments[3:]
        loss = _pytorch(*layer, target, None if weight is None else weight.to(layer[0].dtype), *options)
    inputs = [x for x, need in zip(layer, needed, strict=True) if need]
    gradients = iter(torch.autograd.grad(loss, inputs, upstream, create_graph=differentiable))
    return [next(gradients) if need else None for need in needed]


def _vmap(info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, int]:
    """Fold vmap's dimension into the rows, if the layer and the class weights are shared."""
    hidden, matrix, bias, target, weight, ignore_index, reduction, smoothing = arguments
    if any(dims[i] is not None for i in (1, 2, 4)) or reduction not in ("mean", "sum", "none"):
        return map_in_turn(OPERATOR, info.batch_size, dims, *arguments), 0
    rows, labels = (
        batch_first(hidden, dims[0], info.batch_size),
        batch_first(target, dims[3], info.batch_size),
    )
    losses = OPERATOR(
        rows.flatten(0, -2), matrix, bias, labels.flatten(), weight, ignore_index, "none", smoothing
    )
    return targets.reduce_each(losses.view(labels.shape), labels, weight, ignore_index, reduction), 0


KERNEL = Kernel(
    f"_{_NAME}",
    f"({_ARGUMENTS}, bool[3] wanted, Tensor? upstream) -> (Tensor, Tensor, Tensor, Tensor)",
    run=_run,
    check=_check,
    fake=_fake,
    save=_save,
    backward=_backward,
)
OPERATOR = define_composite(
    _NAME, f"({_ARGUMENTS}) -> Tensor", compose=compose, kernel=KERNEL, fallback=_pytorch, vmap=_vmap
)
