"""What the two losses share: PyTorch's rules for targets, class weights and reductions. Classes are last."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastprob._torch.library import needs_gradient
from fastprob._torch.tensors import array_of


def has_shape(target: Tensor, shape: torch.Size) -> bool:
    """Compare shapes. A symbolic length may depend on data, so it is left to the operator's own check."""
    lengths = target.shape
    for a, b in zip(lengths, shape, strict=False):
        if type(a) is int and type(b) is int and a != b:
            return False
    return len(lengths) == len(shape)


def options_refusal(
    n_classes: int, target: Tensor, weight: Tensor | None, reduction: str, smoothing: float
) -> str | None:
    """Say why the kernels cannot serve these options, if they cannot."""
    if reduction not in ("mean", "sum", "none") or not 0 <= smoothing <= 1:
        return "reduction or label_smoothing is out of range"
    if needs_gradient(target) or needs_gradient(weight):
        return "the target or the class weights need a gradient"
    if weight is not None:
        if weight.shape != (n_classes,) or not weight.is_floating_point():
            return "weight is not one float for each class"
        if smoothing and target.dtype == torch.int64:
            return "smoothing with class weights is no weighting of rows"
    return None


def weights_of_rows(labels: NDArray[Any], weight: Tensor | None, n_classes: int, ignore_index: int) -> Any:
    """Return each row's float64 weight. The kernels skip a row of weight 0, so its label is checked here."""
    counted = labels != ignore_index
    if (bad := counted & ((labels < 0) | (labels >= n_classes))).any():
        raise IndexError(f"Target {labels[bad][0]} is out of bounds.")
    return np.where(
        counted, 1.0 if weight is None else array_of(weight.double()).take(labels, mode="clip"), 0
    )


def total_weight(labels: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    """Return the divisor of the mean over the last dimension."""
    counted = labels != ignore_index
    if weight is None:
        return counted.sum(-1)
    wide = weight.to(torch.promote_types(weight.dtype, torch.float32))
    return wide[labels.where(counted, 0)].where(counted, 0).sum(-1)


def reduce_each(
    losses: Tensor, labels: Tensor | None, weight: Tensor | None, ignore_index: int, reduction: str
) -> Tensor:
    """Reduce the losses of each member of vmap's batch, which is the first dimension."""
    if reduction == "none":
        return losses
    losses = losses[..., None].flatten(1)
    if reduction == "sum":
        return losses.sum(1)
    if labels is None:
        return losses.mean(1)
    return (losses.sum(1) / total_weight(labels[..., None].flatten(1), weight, ignore_index)).to(losses.dtype)


def scaled(
    gradient: Tensor, upstream: Tensor, target: Tensor | None, ignore_index: int, in_place: bool
) -> Tensor:
    """Multiply a gradient by what comes back for its loss. An ignored row stays 0, even if that is NaN.

    In place, the saved gradient is given away, so that autograd need not copy it.
    """
    if in_place and not upstream.ndim and math.isfinite(factor := upstream.item()):
        return gradient.detach() if factor == 1 else gradient.detach().mul_(factor)
    if target is not None and target.dtype == torch.int64:
        upstream = upstream.where(target != ignore_index, 0)
    factors = upstream[..., None].to(gradient.dtype)
    return gradient.detach().mul_(factors) if in_place else gradient * factors
