"""cross_entropy as PyTorch defines it: the place of the classes, result types, autocast and vmap."""

from typing import Any

import torch
from torch import Tensor

from fastprob._torch import held_gradient, loss, targets
from fastprob._torch.calls import record
from fastprob._torch.library import (
    Function,
    batch_first,
    define_composite,
    map_in_turn,
    needs_gradient,
)
from fastprob._torch.tensors import COMPUTED_TYPES


def compose(kernel: Function, logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any) -> Tensor:
    x, y = logits, target
    if logits.ndim > 2:
        x, y = logits.movedim(1, -1), target.movedim(1, -1) if target.ndim == logits.ndim else target
    # Autocast gives a float32 loss. The kernel computes in float32 anyway, so the logits need no cast.
    types = COMPUTED_TYPES if torch.is_autocast_enabled("cpu") else {}
    dtype = logits.dtype
    result_type = types.get(dtype, dtype)
    reason = loss.check(x, y, weight, *options)
    for other in (target, weight):
        if other is not None and types.get(other.dtype, other.dtype) not in (torch.int64, result_type):
            reason = f"the input is {dtype}, beside a target or weight of {other.dtype}"
    if reason:
        record("cross_entropy", reason)
        return loss.pytorch_loss(logits, target, weight, *options)
    with_gradient = needs_gradient(logits)
    if with_gradient and torch.compiler.is_compiling():
        kernel = held_gradient.KERNEL.operator
    result = kernel(x, y, weight, *options, with_gradient)[0]
    return result if result.dtype == result_type else result.to(result_type)


def _vmap(
    info: Any, dims: tuple[Any, ...], logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any
) -> tuple[Tensor, int]:
    """Fold vmap's dimension into the rows, if the class weights are shared."""
    ignore_index, reduction, smoothing = options
    x, y = batch_first(logits, dims[0], info.batch_size), batch_first(target, dims[1], info.batch_size)
    if dims[2] is not None or x.ndim < 2 or y.shape not in (x.shape, _without_classes(x.shape)):
        return map_in_turn(OPERATOR, info.batch_size, dims, logits, target, weight, *options), 0
    labels = None if y.ndim == x.ndim else y
    if x.ndim > 2:
        x, y = x.transpose(1, 2), y.transpose(1, 2) if labels is None else y
    losses = OPERATOR(
        x, y, weight, ignore_index, "none" if reduction in ("mean", "sum") else reduction, smoothing
    )
    return targets.reduce_each(losses, labels, weight, ignore_index, reduction), 0


def _without_classes(batched: torch.Size) -> torch.Size:
    return batched[:1] if len(batched) == 2 else batched[:2] + batched[3:]


OPERATOR = define_composite(
    "cross_entropy",
    f"({loss.ARGUMENTS}) -> Tensor",
    compose=compose,
    kernel=loss.KERNEL,
    fallback=loss.pytorch_loss,
    vmap=_vmap,
)
