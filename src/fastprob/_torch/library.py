"""How a function becomes PyTorch operators, and when a call may skip PyTorch's dispatcher.

Each function is two operators. `fastprob::name` is a composite with a vmap rule: from types, shapes and the
autograd state alone, it applies autocast and chooses between PyTorch's function and `fastprob::_name`. That
one runs the kernel, and has a fake kernel and a backward pass. Tracers record these operators. An eager call
that nothing traces runs the same Python functions directly, since the dispatcher would double a small call's
time.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from fastprob._torch.calls import record

Function = Callable[..., Any]

_LIBRARY = torch.library.Library("fastprob", "DEF")
_REAL_TYPES = Tensor, torch.nn.Parameter
_TRACED_TYPES = *_REAL_TYPES, FakeTensor, FunctionalTensor


def is_eager(*tensors: Tensor | None) -> bool:
    """Tell whether these are plain dense CPU tensors, with nothing tracing or transforming the call."""
    # PyTorch has no public tests for most of these states.
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    ):
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _REAL_TYPES
            or not (tensor.is_cpu and torch._C._has_storage(tensor))
            or tensor.is_nested
            or tensor.is_neg()
        ):
            return False
    return True


def may_call_operator(function: str, *tensors: Tensor | None) -> bool:
    """Tell whether a call that is not eager suits our operators. If not, record why."""
    if not all(tensor is None or type(tensor) in _TRACED_TYPES for tensor in tensors):
        reason = "an argument is a tensor subclass, or no tensor"
    elif not all(tensor is None or _is_dense_on_cpu(tensor) for tensor in tensors):
        reason = "a tensor is not dense, or not on the CPU"
    elif torch.jit.is_tracing() or torch.onnx.is_in_onnx_export():
        reason = "TorchScript and ONNX graphs must run without Python"
    else:
        return True
    record_fallback(function, reason)
    return False


def record_fallback(function: str, reason: str) -> None:
    if not torch.compiler.is_compiling():
        record(function, reason)


def _is_dense_on_cpu(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu" and tensor.layout == torch.strided and not tensor.is_nested


def _is_transformed(*arguments: Any) -> bool:
    """Tell whether derivatives are wanted in a way that a registered backward pass cannot serve."""
    return torch._C._are_functorch_transforms_active() or (
        forward_ad._current_level >= 0
        and any(isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in arguments)
    )


def is_differentiated(upstream: Tensor) -> bool:
    """Tell whether this backward pass is itself differentiated or batched."""
    return torch.is_grad_enabled() or _is_transformed(upstream) or not torch._C._has_storage(upstream)


def needs_gradient(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def may_overwrite_saved(*tensors: Tensor | None) -> bool:
    """Tell whether this backward pass is eager, and the last to read the tensors that its node saved."""
    return not (
        torch.is_grad_enabled()
        or not is_eager(*tensors)
        or torch._C._autograd._get_current_graph_task_keep_graph()
    )


def define_operator(name: str, schema: str, run: Function, fake: Function) -> Any:
    _LIBRARY.define(name + schema, tags=torch.Tag.pt2_compliant_tag)
    _LIBRARY.impl(name, run, "CPU")
    operator = getattr(torch.ops.fastprob, name).default
    torch.library.register_fake(operator, fake, lib=_LIBRARY)
    return operator


class Kernel:
    """The operator `fastprob::_name`. `eager` does the same as `operator`, without the dispatcher.

    `run` trusts its arguments. `check` says what is wrong with them, if anything: a traced graph may be given
    tensors of any type and shape.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        *,
        run: Function,
        check: Function,
        fake: Function,
        save: Function,
        backward: Function,
    ) -> None:
        def checked(*arguments: Any) -> Any:
            if reason := check(*arguments):
                raise RuntimeError(f"fastprob::{name} cannot serve this call: {reason}.")
            return run(*arguments)

        def forward(ctx: Any, *arguments: Any) -> Any:
            output = run(*arguments)
            save(ctx, arguments, output)
            return output

        self.operator = define_operator(name, schema, checked, fake)
        torch.library.register_autograd(self.operator, backward, setup_context=save, lib=_LIBRARY)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        node: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
        # Function.apply only adds steps for torch.func, and they cost as much as a small kernel.
        self._apply, self._run = super(torch.autograd.Function, node).apply, run  # type: ignore[misc]

    def eager(self, *arguments: Any) -> Any:
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return self._apply(*arguments)
        return self._run(*arguments)


def define_composite(
    name: str, schema: str, *, compose: Function, kernel: Kernel, fallback: Function, vmap: Function
) -> Any:
    """Define `fastprob::name`. `compose` takes the function that runs the kernel, and then the arguments."""

    def composite(*arguments: Any) -> Any:
        if _is_transformed(*arguments):
            record(name, "torch.func's or forward-mode derivatives")
        elif may_call_operator(name, *(x for x in arguments if isinstance(x, Tensor))):
            return compose(kernel.operator, *arguments)
        return fallback(*arguments)

    _LIBRARY.define(name + schema, tags=torch.Tag.pt2_compliant_tag)
    _LIBRARY.impl(name, composite, "CompositeImplicitAutograd")
    operator = getattr(torch.ops.fastprob, name).default
    torch.library.register_vmap(operator, vmap, lib=_LIBRARY)
    return operator


def batch_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    """Put vmap's dimension first, and repeat a tensor that has none."""
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def map_in_turn(operator: Function, size: int, dims: Sequence[int | None], *arguments: Any) -> Tensor:
    """Apply an operator to each member of vmap's batch."""
    pairs = list(zip(arguments, dims, strict=True))
    return torch.stack(
        [operator(*(x if dim is None else x.select(dim, i) for x, dim in pairs)) for i in range(size)]
    )
