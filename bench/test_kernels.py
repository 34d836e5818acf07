"""The kernels beside a plain memory copy and their fastest peers."""

from functools import cache, partial

import numpy as np
import pytest
from peers import libraries
from scipy import special

import fastprob as fp

TINY, NARROW, MIDDLING, WIDE = [
    (shape, "float32") for shape in [(64, 100), (1_000_000, 10), (4096, 1000), (256, 50_257)]
]
ONE_ROW, DOUBLES = ((1, 250_000), "float32"), ((4096, 1000), "float64")


def name_of(shape, dtype):
    return f"{'x'.join(map(str, shape))} {dtype}"


def cases(shapes):
    return pytest.mark.parametrize(
        ("shape", "dtype"), shapes, ids=[name_of(*case).replace(" ", "-") for case in shapes]
    )


@cache
def logits(shape, dtype="float32"):
    return 3 * np.random.default_rng(0).standard_normal(shape, dtype)


def copy_of(x):
    """The limit that memory sets: one read and one write, on one thread and into pages that exist."""
    return partial(np.copyto, x.copy(), x)


def with_torch(function, *arrays):
    import torch

    return partial(function(torch), *map(torch.from_numpy, arrays))


def with_jax(function, *arrays):
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled, inputs = jax.jit(function(jax)), [jax.numpy.asarray(array) for array in arrays]
    return lambda: jax.block_until_ready(compiled(*inputs))


def with_onnx(operator, x, **attributes):
    import onnxruntime

    helper = pytest.importorskip("onnx.helper")
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    source, result = (helper.make_tensor_value_info(name, kind, x.shape) for name in ("source", "result"))
    node = helper.make_node(operator, ["source"], ["result"], **attributes)
    graph = helper.make_graph([node], operator, [source], [result])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda: session.run(None, {"source": x})[0]


def race_normalizer(race, library, function, x, axis, job):
    call = {
        "fastprob": lambda: partial(getattr(fp, function), x, axis),
        "copy": lambda: copy_of(x),
        "pytorch": lambda: with_torch(lambda torch: partial(getattr(torch, function), dim=axis), x),
        "jax": lambda: with_jax(lambda jax: partial(getattr(jax.nn, function), axis=axis), x),
        "onnxruntime": lambda: with_onnx(function.title().replace("_", ""), x, axis=axis),
    }[library]()
    result = race(job, call, elements=x.size, bytes=x.nbytes * (1 if function == "logsumexp" else 2))
    if library != "copy":
        expected = getattr(special, function)(x[:8], axis=axis)
        np.testing.assert_allclose(np.asarray(result)[:8], expected, rtol=1e-3, atol=1e-4)


@libraries("fastprob", "copy", "pytorch", "onnxruntime")
@cases([TINY, NARROW, MIDDLING, WIDE, ONE_ROW, DOUBLES])
def test_log_softmax(race, library, shape, dtype):
    race_normalizer(
        race, library, "log_softmax", logits(shape, dtype), 1, f"log_softmax {name_of(shape, dtype)}"
    )


@libraries("fastprob", "jax", "onnxruntime")
@cases([MIDDLING, WIDE])
def test_softmax(race, library, shape, dtype):
    race_normalizer(race, library, "softmax", logits(shape, dtype), 1, f"softmax {name_of(shape, dtype)}")


@libraries("fastprob", "pytorch", "jax", "onnxruntime")
@cases([(shape, "float32") for shape in [(8, 21, 16_384), (4, 1000, 1000), (1, 100_000, 10)]])
def test_softmax_over_the_middle_axis(race, library, shape, dtype):
    race_normalizer(
        race, library, "softmax", logits(shape, dtype), 1, f"softmax axis=1 {name_of(shape, dtype)}"
    )


@libraries("fastprob", "pytorch", "jax")
@cases([MIDDLING])
def test_logsumexp(race, library, shape, dtype):
    race_normalizer(race, library, "logsumexp", logits(shape, dtype), 1, f"logsumexp {name_of(shape, dtype)}")


def backward_through(loss, **options):
    def step(x, target):
        x = x.detach().requires_grad_()
        loss(x, target, **options).backward()
        return x.grad

    return step


def jax_cross_entropy(jax):
    def loss(x, labels):
        return -jax.numpy.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1).mean()

    return jax.value_and_grad(loss)


@libraries("fastprob", "copy", "pytorch", "jax")
@cases([TINY, NARROW, MIDDLING, WIDE])
def test_cross_entropy_grad(race, library, shape, dtype):
    x, labels = logits(shape, dtype), np.random.default_rng(1).integers(shape[1], size=shape[0])
    call = {
        "fastprob": lambda: partial(fp.cross_entropy_grad, x, labels),
        "copy": lambda: copy_of(x),
        "pytorch": lambda: with_torch(
            lambda torch: backward_through(torch.nn.functional.cross_entropy), x, labels
        ),
        "jax": lambda: with_jax(jax_cross_entropy, x, labels),
    }[library]()
    race(f"cross_entropy_grad {name_of(shape, dtype)}", call, elements=x.size, bytes=2 * x.nbytes)


@libraries("fastprob", "pytorch")
@pytest.mark.parametrize(("shape", "dtype", "smoothing"), [(*TINY, 0.0), (*MIDDLING, 0.0), (*MIDDLING, 0.1)])
def test_autograd_cross_entropy(race, library, shape, dtype, smoothing):
    torch, ours = pytest.importorskip("torch"), pytest.importorskip("fastprob.torch")
    x, labels = logits(shape, dtype), np.random.default_rng(1).integers(shape[1], size=shape[0])
    module = ours if library == "fastprob" else torch.nn.functional
    call = with_torch(lambda _: backward_through(module.cross_entropy, label_smoothing=smoothing), x, labels)
    race(f"torch cross_entropy smoothing={smoothing} {name_of(shape, dtype)}", call, elements=x.size)


