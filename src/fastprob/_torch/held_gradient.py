"""The cross-entropy in a compiled graph, whose backward pass may neither overwrite nor return what was saved.

Scaling a saved gradient would cost half as much again as the kernel. So the forward operator hangs the
gradient on the storage of a one-byte tensor, the ticket, and the backward operator takes it off. That is only
a cache: if the ticket was copied or has been used, the gradient is computed again from the logits. Both
operators thus stay pure functions, whatever the compiler does with them.
"""

from typing import Any

import torch
from torch import Tensor

from fastprob._torch import loss, targets
from fastprob._torch.library import Kernel, define_operator, is_differentiated
from fastprob._torch.tensors import gradient_type


def _run(*arguments: Any) -> tuple[Tensor, Tensor]:
    result, gradient = loss.run(*arguments)
    ticket = result.new_zeros(1, dtype=torch.uint8)
    vars(ticket.untyped_storage())["gradient"] = gradient
    return result, ticket


def _fake(logits: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    return loss.fake(logits, *arguments)[0], logits.new_empty(1, dtype=torch.uint8)


def _take(
    ticket: Tensor, upstream: Tensor, logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any
) -> Tensor:
    gradient = vars(ticket.untyped_storage()).pop("gradient", None)
    if gradient is None:
        gradient = loss.KERNEL.operator(logits, target, weight, *options, True)[1]
    return targets.scaled(gradient, upstream, target, options[0], in_place=True)


def _fake_take(ticket: Tensor, upstream: Tensor, logits: Tensor, *_: Any) -> Tensor:
    return logits.new_empty(logits.shape, dtype=gradient_type(logits))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = inputs[3:6]
    ctx.save_for_backward(output[1], *inputs[:3])


def _backward(ctx: Any, upstream: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    ticket, logits, target, weight = ctx.saved_tensors
    if is_differentiated(upstream):
        gradient = loss.KERNEL.operator(logits, target, weight, *ctx.options, True)[1]
        gradient = targets.scaled(gradient, upstream, target, ctx.options[0], in_place=False)
    else:
        gradient = _TAKE(ticket, upstream, logits, target, weight, *ctx.options)
    return gradient, *[None] * 6


KERNEL = Kernel(
    "_cross_entropy_hold",
    f"({loss.ARGUMENTS}, bool with_gradient) -> (Tensor, Tensor)",
    run=_run,
    check=loss.check,
    fake=_fake,
    save=_save,
    backward=_backward,
)
_TAKE = define_operator(
    "_cross_entropy_take", f"(Tensor ticket, Tensor upstream, {loss.ARGUMENTS}) -> Tensor", _take, _fake_take
)
