"""A half-precision input gives the bits of its float32 copy, and a half-precision result those rounded."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastprob as fp

# Panels, short rows, long rows, thin slabs, strips, and strips in pieces.
SHAPES = [(300, 3), (37, 40), (9, 301), (3, 5000), (2, 20_001), (70, 9, 3), (2, 11, 530), (1, 1100, 19)]


@pytest.fixture(params=["float16", "bfloat16"])
def half(request):
    return np.dtype(np.float16 if request.param == "float16" else pytest.importorskip("ml_dtypes").bfloat16)


def logits(shape, half):
    x = 4 * np.random.default_rng(0).standard_normal(shape)
    x[:, 1] = -np.inf
    if len(x) > 5:
        x[2, 0], x[3, 0], x[4] = np.nan, np.inf, -np.inf
    return x.astype(half)


def assert_rounded(got, wide, half):
    assert got.dtype == half
    assert_array_equal(got.astype("f4"), wide.astype(half).astype("f4"))


@pytest.mark.parametrize("temperature", [1.0, 0.7])
@pytest.mark.parametrize("function", [fp.softmax, fp.log_softmax])
def test_softmax(tier, half, function, temperature):
    for shape in SHAPES:
        x, run = logits(shape, half), partial(function, axis=1, temperature=temperature)
        want = run(x.astype("f4"))
        assert_array_equal(run(x), want, strict=True)
        assert_rounded(run(x, out=np.empty_like(x)), want, half)
        assert_rounded(run(x, out=x), want, half)


def test_reductions(tier, half):
    for shape in SHAPES:
        x = logits(shape, half)
        for run in partial(fp.logsumexp, axis=1), fp.softmax_entropy, lambda x: fp.top_k(x, 3)[0]:
            assert_array_equal(run(x), run(x.astype("f4")), strict=True)


def test_every_value_is_read_exactly(tier, half):
    x = np.arange(65_536, dtype=np.uint16).view(half)
    with np.errstate(invalid="ignore"):
        wide = x.astype("f4")
    assert_array_equal(fp.top_k(x[:, None], 1)[0][:, 0], wide)
    assert_array_equal(fp.top_k(x.reshape(64, -1), 9)[1], fp.top_k(wide.reshape(64, -1), 9)[1])


@pytest.mark.parametrize("kind", ["labels", "smoothed", "soft", "binary"])
def test_losses(tier, half, kind):
    rng = np.random.default_rng(1)
    for shape in SHAPES[:5]:
        x, options = logits(shape, half), {"reduction": "none"}
        run = fp.binary_cross_entropy_grad if kind == "binary" else fp.cross_entropy_grad
        if kind in ("soft", "binary"):
            target = rng.random(shape).astype(half)
        else:
            target = np.r_[-1, rng.integers(shape[1], size=shape[0] - 1)]
            options |= {"ignore_index": -1, "label_smoothing": 0.1 * (kind == "smoothed")}
        loss, gradient = run(x.astype("f4"), target.astype("f4"), **options)
        for got, want in zip(run(x, target, **options), (loss, gradient), strict=True):
            assert_array_equal(got, want, strict=True)
        assert_rounded(run(x, target, out=x, **options)[1], gradient, half)


def test_other_layouts(half):
    x = logits((5, 6, 7), half)[:, ::-1]
    for axis in 2, (0, 2):
        want = fp.softmax(x.astype("f4"), axis)
        assert_array_equal(fp.softmax(x, axis), want)
        assert_rounded(fp.softmax(x, axis, out=np.empty(x.shape, half, order="F")), want, half)
    out = np.zeros((4, 200), "f4")
    inside = out.reshape(-1).view(half)[:800].reshape(4, 200)
    inside[:] = x = logits((4, 200), half)
    assert_array_equal(fp.softmax(inside, out=out), fp.softmax(x))


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_no_copy_is_made(half, library):
    module, wide = pytest.importorskip(library), logits((5, 40_000), half).astype("f4")
    x, out = module.asarray(wide, dtype=getattr(module, half.name, half)), np.empty(wide.shape, half)
    tracemalloc.start()
    fp.log_softmax(x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 4
    assert_rounded(out, fp.log_softmax(wide), half)


def test_errors(half):
    x = np.zeros((2, 3), half)
    with pytest.raises(TypeError, match=f"float32, or the input's, {half.name}, not uint16"):
        fp.softmax(x, out=np.empty((2, 3), np.uint16))
    with pytest.raises(ValueError, match=r"has -1\.0 in row 1"):
        fp.cross_entropy_loss(x, np.array([[1, 0, 0], [0, -1, 0]], half))
