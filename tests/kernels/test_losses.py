import kernel_reference as reference
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from kernel_reference import EXACT, WIDTHS, assert_within_ulps, both_types, mixed_logits
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp


def labels_for(x):
    """Half of them are the top class, whose loss and gradient can be tiny."""
    labels = np.random.default_rng(1).integers(x.shape[-1], size=len(x))
    return np.where(np.arange(len(x)) % 12 < 6, x.argmax(-1), labels)


def distributions_for(x):
    rng = np.random.default_rng(2)
    mass = rng.random(x.shape) * (rng.random(x.shape) < 0.7)
    mass[:, 0] += 0.1
    return (mass / mass.sum(-1, keepdims=True)).astype(x.dtype)


def check(x, target, smoothing=0.0):
    want_loss, want_gradient = reference.cross_entropy(x, target, smoothing)
    options = {"label_smoothing": smoothing, "reduction": "none"}
    loss, gradient = fp.cross_entropy_grad(x, target, **options)
    effect, rest_effect = reference.shift_effect(x)
    assert_within_ulps(loss, want_loss, 7, rest_effect[..., 0] * np.minimum(want_loss, 1))
    size = None if target.ndim < x.ndim and not smoothing else 1
    assert_within_ulps(gradient, want_gradient, 7, effect * np.abs(want_gradient), size)
    assert_array_equal(fp.cross_entropy_loss(x, target, **options), loss)
    copy = x.copy()
    assert fp.cross_entropy_grad(copy, target, **options, out=copy)[1] is copy
    assert np.array_equal(copy, gradient, equal_nan=True)


@both_types
def test_class_indices_at_every_width(tier, dtype):
    for width in [*WIDTHS[:-3], 20_001]:
        x = mixed_logits(width, dtype)
        check(x, labels_for(x))


@both_types
def test_soft_and_smoothed_targets_at_every_width(tier, dtype):
    for width in [*WIDTHS[:-3], 9001]:
        x = mixed_logits(width, dtype, 18 if width < 2000 else 6)
        check(x, distributions_for(x), 0.25 * (width % 2))
        check(x, labels_for(x), 0.1)


