"""The fused head, against the cross-entropy of logits that NumPy multiplies out in float64."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from fastprob._kernels.head import evaluate
from fastprob._native import head
from fastprob._validation.halves import as_any_floats

TOLERANCES = {
    "float64": 1e-12,
    "float32": 1e-5,
    "float16": 1e-5,
    "bfloat16": 1e-2,
}  # dot products may round G


def layer(rows, width, classes, dtype="float64"):
    rng = np.random.default_rng(0)
    H, W = rng.normal(size=(rows, width)), rng.normal(size=(classes, width)) * 2 / width**0.5
    return (
        H.astype(dtype),
        W.astype(dtype),
        rng.normal(size=classes).astype(dtype),
        rng.integers(classes, size=rows),
    )


def unfused(H, W, y, bias=None, **options):
    H, W = H.astype("f8"), W.astype("f8")
    loss, G = fp.cross_entropy_grad(H @ W.T + (0 if bias is None else bias.astype("f8")), y, **options)
    return loss, G @ W, G.T @ H, None if bias is None else G.sum(0)


def check(H, W, y, tolerance=1e-12, **options):
    got = fp.linear_cross_entropy_grad(H, W, y, **options)
    for part, want in zip(got, unfused(H, W, y, **options), strict=True):
        if want is None:
            assert part is None
        else:
            assert_allclose(
                part, want, rtol=tolerance, atol=tolerance * np.abs(want[np.isfinite(want)]).max(initial=0)
            )
    assert_array_equal(fp.linear_cross_entropy_loss(H, W, y, **options), got[0])
    return got


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 2), (33, 257, 241), (259, 31, 487), (17, 531, 13)])
def test_shapes_around_chunks_spans_and_blocks(tier, dtype, shape):
    H, W, b, y = layer(*shape, dtype)
    got = check(H, W, y, TOLERANCES[dtype], bias=b)
    assert {part.dtype.name for part in got} == {"float64" if dtype == "float64" else "float32"}


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0, 0.2, 1])
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("memory", [head.MEMORY, 0], ids=["kept", "recomputed"])
def test_options_and_masked_classes(monkeypatch, reduction, smoothing, soft, memory):
    monkeypatch.setattr(head, "MEMORY", memory)
    H, W, b, y = layer(150, 9, 800)
    rng = np.random.default_rng(1)
    b[:300] = b[700] = -np.inf
    options = {
        "sample_weight": rng.integers(3, size=150),
        "label_smoothing": smoothing,
        "reduction": reduction,
    }
    if soft:
        check(H, W, rng.random((150, 800)) * np.isfinite(b) / 400, bias=b, **options)
    else:
        check(H, W, np.where(np.isfinite(b[y]), y, -100), bias=b, ignore_index=-100, **options)


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("special", [[-np.inf], [np.inf], [np.inf, np.inf], [np.nan], [-np.inf] * 500])
def test_infinite_and_nan_logits(special, smoothing):
    H, W, b, y = layer(4, 3, 500)
    b[np.linspace(0, 499, len(special)).round().astype(int)], y[0] = special, 0
    check(H, W, y, bias=b, label_smoothing=smoothing, reduction="none")


def test_a_confident_row_keeps_its_relative_accuracy():
    H, W = np.float32([[1]]), np.float32([[0]] * 299 + [[30]])
    loss, _, d_weight, _ = fp.linear_cross_entropy_grad(H, W, [299])
    assert_allclose([loss, -d_weight[299, 0], 299 * d_weight[0, 0]], 299 * np.exp(-30), rtol=1e-6)


def test_ignored_rows_may_hold_anything():
    H, W, b, y = layer(300, 7, 20)
    H[::3], y[::3] = np.nan, -1
    loss, d_hidden, *others = fp.linear_cross_entropy_grad(H, W, y, bias=b, ignore_index=-1)
    want_loss, want_hidden, *want = fp.linear_cross_entropy_grad(H[y >= 0], W, y[y >= 0], bias=b)
    assert not d_hidden[::3].any()
    np.testing.assert_equal([loss, d_hidden[y >= 0], *others], [want_loss, want_hidden, *want])


@pytest.mark.parametrize("rows", [0, 5])
def test_no_row_counts(rows):
    H, W, b, y = layer(rows, 3, 4)
    assert not any(part.any() for part in check(H, W, y * 0, bias=b, ignore_index=0))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_threads_change_no_bit(tier, dtype):
    H, W, b, y = layer(270, 300, 750, dtype)
    results = []
    for count in 1, 2, 5, 30:
        fp.set_num_threads(count)
        results.append(fp.linear_cross_entropy_grad(H, W, y, bias=b, label_smoothing=0.1))
        np.testing.assert_equal(results[-1], results[0])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_layouts_change_no_bit(dtype):
    H, W, b, y = layer(24, 37, 250, dtype)
    want = fp.linear_cross_entropy_grad(H, W, y, bias=b)
    for lay_out in np.asfortranarray, lambda x: np.repeat(x, 2, -1)[..., ::2], lambda x: x[::-1].copy()[::-1]:
        np.testing.assert_equal(
            fp.linear_cross_entropy_grad(lay_out(H), lay_out(W), lay_out(y), bias=lay_out(b)), want
        )


def test_half_precision_targets():
    H, W, _, _ = layer(5, 4, 7, "float32")
    check(H, W, np.random.default_rng(0).random((5, 7)).astype(ml_dtypes.bfloat16), 1e-5)


def test_more_classes_than_the_buffer_holds():
    H, W, _, y = layer(9, 2, 1_000_000, "float32")
    check(H, W, y, 1e-5)


def test_leading_axes():
    H, W, _, y = layer(6, 4, 5)
    losses, d_hidden, *_ = check(H, W, y, reduction="none")
    got = fp.linear_cross_entropy_grad(
        H.reshape(2, 3, 4), W, y.reshape(2, 3), sample_weight=np.ones((2, 3)), reduction="none"
    )
    np.testing.assert_equal(got[:2], (losses.reshape(2, 3), d_hidden.reshape(2, 3, 4)))
    assert fp.linear_cross_entropy_loss(H[0].tolist(), W, y[0], reduction="none") == losses[0]


@pytest.mark.parametrize(
    "types", [("f4", "f8"), ("f8", "f2"), ("bfloat16", "f8"), ("f4", "bfloat16"), ("f2", "bfloat16")]
)
def test_mixed_types_compute_in_the_wider(types):
    H, W, b, y = layer(20, 19, 30)
    got = check(H.astype(types[0]), W.astype(types[1]), y, 1e-12 if "f8" in types else 1e-5, bias=b)
    assert got[2].dtype == ("f8" if "f8" in types else "f4")


@pytest.mark.parametrize("wanted", [(True, False, False), (False, True, False), (False, False, True)])
def test_single_gradients_and_negative_weights(wanted):
    H, W, b, y = layer(140, 6, 260)
    loss, *parts = fp.linear_cross_entropy_grad(H, W, y, bias=b, reduction="sum")
    got = evaluate(H, W, b, y, -np.ones(140), 0.0, None, "sum", wanted)
    np.testing.assert_equal(
        got, (-loss, *(-part if flag else None for part, flag in zip(parts, wanted, strict=True)))
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_gradients_are_rounded_once(dtype):
    H, W, _, y = layer(300, 20, 250, dtype)
    y[-50:] = -1
    want = fp.linear_cross_entropy_grad(H, W, y, ignore_index=-1)
    got = evaluate(
        as_any_floats(H, ""), as_any_floats(W, ""), None, y, None, 0.0, -1, "mean", (True,) * 3, True
    )
    for part in 1, 2:
        assert got[part].tobytes() == want[part].astype(dtype).tobytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": np.ones(3)}, r"weight must have shape \(K, D\)"),
        ({"weight": np.ones((0, 3))}, "with neither 0"),
        ({"weight": np.ones((3, 4))}, r"Pass weight\.T"),
        ({"hidden": 1.0}, r"hidden must have shape \(\.\.\., 3\)"),
        ({"bias": np.ones(3)}, r"bias must have shape \(4,\)"),
        ({"target": [0, 4]}, "from 0 to 3, or ignore_index, but has 4 in row 1"),
        ({"target": [0]}, r"target must have shape \(2,\)"),
        ({"target": -np.ones((2, 4))}, "none negative"),
        ({"sample_weight": [1, -1]}, "sample_weight must not be negative"),
        ({"sample_weight": [1e308, 1e308]}, "sample_weight sums to more"),
        ({"label_smoothing": 2}, "label_smoothing must be"),
        ({"reduction": "max"}, "reduction must be"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        fp.linear_cross_entropy_grad(
            **{"hidden": np.ones((2, 3)), "weight": np.ones((4, 3)), "target": [0, 1]} | change
        )
