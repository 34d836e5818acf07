"""A language model's last step through PyTorch's autograd: half precision, compiled graphs and the head."""

import numpy as np
import pytest
from peers import libraries

torch = pytest.importorskip("torch")
ours = pytest.importorskip("fastprob.torch")
theirs = torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
CLASSES = 50_257  # GPT-2's vocabulary


def logits_and_labels(dtype):
    rng = np.random.default_rng(0)
    x = torch.from_numpy(3 * rng.standard_normal((256, CLASSES), np.float32))
    return x.to(getattr(torch, dtype)), torch.from_numpy(rng.integers(CLASSES, size=256))


def gradients(loss, *tensors, labels):
    def step():
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        return torch.autograd.grad(loss(*leaves, labels), leaves)

    return step


@libraries("fastprob", "pytorch")
@pytest.mark.parametrize("dtype", ["bfloat16"])
def test_half_log_softmax(race, library, dtype):
    x, _ = logits_and_labels(dtype)
    function = (ours if library == "fastprob" else theirs).log_softmax
    result = race(
        f"torch log_softmax forward 256x{CLASSES} {dtype}", lambda: function(x, 1), elements=x.numel()
    )
    torch.testing.assert_close(result[:4], x[:4].float().log_softmax(1).to(x.dtype))


@libraries("fastprob", "pytorch", "pytorch-compiled")
@pytest.mark.parametrize(("dtype", "mode"), [("bfloat16", "eager"), ("float32", "compiled")])
def test_cross_entropy(race, benchmark, library, dtype, mode):
    x, labels = logits_and_labels(dtype)
    function = (ours if library == "fastprob" else theirs).cross_entropy

    def loss(x, labels):
        return function(x, labels, reduction="sum")

    compiled = mode == "compiled" if library == "fastprob" else library == "pytorch-compiled"
    if compiled:  # A run without timing spares Inductor's C++ compiles.
        loss = torch.compile(loss, fullgraph=True, backend="aot_eager" if benchmark.disabled else "inductor")
    step = gradients(loss, x, labels=labels)
    race(f"torch cross_entropy {mode} 256x{CLASSES} {dtype}", step, elements=x.numel())


def head_in_jax(hidden, matrix, labels, dtype):
    import jax

    def loss(hidden, matrix, labels):
        x = (hidden @ matrix.T).astype("float32")
        return (jax.nn.logsumexp(x, 1) - jax.numpy.take_along_axis(x, labels[:, None], 1)[:, 0]).mean()

    inputs = [jax.numpy.asarray(tensor.float().numpy(), dtype) for tensor in (hidden, matrix)]
    step = jax.jit(jax.grad(loss, (0, 1)))
    return lambda: jax.block_until_ready(step(*inputs, labels.numpy()))


@libraries("fastprob", "pytorch", "jax")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_linear_cross_entropy(race, benchmark, library, dtype):
    if (library, dtype) == ("pytorch", "bfloat16") and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("PyTorch's scalar bfloat16 product takes minutes on this CPU")
    # A run without timing only checks that the code works, and a CPU may have to emulate bfloat16 products.
    rows, width = (16, 32) if benchmark.disabled else (1024, 768)
    torch.manual_seed(0)
    hidden, matrix = torch.randn(rows, width), 3 * torch.randn(CLASSES, width) / width**0.5
    hidden, matrix = (tensor.to(getattr(torch, dtype)) for tensor in (hidden, matrix))
    labels = torch.randint(CLASSES, (rows,))
    if library == "jax":
        step = head_in_jax(hidden, matrix, labels, dtype)
    else:
        function = (ours if library == "fastprob" else theirs).linear_cross_entropy
        step = gradients(function, hidden, matrix, labels=labels)
    race(f"torch linear_cross_entropy {rows}x{width}x{CLASSES} {dtype}", step, rounds=3, rows=rows)
