import inspect
import itertools
from functools import partial

import pytest

torch = pytest.importorskip("torch")
ours = pytest.importorskip("fastprob.torch")
amx = pytest.importorskip("fastprob._torch.amx")
head = pytest.importorskip("fastprob._kernels.head")
theirs = torch.nn.functional


@pytest.fixture(autouse=True)
def without_amx(monkeypatch):
    monkeypatch.setattr(amx, "_has_amx", lambda: False)


def layer(dtype=torch.float64, rows=13, width=5, classes=37):
    torch.manual_seed(0)
    tensors = [
        torch.randn(shape).to(dtype).requires_grad_()
        for shape in [(rows, width), (classes, width), (classes,)]
    ]
    labels = torch.randint(classes, (rows,))
    labels[1::4] = -100
    return *tensors, labels


def step(library, hidden, matrix, bias, labels, **options):
    """Return the loss and its gradients, with numbers of both signs coming back."""
    loss = library.linear_cross_entropy(hidden, matrix, labels, linear_bias=bias, **options)
    upstream = (torch.arange(loss.numel()) % 5 - 1.5).view(loss.shape).to(loss.dtype)
    return loss, *torch.autograd.grad(
        loss, [x for x in (hidden, matrix, bias) if x is not None and x.requires_grad], upstream
    )


def assert_near_float64(tensors, tolerance, **options):
    *floats, labels = tensors
    got = step(ours, *tensors, **options)
    want = step(theirs, *(None if x is None else x.double() for x in floats), labels, **options)
    for part, exact in zip(got, want, strict=True):
        assert part.dtype == floats[0].dtype
        assert (part - exact).norm() <= tolerance * exact.norm()


def test_the_signature_is_pytorchs():
    got, want = (inspect.signature(m.linear_cross_entropy).parameters.values() for m in (ours, theirs))
    assert [(p.name, p.kind, p.default) for p in got] == [(p.name, p.kind, p.default) for p in want]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_values_and_gradients(reduction):
    hidden, matrix, bias, labels = layer()
    for tensors, options in itertools.product(
        [
            (hidden, matrix, bias, labels),
            (hidden, matrix.T.contiguous().T, None, labels),
            (hidden, matrix.detach(), bias.detach(), labels),
            (hidden.detach(), matrix, None, labels),
            (hidden[0], matrix, bias, labels[0]),
            (hidden[:0], matrix, bias, labels[:0]),
            (hidden, matrix, bias, torch.full_like(labels, -100)),
        ],
        [{}, {"label_smoothing": 0.2}, {"weight": torch.rand(37).double() - 0.1}],
    ):
        with ours.record_calls() as calls:
            results = [step(library, *tensors, reduction=reduction, **options) for library in (ours, theirs)]
        torch.testing.assert_close(*results, equal_nan=True)
        assert {call.backend for call in calls} == {"fastprob"}


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-6), ("float16", 2**-10), ("bfloat16", 2**-7)]
)
def test_narrow_types(dtype, tolerance, reduction):
    assert_near_float64(layer(getattr(torch, dtype)), tolerance, reduction=reduction)


@pytest.mark.parametrize(
    ("reduction", "frozen", "passes"),
    [
        ("mean", False, [(True, True, False)]),
        ("mean", True, [(True, False, False)]),
        ("none", False, [(False, False, False), (True, True, False)]),
        ("none", True, [(True, False, False)]),
    ],
)
def test_no_product_is_wasted(monkeypatch, reduction, frozen, passes):
    def watched(*arguments, **options):
        wanted.append(arguments[-1])
        return evaluate(*arguments, **options)

    wanted, evaluate = [], head.evaluate
    monkeypatch.setattr(head, "evaluate", watched)
    hidden, matrix, _, labels = layer()
    step(ours, hidden, matrix.requires_grad_(not frozen), None, labels, reduction=reduction)
    assert wanted == passes


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("logits_bytes", [1, 400, 1 << 20])
def test_amx_hands_pytorch_chunks_of_rows(monkeypatch, logits_bytes, reduction):
    monkeypatch.setattr(amx, "_has_amx", lambda: True)
    monkeypatch.setattr(amx, "LOGITS_BYTES", logits_bytes)
    monkeypatch.setattr(amx, "BLOCK_VALUES", 100)
    sizes, array_of = [], amx.array_of
    monkeypatch.setattr(amx, "array_of", lambda tensor: sizes.append(tensor.nbytes) or array_of(tensor))
    hidden, matrix, bias, labels = layer(torch.bfloat16)
    with ours.record_calls() as calls:
        assert_near_float64((hidden, matrix, bias, labels), 0.02, reduction=reduction, label_smoothing=0.1)
        assert_near_float64((hidden, matrix.detach(), None, labels), 0.02, reduction=reduction)
        assert_near_float64((hidden, matrix, None, torch.full_like(labels, -100)), 0, reduction="sum")
    assert all("AMX" in call.reason for call in calls)
    assert max(sizes) <= max(logits_bytes, 2 * len(matrix))


