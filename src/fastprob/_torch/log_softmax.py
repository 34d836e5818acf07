"""log_softmax: fastprob's kernel forward, and PyTorch's backward."""

from typing import Any

import torch
from torch import Tensor

from fastprob._native import kernels
from fastprob._torch.calls import record
from fastprob._torch.library import Function, Kernel, define_composite, needs_gradient
from fastprob._torch.tensors import COMPUTED_TYPES, array_of, new_result

_SCHEMA = "(Tensor input, int dim, ScalarType? dtype) -> Tensor"
# A backward node in Python costs about 40 microseconds, as does PyTorch's forward pass on this many values.
_FEW_VALUES = 16_384


def compose(kernel: Function, logits: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    if dtype is not None and dtype != COMPUTED_TYPES.get(logits.dtype):
        logits, dtype = logits.to(dtype), None
    if reason := _refusal(logits, dim):
        record("log_softmax", reason)
        return torch.log_softmax(logits, dim, dtype)
    return kernel(logits, dim % logits.ndim, dtype)


def eager(logits: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    if not needs_gradient(logits):
        return _run(logits, dim, dtype)
    if logits.numel() > _FEW_VALUES or dtype is not None:
        return KERNEL.eager(logits, dim, dtype)
    # PyTorch's call gives the result a backward node in C++, and our kernel gives it its values.
    record("log_softmax")
    result = torch.log_softmax(logits, dim)
    kernels.normalize(kernels.LOG_SOFTMAX, array_of(logits), array_of(result), dim, dim + 1)
    return result


def _refusal(logits: Tensor, dim: int) -> str | None:
    if logits.dtype not in COMPUTED_TYPES:
        return f"the input is {logits.dtype}"
    return None if -logits.ndim <= dim < logits.ndim else f"the input has no dimension {dim}"


def _run(logits: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    record("log_softmax")
    x = array_of(logits)
    result, out = new_result(logits, x, dtype or logits.dtype)
    kernels.normalize(kernels.LOG_SOFTMAX, x, out, dim, dim + 1)
    return result


def _check(logits: Tensor, dim: int, dtype: torch.dtype | None) -> str | None:
    if dim < 0 or dtype not in (None, COMPUTED_TYPES.get(logits.dtype)):
        return f"dim is {dim} and dtype is {dtype}"
    return _refusal(logits, dim)


def _fake(logits: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    return logits.new_empty(logits.shape, dtype=dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.dim = inputs[1]
    ctx.save_for_backward(output)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
    (result,) = ctx.saved_tensors
    # PyTorch's fused step, which can itself be differentiated.
    return torch._log_softmax_backward_data(upstream, result, ctx.dim, result.dtype), None, None


def _vmap(
    info: Any, dims: tuple[Any, ...], logits: Tensor, dim: int, dtype: torch.dtype | None
) -> tuple[Tensor, int]:
    logits = logits.movedim(dims[0], 0)
    ndim = max(logits.ndim - 1, 1)
    if not -ndim <= dim < ndim:
        raise IndexError(f"dim must be from {-ndim} to {ndim - 1}, not {dim}.")
    rows = logits if logits.ndim > 1 else logits[:, None]
    return OPERATOR(rows, dim % ndim + 1, dtype).view(logits.shape), 0


KERNEL = Kernel("_log_softmax", _SCHEMA, run=_run, check=_check, fake=_fake, save=_save, backward=_backward)
OPERATOR = define_composite(
    "log_softmax", _SCHEMA, compose=compose, kernel=KERNEL, fallback=torch.log_softmax, vmap=_vmap
)
