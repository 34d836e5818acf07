"""The operators under PyTorch's tracers and transforms: the values are PyTorch's, and the kernels ours."""

import io
import itertools
from functools import partial

import pytest

torch = pytest.importorskip("torch")
ours = pytest.importorskip("fastprob.torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
theirs = torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning")
FUNCTIONS = ["cross_entropy", "linear_cross_entropy", "log_softmax"]


class Step(torch.nn.Module):
    """A last layer and all of a library's functions on it."""

    def __init__(self, library):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.library = torch.nn.Linear(6, 11), library

    def forward(self, x, y):
        logits = self.layer(x)
        head = partial(
            self.library.linear_cross_entropy, x, self.layer.weight, y, linear_bias=self.layer.bias
        )
        return (
            self.library.cross_entropy(logits, y, ignore_index=2, label_smoothing=0.1)
            + self.library.log_softmax(logits, 1)[:, 0].sum()
            + 2 * head()
            + head(reduction="none").square().mean()
        )


def batch(rows):
    generator = torch.Generator().manual_seed(rows)
    return torch.randn(rows, 6, generator=generator), torch.randint(11, (rows,), generator=generator)


def train(step, rows):
    loss = step(*batch(rows))
    return loss, torch.autograd.grad(loss, list(step.parameters()))


def assert_trains_on_our_kernels(step, rows, **tolerances):
    with ours.record_calls() as calls:
        got = train(step, rows)
    assert {call.function for call in calls} == set(FUNCTIONS)
    assert all(call.backend == "fastprob" or "AMX" in call.reason for call in calls)
    torch.testing.assert_close(got, train(Step(theirs), rows), **tolerances)


def test_compile_with_changing_shapes():
    step = torch.compile(Step(ours), backend="aot_eager", fullgraph=True, dynamic=True)
    assert_trains_on_our_kernels(step, 5)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_trains_on_our_kernels(step, 9)


def test_compile_with_rows_chosen_by_a_mask_and_a_call_for_pytorch():
    def loss(library, x, y):
        kept = y < 6
        ours_to_run = library.cross_entropy(x[kept], y[kept]) + library.linear_cross_entropy(
            x[kept], x, y[kept]
        )
        return ours_to_run + library.cross_entropy(x, y % 6, torch.arange(6.0), label_smoothing=0.1)

    x, y = batch(9)
    compiled = torch.compile(partial(loss, ours), backend="aot_eager", fullgraph=True)
    results = [f(x.requires_grad_(), y) for f in (compiled, partial(loss, theirs))]
    torch.testing.assert_close(*((result, torch.autograd.grad(result, x)) for result in results))


def test_inductor():
    """Inductor checks the strides and the alignment of what an operator returns."""
    x, y = batch(5)
    # The option skips the C++ compiles that probe for vector instructions. This graph needs no others.
    step = torch.compile(ours.cross_entropy, fullgraph=True, options={"cpp.vec_isa_ok": False})
    with ours.record_calls() as calls:
        results = [
            (loss := f(x.requires_grad_(), y % 6), torch.autograd.grad(2 * loss, x))
            for f in (step, theirs.cross_entropy)
        ]
    torch.testing.assert_close(*results)
    assert calls == [("cross_entropy", "fastprob", None)]


def test_a_compiled_gradient_is_handed_over_once_and_then_computed_again():
    x, y = batch(5)
    loss = torch.compile(ours.cross_entropy, backend="aot_eager", fullgraph=True)(x.requires_grad_(), y % 6)
    (want,) = torch.autograd.grad(theirs.cross_entropy(x, y % 6), x)
    for factor, n_calls in (2, 0), (3, 1):
        with ours.record_calls() as calls:
            torch.testing.assert_close(
                torch.autograd.grad(factor * loss, x, retain_graph=True)[0], factor * want
            )
        assert len(calls) == n_calls


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(dtype, compiled):
    step = torch.compile(Step(ours), backend="aot_eager", fullgraph=True) if compiled else Step(ours)
    with torch.autocast("cpu", dtype):
        assert_trains_on_our_kernels(step, 5, rtol=0.03, atol=0.05)


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_graph_exported_without_gradients_trains(decomposed):
    rows = {0: torch.export.Dim("rows")}
    with torch.no_grad():
        program = torch.export.export(Step(ours), batch(5), dynamic_shapes=(rows, rows))
        program = program.run_decompositions() if decomposed else program
    file = io.BytesIO()
    torch.export.save(program, file)
    assert_trains_on_our_kernels(torch.export.load(file).module(), 9)


@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx_follows_its_input(mode):
    def gradient(library, x, y):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(library.cross_entropy(library.log_softmax(x, 0), y % 6), x)

    graph = make_fx(lambda x, y: gradient(ours, x, y), tracing_mode=mode)(*batch(5))
    x, y = (part[:5] for part in batch(9))
    with ours.record_calls() as calls:
        torch.testing.assert_close(graph(x, y), gradient(theirs, x, y))
    assert [call.backend for call in calls] == ["fastprob"] * 2


def test_a_traced_graph_refuses_tensors_that_do_not_fit():
    x, y = batch(5)
    graph = make_fx(lambda x, y: ours.cross_entropy(x, y))(x, y % 6)
    with pytest.raises(RuntimeError, match="target is neither"):
        graph(x, y[:3] % 6)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint(reentrant):
    from torch.utils.checkpoint import checkpoint

    (x, y), steps = batch(5), [Step(ours), Step(theirs)]
    for step in steps:
        checkpoint(step, x.requires_grad_(), y, use_reentrant=reentrant).backward()
    torch.testing.assert_close(*(step.layer.weight.grad for step in steps))


@pytest.mark.parametrize("shape", [(4,), (5, 4), (5, 4, 2)])
def test_vmap_of_cross_entropy(shape):
    torch.manual_seed(0)
    axis = min(2, len(shape))
    x, weights = torch.randn(3, *shape, requires_grad=True), torch.rand(3, 4)
    labels, soft = torch.randn_like(x).argmax(axis), torch.randn_like(x).softmax(axis)
    for target, reduction, dims in itertools.product(
        [labels, soft], ["mean", "sum", "none"], [(0, 0, None), (None, 0, None), (0, None, 0)]
    ):
        arguments = [
            part if dim == 0 else part[0] for part, dim in zip((x, target, weights), dims, strict=True)
        ]
        with ours.record_calls() as calls:
            got = torch.vmap(partial(ours.cross_entropy, reduction=reduction), dims)(*arguments)
        assert [call.backend for call in calls] == ["fastprob"] * (1 if dims[2] is None else 3)
        members = [
            [part[i if dim == 0 else 0] for part, dim in zip((x, target, weights), dims, strict=True)]
            for i in range(3)
        ]
        want = torch.stack([theirs.cross_entropy(*member, reduction=reduction) for member in members])
        torch.testing.assert_close(
            *((one, torch.autograd.grad(one.square().sum(), x)) for one in (got, want))
        )


@pytest.mark.parametrize(("shape", "dim"), [((3, 4, 5), 0), ((3, 4, 5), -1), ((3,), 0)])
def test_vmap_of_log_softmax(shape, dim):
    x = torch.randn(shape)
    with ours.record_calls() as calls:
        torch.testing.assert_close(*(torch.vmap(m.log_softmax, -1)(x, dim=dim) for m in (ours, theirs)))
    assert calls == [("log_softmax", "fastprob", None)]


def test_derivatives_by_torch_func_go_to_pytorch():
    with ours.record_calls() as calls:
        torch.testing.assert_close(*(torch.func.hessian(Step(m))(*batch(3)) for m in (ours, theirs)))
    assert {(call.function, call.backend) for call in calls} == {(name, "pytorch") for name in FUNCTIONS}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_torchscript_holds_only_pytorchs_operators():
    traced = torch.jit.trace(Step(ours), batch(5))
    assert "fastprob::" not in str(traced.inlined_graph)
    torch.testing.assert_close(traced(*batch(9)), Step(theirs)(*batch(9)))


def operator_cases():
    x, y = batch(5)
    x, y, weight = x.requires_grad_(), y % 6, torch.rand(6)
    matrix, half = torch.randn(6, 6, requires_grad=True), x.detach().half().requires_grad_()
    return [
        ("log_softmax", (x.T.detach().requires_grad_(), -1, None)),
        ("_log_softmax", (x, 0, None)),
        ("cross_entropy", (x, y, weight, 2, "mean", 0.0)),
        ("_cross_entropy", (x, y, None, 2, "none", 0.1, True)),
        ("_cross_entropy", (half, y, None, 2, "sum", 0.0, True)),
        ("_cross_entropy_hold", (x, y, weight, 2, "none", 0.0, True)),
        ("_cross_entropy_take", (y[:1].byte(), weight[0], x.detach(), y, None, 2, "mean", 0.0)),
        ("linear_cross_entropy", (x, matrix, None, y, None, 2, "none", 0.0)),
        (
            "_linear_cross_entropy",
            (x, matrix, weight.clone().requires_grad_(), y, weight, 2, "mean", 0.0, [True] * 3, None),
        ),
    ]


@pytest.mark.parametrize(("name", "arguments"), operator_cases(), ids=[name for name, _ in operator_cases()])
def test_opcheck(name, arguments):
    results = torch.library.opcheck(getattr(torch.ops.fastprob, name).default, arguments)
    assert set(results.values()) == {"SUCCESS"}