@libraries("fastprob", "pytorch")
@cases([TINY, MIDDLING])
def test_autograd_log_softmax(race, library, shape, dtype):
    torch, ours = pytest.importorskip("torch"), pytest.importorskip("fastprob.torch")
    x = torch.from_numpy(logits(shape, dtype)).requires_grad_()
    module, upstream = ours if library == "fastprob" else torch.nn.functional, torch.ones_like(x)
    job = f"torch log_softmax {name_of(shape, dtype)}"
    race(job, lambda: torch.autograd.grad(module.log_softmax(x, 1), x, upstream), elements=x.numel())


@libraries("fastprob", "pytorch")
def test_binary_cross_entropy_grad(race, library):
    z = logits(2_000_000)
    target = (z[::-1] > 0).astype(z.dtype)
    call = partial(fp.binary_cross_entropy_grad, z, target)
    if library == "pytorch":
        call = with_torch(
            lambda torch: backward_through(torch.nn.functional.binary_cross_entropy_with_logits), z, target
        )
    race("binary_cross_entropy_grad 2000000 float32", call, elements=z.size, bytes=3 * z.nbytes)


@libraries("fastprob", "copy", "pytorch")
@pytest.mark.parametrize("function", ["sigmoid", "log_sigmoid", "logit"])
def test_elementwise(race, library, function):
    x = fp.sigmoid(logits(2_000_000)) if function == "logit" else logits(2_000_000)

    def in_torch(torch):
        return torch.nn.functional.logsigmoid if function == "log_sigmoid" else getattr(torch, function)

    call = {
        "fastprob": lambda: partial(getattr(fp, function), x),
        "copy": lambda: copy_of(x),
        "pytorch": lambda: with_torch(in_torch, x),
    }[library]()
    race(f"{function} 2000000 float32", call, elements=x.size, bytes=2 * x.nbytes)


def numpy_top_k(x, k):
    best = np.argpartition(x, -k)[:, -k:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(x, best, 1)), 1)


@libraries("fastprob", "numpy", "pytorch", "jax")
@pytest.mark.parametrize(
    ("rows", "width", "k", "order"),
    [
        (200_000, 10, 3, "random"),
        (4096, 1000, 100, "random"),
        (64, 50_257, 50, "random"),
        (64, 50_257, 1000, "ascending"),
    ],
)
def test_top_k(race, library, rows, width, k, order):
    x = logits((rows, width)) if order == "random" else np.sort(logits((rows, width)))
    call = {
        "fastprob": lambda: partial(fp.top_k, x, k),
        "numpy": lambda: partial(numpy_top_k, x, k),
        "pytorch": lambda: with_torch(lambda torch: partial(torch.topk, k=k), x),
        "jax": lambda: with_jax(lambda jax: partial(jax.lax.top_k, k=k), x),
    }[library]()
    race(f"top_k k={k} {order} {rows}x{width}", call, elements=x.size, bytes=x.nbytes)


@libraries("fastprob", "copy", "pytorch")
@pytest.mark.parametrize(("function", "dtype"), [("log_softmax", "bfloat16"), ("softmax", "float16")])
def test_half_softmax(race, library, function, dtype):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("ml_dtypes")
    x = logits((256, 50_257)).astype(dtype)
    tensor = torch.from_numpy(x.view(np.int16)).view(getattr(torch, dtype))
    call = {
        "fastprob": lambda: getattr(fp, function)(x, out=np.empty_like(x)),
        "copy": copy_of(x),
        "pytorch": partial(getattr(torch, function), tensor, 1),
    }[library]
    race(f"{function} {name_of(x.shape, dtype)}", call, elements=x.size, bytes=2 * x.nbytes)


@libraries("fastprob", "copy", "pytorch")
@pytest.mark.parametrize("dtype", ["bfloat16"])
def test_half_cross_entropy_grad(race, library, dtype):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("ml_dtypes")
    x, labels = logits((256, 50_257)).astype(dtype), np.random.default_rng(1).integers(50_257, size=256)
    tensors = torch.from_numpy(x.view(np.int16)).view(getattr(torch, dtype)), torch.from_numpy(labels)
    call = {
        "fastprob": lambda: fp.cross_entropy_grad(x, labels, out=np.empty_like(x)),
        "copy": copy_of(x),
        "pytorch": partial(backward_through(torch.nn.functional.cross_entropy), *tensors),
    }[library]
    race(f"cross_entropy_grad {name_of(x.shape, dtype)}", call, elements=x.size, bytes=2 * x.nbytes)


def numpy_nucleus(row, temperature, top_p, rng):
    p = special.softmax(row / temperature)
    descending = -np.sort(-p)
    nucleus = np.flatnonzero(p >= descending[np.searchsorted(descending.cumsum(), top_p)])
    held = p[nucleus].cumsum()
    return nucleus[np.searchsorted(held, rng.random() * held[-1])]


@libraries("fastprob", "numpy")
def test_sample_top_p(race, library):
    """One call for each token, from Zipf distributions over a large vocabulary."""
    rng = np.random.default_rng(0)
    ranks = rng.permuted(np.tile(np.arange(1, 151_937, dtype=np.float32), (200, 1)), axis=1)
    x = np.log(ranks) * -rng.uniform(1, 2, (200, 1)).astype(np.float32)
    draw = fp.sample if library == "fastprob" else numpy_nucleus
    race(
        "sample top_p=0.9 200 calls of 151936",
        lambda: [draw(row, temperature=0.8, top_p=0.9, rng=rng) for row in x],
        rounds=3,
        rows=len(x),
    )
