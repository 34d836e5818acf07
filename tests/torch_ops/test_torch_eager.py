import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastprob as fp
from fastprob._validation.checks import as_floats

torch = pytest.importorskip("torch")
ours = pytest.importorskip("fastprob.torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
StorageWeakRef = pytest.importorskip("torch.multiprocessing.reductions").StorageWeakRef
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
    with ours.record_calls() as calls:
        got, want = (
            value_and_gradient(getattr(module, name), *arguments, **options) for module in (ours, theirs)
        )
    torch.testing.assert_close(got, want, equal_nan=True)
    torch.testing.assert_close(getattr(ours, name)(*arguments, **options), want[0], equal_nan=True)
    ((function, backend, reason),) = calls
    assert (function, bool(reason)) == (name, backend == "pytorch")
    return backend == "fastprob"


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
    assert assert_same("log_softmax", random(4, 50, 100), dim)


@pytest.mark.parametrize("rows", [1, 10_000])
def test_log_softmax_has_the_kernels_values_at_any_size(rows):
    x = torch.tensor([[np.inf, 0, np.inf]] * rows, requires_grad=True)
    log_p = ours.log_softmax(x, 1)
    log_p[:, 0].sum().backward()
    torch.testing.assert_close(log_p[-1].exp(), torch.tensor([0.5, 0, 0.5]))
    torch.testing.assert_close(x.grad[-1], torch.tensor([0.5, 0, -0.5]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(dtype):
    x, labels = (3 * random(9, 70)).to(dtype), torch.arange(9)
    limits = {"rtol": 0.51 * torch.finfo(dtype).eps, "atol": 1e-7}
    with ours.record_calls() as calls:
        for target, reduction in itertools.product([labels, x.flip(1).softmax(1)], ["mean", "none"]):
            results = []
            for module, logits in (ours, x.clone()), (theirs, x.double()):
                y = target if target is labels else target.to(logits.dtype)
                loss = module.cross_entropy(logits.requires_grad_(), y, reduction=reduction)
                results.append((loss, *torch.autograd.grad(loss.sum(), logits)))
            assert {part.dtype for part in results[0]} == {dtype}
            torch.testing.assert_close(*results, check_dtype=False, **limits)
        log_p, wide = ours.log_softmax(x, 0), ours.log_softmax(x, 0, dtype=torch.float32)
    assert {call.backend for call in calls} == {"fastprob"}
    torch.testing.assert_close(wide, x.float().log_softmax(0))
    torch.testing.assert_close(log_p, wide.to(dtype), rtol=0, atol=0)


def test_a_loss_scale_saves_small_float16_gradients():
    x, labels = torch.zeros(1000, 100, dtype=torch.float16), torch.zeros(1000, dtype=torch.int64)
    x[:, 0] = 12
    with torch.autocast("cpu", torch.float16):
        losses = [module.cross_entropy(x.requires_grad_(), labels) for module in (ours, theirs)]
    got, want = (torch.autograd.grad(65536 * loss, x)[0] for loss in losses)
    assert got.all()
    torch.testing.assert_close(got, want, rtol=2e-3, atol=0)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_second_derivatives_and_repeated_backward():
    x, labels = random(3, 4).requires_grad_(), torch.tensor([0, 3, 1])
    weight, soft = random(4).abs(), random(3, 4).abs()
    for function in (
        lambda x: ours.cross_entropy(x, labels),
        lambda x: ours.cross_entropy(x, labels, weight, ignore_index=3) ** 2,
        lambda x: ours.cross_entropy(x, labels, reduction="none", ignore_index=0, label_smoothing=0.2),
        lambda x: ours.cross_entropy(x, soft, weight, label_smoothing=0.1),
        lambda x: ours.cross_entropy(x, -soft),
        lambda x: ours.log_softmax(x, 1),
    ):
        assert torch.autograd.gradcheck(function, x, check_batched_grad=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=True)


def test_third_derivatives():
    def slope(x):
        return torch.autograd.grad(ours.cross_entropy(x, torch.tensor([0, 2])), x, create_graph=True)[0]

    assert torch.autograd.gradgradcheck(slope, random(2, 3).requires_grad_())


def test_a_retained_graph_keeps_its_own_gradient():
    x, labels = random(3, 4).requires_grad_(), torch.tensor([0, 3, 1])
    loss = ours.cross_entropy(x, labels)
    torch.autograd.grad(loss, x, retain_graph=True)[0].zero_()
    torch.autograd.grad(3 * loss, x, retain_graph=True)
    torch.testing.assert_close(
        *(torch.autograd.grad(one, x) for one in (loss, theirs.cross_entropy(x, labels)))
    )


@pytest.mark.parametrize("retain_graph", [False, True])
@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("upstream", [np.nan, np.inf])
def test_an_ignored_row_has_no_gradient(upstream, reduction, retain_graph):
    x = random(3, 4).requires_grad_()
    loss = ours.cross_entropy(x, torch.tensor([0, -100, 1]), reduction=reduction)
    loss.backward(torch.full_like(loss, upstream), retain_graph=retain_graph)
    assert x.grad[1].tolist() == [0] * 4
    assert not x.grad[0].isfinite().any()


def test_tensors_stay_writable_and_resizable():
    x, labels, weight = random(3, 4).requires_grad_(), torch.tensor([0, 3, 1]), random(4).abs()
    logits = x.clone()
    loss, log_p = ours.cross_entropy(logits, labels, weight), ours.log_softmax(logits.detach(), 1)
    logits.detach().zero_()
    loss.backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(theirs.cross_entropy(x, labels, weight), x)[0])
    for tensor in logits, labels, weight, loss, log_p, x.grad:
        assert tensor.detach().resize_(100).shape == (100,)


def test_checkpointing_frees_the_gradient(monkeypatch):
    from fastprob._torch import loss as kernel

    def watched(*arguments):
        tensor, array = new_result(*arguments)
        storages.append(StorageWeakRef(tensor.untyped_storage()))
        return tensor, array

    storages, new_result = [], kernel.new_result
    monkeypatch.setattr(kernel, "new_result", watched)
    x, labels = random(3, 4).requires_grad_(), torch.tensor([0, 3, 1])
    loss = checkpoint(ours.cross_entropy, x, labels, use_reentrant=False)
    assert [storage.expired() for storage in storages] == [True]
    torch.testing.assert_close(
        *(torch.autograd.grad(one, x) for one in (loss, theirs.cross_entropy(x, labels)))
    )


def test_bad_arguments_get_pytorchs_errors():
    x, labels, weight = random(3, 4), torch.tensor([0, 3, 1]), torch.tensor([0.0, 1, 1, 0]).double()
    for error, arguments, options in [
        (IndexError, (x, labels - 1, weight), {}),
        (IndexError, (x, labels + 1, weight), {}),
        (RuntimeError, (x, x.softmax(1), weight), {"label_smoothing": 1.5}),
        (RuntimeError, (x, labels, weight.float()), {}),
        (RuntimeError, (x, labels, weight[:3]), {}),
        (RuntimeError, (x, labels.int()), {}),
        (ValueError, (x, labels[:2]), {}),
        (ValueError, (x, labels), {"reduction": "max"}),
        (TypeError, (x, None), {}),
        (TypeError, (x.tolist(), labels), {}),
    ]:
        for module in ours, theirs:
            with pytest.raises(error):
                module.cross_entropy(*arguments, **options)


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
    assert not assert_same("cross_entropy", x[:0], labels[:0])
    assert not assert_same("cross_entropy", masked, labels - labels + 2, reduction="none")
    assert not assert_same("cross_entropy", x, labels.byte())
    assert not assert_same("log_softmax", x[0, 0], 0)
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