@pytest.mark.parametrize("width", [3, 10, 100])
@pytest.mark.parametrize("target_for", [labels_for, distributions_for])
@pytest.mark.parametrize("weighted", [False, True])
def test_reductions_on_any_number_of_threads(tier, width, target_for, weighted):
    x = mixed_logits(width, np.float32, 40_000 // width)
    target = target_for(x)
    weights = np.random.default_rng(0).integers(4, size=len(x)) / 3 if weighted else None
    factors = np.ones(len(x)) if weights is None else weights
    losses, gradients = fp.cross_entropy_grad(x, target, reduction="none")
    for reduction, divisor in ("sum", 1), ("mean", factors.sum()):
        fp.set_num_threads(1)
        loss, gradient = fp.cross_entropy_grad(x, target, sample_weight=weights, reduction=reduction)
        assert_within_ulps(loss, factors @ losses / divisor, 1.5)
        assert_allclose(gradient, gradients * factors[:, None] / divisor, rtol=5e-7, atol=1e-35)
        fp.set_num_threads(3)
        again = fp.cross_entropy_grad(x, target, sample_weight=weights, reduction=reduction)
        assert loss == again[0]
        assert np.array_equal(gradient, again[1])


@pytest.mark.parametrize("smoothing", [0, 0.3])
@pytest.mark.parametrize("target", [[2, 0], [[0.2, 0.3, 0.5], [0.0, 2.0, 0.5]]])
def test_the_gradient_is_the_derivative(target, smoothing):
    x, options = np.array([[0.5, -1, 2], [1, 1, 0]]), {"sample_weight": [1, 3], "label_smoothing": smoothing}
    steps = 1e-6 * np.eye(6).reshape(6, 2, 3)
    up, down = ([fp.cross_entropy_loss(x + step, target, **options) for step in s] for s in (steps, -steps))
    assert_allclose(
        fp.cross_entropy_grad(x, target, **options)[1].ravel(), np.subtract(up, down) / 2e-6, atol=1e-8
    )


@pytest.mark.parametrize("width", [4, 70])
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("ignored", [-100, 1])
def test_rows_that_do_not_count_may_hold_anything(tier, width, smoothing, ignored):
    x = mixed_logits(width, np.float32, 5)
    x[1], x[2], x[3] = nan, -inf, inf
    options = {"label_smoothing": smoothing}
    want_loss, want_gradient = fp.cross_entropy_grad(x[[0, 4]], [0, 2], **options)
    soft = np.eye(width)[[0, 0, 0, 0, 2]]
    soft[1], soft[2], soft[3] = nan, -1, inf
    for loss, gradient in [
        fp.cross_entropy_grad(x, [0, ignored, ignored, ignored, 2], ignore_index=ignored, **options),
        fp.cross_entropy_grad(x, [0, 1, 2**40, -7, 2], sample_weight=[5, 0, 0, 0, 5], **options),
        fp.cross_entropy_grad(x, soft, sample_weight=[5, 0, 0, 0, 5], **options),
    ]:
        assert_allclose(loss, want_loss, rtol=1e-6)
        assert_allclose(gradient[[0, 4]], want_gradient, atol=1e-7)
        assert_array_equal(gradient[1:4], 0)


def test_with_no_row_that_counts_the_loss_is_zero():
    assert fp.cross_entropy_loss(np.empty((0, 3)), []) == 0
    assert fp.binary_cross_entropy_loss([], []) == 0
    loss, gradient = fp.cross_entropy_grad([[1, 2]], [-1], ignore_index=-1)
    assert_array_equal([loss, *gradient[0]], 0)


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_the_mean_does_not_depend_on_the_unit_of_the_weights(unit):
    x = np.float32([[1, 2], [4, 3]])
    loss, gradient = fp.cross_entropy_grad(x, [0, 0], sample_weight=[unit, 3 * unit])
    want_loss, want_gradient = fp.cross_entropy_grad(x, [0, 0], sample_weight=[1, 3])
    assert_allclose([loss, *gradient.flat], [want_loss, *want_gradient.flat], rtol=1e-6)


def test_masks():
    x = [[0, 0, -inf]]
    loss, gradient = fp.cross_entropy_grad(x, [0], label_smoothing=0.5)
    assert_allclose([loss, *gradient[0]], [np.log(2), -0.25, 0.25, 0])
    loss, gradient = fp.cross_entropy_grad(x, [2])
    assert_array_equal([loss, *gradient[0]], [inf, 0.5, 0.5, -1])
    assert_allclose(fp.cross_entropy_loss(x, [2], label_smoothing=1), np.log(2))


@given(st.data())
def test_any_shape_layout_and_values(data):
    shape = (
        *data.draw(arrays.array_shapes(max_dims=2, max_side=4)),
        data.draw(st.sampled_from([1, 2, 5, 35, 67])),
    )
    values = st.sampled_from(reference.SPECIALS) | st.floats(-60, 60)
    x = data.draw(arrays.arrays(float, shape, elements=values)).astype(np.float32)
    target = data.draw(arrays.arrays(np.int64, shape[:-1], elements=st.integers(0, shape[-1] - 1)))
    if data.draw(st.booleans()):
        target = np.eye(shape[-1], dtype=np.float32)[target] / 2 + np.eye(shape[-1], dtype=np.float32)[0] / 2
    check(x, target, data.draw(st.sampled_from([0, 0.25, 1])))
    loss, gradient = fp.cross_entropy_grad(x, target)
    for view, target_view in zip(reference.layouts(x), reference.layouts(target), strict=True):
        assert_array_equal(fp.cross_entropy_loss(view, target_view), loss)
        assert_array_equal(fp.cross_entropy_grad(view, target_view)[1], gradient)


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "u8", "f2", "f4", "f8", "O"])
def test_labels_of_any_type(dtype):
    x = [[1, 2], [5, 3]]
    assert fp.cross_entropy_loss(x, np.array([1, 0], dtype)) == fp.cross_entropy_loss(x, [1, 0])
    assert fp.binary_cross_entropy_loss(x[0], np.array([1, 0], dtype)) == fp.binary_cross_entropy_loss(
        x[0], [1, 0]
    )