@pytest.mark.parametrize("frozen", [False, True])
def test_an_ignored_row_has_no_gradient(frozen):
    hidden, matrix, _, labels = layer()
    losses = ours.linear_cross_entropy(hidden, matrix.requires_grad_(not frozen), labels, reduction="none")
    losses.sqrt().sum().backward()
    assert not hidden.grad[labels < 0].any()
    assert hidden.grad.isfinite().all()
    assert frozen or matrix.grad.isfinite().all()


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_second_derivatives_and_repeated_backward(reduction):
    *tensors, labels = layer(rows=3, width=2, classes=3)

    def loss(hidden, matrix, bias):
        return ours.linear_cross_entropy(hidden, matrix, labels, linear_bias=bias, reduction=reduction)

    assert torch.autograd.gradcheck(loss, tensors, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(loss, tensors)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("dims", [(0, None, 0), (1, None, 1), (None, 0, None)])
def test_vmap(dims, reduction):
    hidden, matrix, _, labels = layer()
    members = [(hidden * i, matrix * i, labels.roll(i)) for i in range(1, 14)]
    if dims[0] == 1:  # each member is one row
        members = [(hidden[i], matrix, labels[i].abs() % 37) for i in range(3)]
        dims = 0, None, 0
    members = [
        [x if dim == 0 else first for x, first, dim in zip(one, members[0], dims, strict=True)]
        for one in members[:3]
    ]
    stacked = [
        torch.stack(xs) if dim == 0 else xs[0]
        for xs, dim in zip(zip(*members, strict=True), dims, strict=True)
    ]
    with ours.record_calls() as calls:
        got = torch.vmap(partial(ours.linear_cross_entropy, reduction=reduction), dims)(*stacked)
    assert {call.backend for call in calls} == {"fastprob"}
    want = torch.stack([theirs.linear_cross_entropy(*one, reduction=reduction) for one in members])
    torch.testing.assert_close(
        *(
            (x, torch.autograd.grad(x.square().sum(), (hidden, matrix), retain_graph=True))
            for x in (got, want)
        )
    )


def test_what_the_kernel_does_not_cover_goes_to_pytorch():
    hidden, matrix, bias, labels = layer()
    for tensors, options in [
        ((hidden, matrix, bias, torch.rand(13, 37).double()), {}),
        ((hidden, matrix[:36].view(18, 2, 5), None, torch.randint(18, (13, 2))), {}),
        ((hidden, matrix, bias, labels), {"weight": torch.rand(37).double(), "label_smoothing": 0.1}),
    ]:
        with ours.record_calls() as calls:
            torch.testing.assert_close(*(step(library, *tensors, **options) for library in (ours, theirs)))
        assert [call.backend for call in calls] == ["pytorch"]


def test_bad_arguments_get_pytorchs_errors():
    hidden, matrix, _, labels = layer()
    for error, arguments, options in [
        (IndexError, (hidden, matrix, labels), {"ignore_index": 0}),
        (IndexError, (hidden, matrix, labels + 137), {"weight": torch.zeros(37).double()}),
        (RuntimeError, (hidden, matrix.float(), labels), {}),
        (RuntimeError, (hidden, matrix[:, :4], labels), {}),
        (RuntimeError, (hidden[None], matrix, labels[None]), {}),
        (RuntimeError, (hidden, matrix, labels), {"label_smoothing": 2.0}),
        (ValueError, (hidden, matrix, labels[:3]), {}),
    ]:
        for library in ours, theirs:
            with pytest.raises(error):
                library.linear_cross_entropy(*arguments, **options)
