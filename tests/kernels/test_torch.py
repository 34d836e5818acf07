import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastprob as fp
from fastprob._validation.checks import as_floats

torch = pytest.importorskip("torch")
ours = pytest.importorskip("fastprob.torch")
theirs = torch.nn.functional


def random(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def value_and_gradient(function, x, *arguments, **options):
    x = x.clone().requires_grad_()
    value = function(x, *arguments, **options)
    value.backward(random(*value.shape, dtype=value.dtype))
    return value, x.grad


def assert_same(name, *arguments, **options):
    """Return whether the kernel ran."""
    got, want = (
        value_and_gradient(getattr(module, name), *arguments, **options) for module in (ours, theirs)
    )
    torch.testing.assert_close(got, want, equal_nan=True)
    torch.testing.assert_close(getattr(ours, name)(*arguments, **options), want[0], equal_nan=True)
    return got[0].grad_fn.name().startswith("_")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(5,), (9, 5), (9, 70), (3, 5, 5), (2, 5, 3, 4)])
def test_cross_entropy(shape, dtype):
    x, axis = random(*shape, dtype=dtype), min(1, len(shape) - 1)
    labels, soft = x.flip(axis).argmax(axis), x.flip(axis).softmax(axis)
    for target, weight, reduction, smoothing in itertools.product(
        [labels, soft], [None, random(shape[axis], dtype=dtype).abs()], ["mean", "sum", "none"], [0.0, 0.2]
    ):
        options = {"weight": weight, "reduction": reduction, "label_smoothing": smoothing}
        ran = assert_same("cross_entropy", x, target, **options)
        assert ran != (target is labels and weight is not None and smoothing > 0)
        if target is labels and labels.ndim:
            assert_same("cross_entropy", x, labels, ignore_index=1, **options)
            assert_same("cross_entropy", x, labels.where(labels != 1, -100), **options)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_log_softmax(dim):
    assert assert_same("log_softmax", random(4, 50, 6), dim)
    assert assert_same("log_softmax", random(4, 50, 6).float().transpose(0, 2), dim, dtype=torch.float64)


def test_second_derivatives_and_repeated_backward():
    x, labels = random(3, 4).requires_grad_(), torch.tensor([0, 3, 1])
    for function in (
        lambda x: ours.cross_entropy(x, labels),
        lambda x: ours.cross_entropy(x, labels, reduction="none"),
        lambda x: ours.log_softmax(x, 1),
    ):
        assert torch.autograd.gradcheck(function, x, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(function, x)


def test_a_hook_on_the_logits_runs_once():
    x, calls = random(3, 4).requires_grad_(), []
    x.register_hook(calls.append)
    torch.autograd.grad(ours.cross_entropy(x, torch.tensor([0, 3, 1])), x, create_graph=True)
    assert len(calls) == 1


def test_what_the_kernels_do_not_cover_goes_to_pytorch():
    x, labels = random(3, 4), torch.tensor([0, 3, 1])
    masked = x.index_fill(1, torch.tensor([2]), -np.inf)
    assert assert_same("cross_entropy", masked, labels)
    assert not assert_same("cross_entropy", masked, labels, label_smoothing=0.1)
    assert not assert_same("cross_entropy", x, torch.full((3,), -100))
    assert not assert_same("cross_entropy", x, labels, -x[0].abs())
    assert not assert_same("cross_entropy", x.bfloat16(), labels)
    assert not assert_same("log_softmax", x.half(), 1)
    assert ours.cross_entropy(x.to("meta"), labels.to("meta")).is_meta
    with pytest.raises(IndexError, match="out of bounds"):
        ours.cross_entropy(x, labels + 1)
    soft = x.softmax(1).requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(m.cross_entropy(x, soft), soft) for m in (ours, theirs)))


def test_function_transforms():
    x, labels = random(3, 4), torch.tensor([0, 3, 1])
    per_row = [torch.func.vmap(torch.func.grad(module.cross_entropy))(x, labels) for module in (ours, theirs)]
    torch.testing.assert_close(*per_row)


def test_kernels_read_a_tensor_in_place():
    x = random(6, 40, dtype=torch.float32).requires_grad_()
    assert as_floats(x, "x").ctypes.data == x.data_ptr()
    assert_array_equal(fp.softmax(x), fp.softmax(x.detach().numpy()), strict=True)
    assert fp.cross_entropy_loss(x, x.argmax(1)) == pytest.approx(theirs.cross_entropy(x, x.argmax(1)).item())