def test_out_may_be_the_target():
    x = mixed_logits(50, np.float64)
    target = distributions_for(x)
    want = fp.cross_entropy_grad(x, target)[1]
    assert_array_equal(fp.cross_entropy_grad(x, target, out=target)[1], want)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"target": [0, 3]}, ValueError, "from 0 to 2, or ignore_index, but has 3 in row 1"),
        ({"target": [-1, 0]}, ValueError, "has -1 in row 0"),
        ({"target": [-(2**63), 0]}, ValueError, "target must hold class indices"),
        (
            {"target": np.uint64([2**64 - 1, 0]), "ignore_index": -1},
            ValueError,
            "target must hold class indices",
        ),
        ({"target": [0.5, 0]}, ValueError, "target must hold class indices, but has 0.5"),
        ({"target": [nan, 0]}, ValueError, "target must hold class indices, but has nan"),
        ({"target": ["a", "b"]}, ValueError, "target must hold numbers"),
        ({"target": [0]}, ValueError, "target must have shape"),
        ({"target": [[1, 0, 0], [2, -1, 0]]}, ValueError, "none negative, but has -1.0 in row 1"),
        ({"target": [[nan, 0, 0], [1, 0, 0]]}, ValueError, "has nan in row 0"),
        ({"target": np.eye(3)[:2], "ignore_index": 0}, ValueError, "ignore_index needs class indices"),
        ({"logits": np.ones((2, 0))}, ValueError, "at least one class"),
        ({"sample_weight": [1, -1]}, ValueError, "sample_weight must not be negative"),
        ({"sample_weight": [1, 2, 3]}, ValueError, "sample_weight must have shape"),
        ({"sample_weight": [1e308, 1e308]}, ValueError, "sample_weight sums to more"),
        ({"label_smoothing": 1.5}, ValueError, "label_smoothing"),
        ({"ignore_index": 0.5}, TypeError, "ignore_index"),
        ({"reduction": "average"}, ValueError, "reduction"),
    ],
)
def test_bad_input_leaves_out_as_it_was(arguments, error, message):
    out = np.full((2, 3), 7.0)
    with pytest.raises(error, match=message):
        fp.cross_entropy_grad(**{"logits": np.ones((2, 3)), "target": [0, 1]} | arguments, out=out)
    assert_array_equal(out, 7)


@both_types
def test_binary_loss_and_gradient(tier, threads, dtype):
    rng = np.random.default_rng(0)
    z = (rng.standard_normal(33_003) * np.resize([1, 20, 1e-3], 33_003)).astype(dtype)
    exact = z.astype(EXACT)
    positive_loss, negative_loss = np.logaddexp(0, -exact), np.logaddexp(0, exact)
    p, q = 1 / (1 + np.exp(-exact)), 1 / (1 + np.exp(exact))
    for target, size in (rng.integers(2, size=z.size), None), (rng.random(z.size).astype(dtype), 1):
        t = target.astype(EXACT)
        losses, gradient = fp.binary_cross_entropy_grad(z, target, reduction="none")
        assert_within_ulps(losses, t * positive_loss + (1 - t) * negative_loss, 4)
        assert_within_ulps(gradient, (1 - t) * p - t * q, 4, size=size)
        weights = rng.random(z.size)
        copy = z.copy()
        loss, _ = fp.binary_cross_entropy_grad(copy, target, sample_weight=weights, out=copy)
        assert_within_ulps(loss, np.average(losses.astype(EXACT), weights=weights), 3)
        assert_allclose(copy, gradient * weights / weights.sum(), rtol=1e-6, atol=1e-36)


def test_binary_at_every_length(tier):
    z = np.linspace(-5, 5, 70, dtype=np.float32)
    losses, gradient = fp.binary_cross_entropy_grad(z, z < 1, reduction="none")
    for n in range(1, 71):
        loss, part = fp.binary_cross_entropy_grad(z[:n], z[:n] < 1, reduction="sum")
        assert_allclose(loss, losses[:n].sum(), rtol=1e-6)
        assert_array_equal(part, gradient[:n])


def test_binary_special_values(tier):
    z, target = [inf, inf, -inf, -inf, nan, nan], [1, 0, 0, 0.5, 1, 9]
    options = {"sample_weight": [1, 1, 1, 1, 1, 0], "reduction": "none"}
    losses, gradient = fp.binary_cross_entropy_grad(z, target, **options)
    assert_array_equal(losses, [0, inf, 0, inf, nan, 0])
    assert_array_equal(gradient, [0, 1, 0, -0.5, nan, 0])


@pytest.mark.parametrize("target", [[0, 1.5], [-1, 1], [nan, 0], [0, 1, 1], [[0, 1]]])
def test_a_bad_binary_target(target):
    with pytest.raises(ValueError, match="target must"):
        fp.binary_cross_entropy_loss([0.0, 1.0], target)
