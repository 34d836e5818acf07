import subprocess
import sys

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

FUNCTIONS = [fp.softmax, fp.log_softmax, fp.logsumexp]
# Panels, whole rows, pieces on one thread and on many, and the same along an axis that is not the last.
SHAPES = [
    (9000, 5, 1),
    (300, 301, 1),
    (17, 17_000, 1),
    (1, 70_001, 1),
    (50, 30, 45),
    (2, 2100, 37),
    (16, 1030, 3),
]


def check(x, axis=-1):
    log_p = reference.log_softmax(x, axis)
    p = np.exp(log_p)
    effect, rest_effect = reference.shift_effect(x, axis)
    log_sum = np.nan_to_num(-log_p.max(axis, keepdims=True))
    log_slack = rest_effect * np.minimum(log_sum, 1)
    assert_within_ulps(fp.softmax(x, axis), p, 6, effect * p)
    assert_within_ulps(fp.log_softmax(x, axis), log_p, 6, log_slack)
    want = reference.logsumexp(x, axis)
    size = np.maximum(np.abs(want), log_sum.squeeze(axis))
    assert_within_ulps(fp.logsumexp(x, axis), want, 6, log_slack.squeeze(axis), size)


@both_types
def test_every_width(tier, dtype):
    for width in WIDTHS:
        check(mixed_logits(width, dtype))


@both_types
@pytest.mark.parametrize(("outer", "width", "inner"), [(700, 3, 2), (90, 100, 3), (70, 9, 8), (9, 1000, 4)])
def test_many_narrow_slabs(tier, dtype, outer, width, inner):
    x = mixed_logits(width, dtype, outer * inner).reshape(outer, inner, width)
    x = np.ascontiguousarray(x.transpose(0, 2, 1))
    check(x, 1)
    assert_array_equal(fp.softmax(x, 1), fp.softmax(x, 1, out=x))


@both_types
def test_an_axis_that_is_not_the_last(tier, dtype):
    for width, inner in [
        (1, 5),
        (2, 300),
        (7, 2),
        (40, 33),
        (300, 70),
        (1024, 9),
        (1025, 35),
        (4100, 6),
        (512, 3),
        (1237, 17),
        (9, 1100),
    ]:
        x = mixed_logits(width, dtype, 2 * inner).reshape(2, inner, width)
        check(x.transpose(0, 2, 1).copy(), 1)


@both_types
def test_the_worst_of_a_million_entries(tier, dtype):
    """The entries are coarse, so x - max(x) is exact."""
    x = (np.round(512 * np.random.default_rng(0).standard_normal((100_000, 10))) / 256).astype(dtype)
    log_p, labels = reference.log_softmax(x, -1), x.argmin(axis=1)
    gradient = np.where(labels[:, None] == np.arange(10), np.expm1(log_p), np.exp(log_p))
    assert_within_ulps(fp.softmax(x), np.exp(log_p), 14)
    assert_within_ulps(fp.log_softmax(x), log_p, 14)
    assert_within_ulps(fp.cross_entropy_grad(x, labels, reduction="sum")[1], gradient, 14)


@both_types
@pytest.mark.parametrize("width", [17, 31, 128, 130, 1000])
def test_equal_terms_whose_roundings_all_agree(tier, dtype, width):
    x = np.repeat(-np.geomspace(1e-3, 80, 3000, dtype=dtype)[:, None], width, axis=1)
    x[:, 0] = 0
    term = np.exp(x[:, 1].astype(EXACT))
    rest = (width - 1) * term
    assert_within_ulps(fp.softmax(x)[:, 1], term / (1 + rest), 14)
    assert_within_ulps(fp.log_softmax(x)[:, 0], -np.log1p(rest), 14)
    assert_within_ulps(fp.cross_entropy_grad(x, [0] * 3000, reduction="sum")[1][:, 0], -rest / (1 + rest), 14)


@both_types
def test_long_sums_do_not_drift(dtype):
    x = np.full(300_000, -1.1, dtype)
    x[12345] = 0
    rest = (x.size - 1) * np.exp(EXACT(x[0]))
    assert_within_ulps(fp.softmax(x)[12345], 1 / (1 + rest), 6)
    assert_within_ulps(fp.cross_entropy_grad(x, 0)[1][12345], 1 / (1 + rest), 6)


@pytest.mark.parametrize("shape", SHAPES)
def test_threads_and_working_in_place_change_no_bit(tier, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    fp.set_num_threads(1)
    want = [function(x, 1) for function in FUNCTIONS]
    assert_allclose(want[2], np.log(np.exp(x.astype(float)).sum(1)), atol=1e-5)
    fp.set_num_threads(3)
    for function, result in zip(FUNCTIONS, want, strict=True):
        assert np.array_equal(function(x, 1), result)
    for function, result in zip(FUNCTIONS[:2], want, strict=False):
        copy = x.copy()
        assert function(copy, 1, out=copy) is copy
        assert np.array_equal(copy, result)


@both_types
@pytest.mark.parametrize("width", [3, 10, 77, 16_500])
def test_infinities_and_nan_stay_in_their_rows(tier, dtype, width):
    x = mixed_logits(width, dtype, 9)
    x[0, :-1] = -inf
    x[1] = -inf
    x[2, -1] = inf
    x[3, [0, -1]] = inf
    x[4, 1] = nan
    x[5, [0, -1]] = inf, nan
    x[6] = [-inf] * (width - 1) + [nan]
    x[7, [0, -1]] = np.finfo(dtype).min, np.finfo(dtype).max
    check(x)
    check(x.T.copy(), 0)


def test_the_rules_for_special_values():
    x = [[-inf, -inf, -inf], [inf, 0, inf], [nan, inf, 0], [0, -inf, 0]]
    assert_array_equal(fp.softmax(x), [[nan] * 3, [0.5, 0, 0.5], [nan] * 3, [0.5, 0, 0.5]])
    assert_allclose(fp.logsumexp(x), [-inf, inf, nan, np.log(2)])


def test_a_result_near_zero_keeps_its_digits():
    assert_allclose(fp.log_softmax([-50.0, 0.0]), [-50, -1.9287498479639178e-22], rtol=1e-15)


@given(st.data())
def test_any_shape_axes_layout_and_values(data):
    shape = data.draw(arrays.array_shapes(max_dims=4, max_side=7))
    dtype = data.draw(
        st.sampled_from([np.float32, np.float64] if np.finfo(EXACT).nmant > 52 else [np.float32])
    )
    values = st.sampled_from(reference.SPECIALS) | st.floats(-60, 60)
    x = data.draw(arrays.arrays(float, shape, elements=values)).astype(dtype)
    axis = data.draw(
        st.none() | st.integers(-len(shape), len(shape) - 1) | arrays.valid_tuple_axes(len(shape))
    )
    check(x, axis)
    for view in reference.layouts(x):
        for function in FUNCTIONS:
            assert_array_equal(function(view, axis), function(x, axis), strict=True)
        assert_array_equal(view, x)


@pytest.mark.parametrize(
    ("given_type", "result_type"),
    [("f2", "f4"), ("f4", "f4"), (">f4", "f4"), ("f8", "f8"), ("i2", "f8"), ("?", "f8")],
)
def test_result_types(given_type, result_type):
    for function in FUNCTIONS:
        assert function(np.ones((2, 3), given_type)).dtype == result_type


def test_empty_arrays_and_kept_axes():
    assert fp.softmax(np.empty((0, 3))).shape == (0, 3)
    assert fp.log_softmax(np.empty((3, 0))).shape == (3, 0)
    assert_array_equal(fp.logsumexp(np.empty((2, 0))), [-inf, -inf])
    assert fp.logsumexp(np.ones((2, 3, 4)), (0, 2), keepdims=True).shape == (1, 3, 1)
    assert type(fp.logsumexp([1, 2])) is np.float64
    assert fp.softmax(3.0, None) == 1


@pytest.mark.parametrize("axis", [-1, 0, (0, 2), None])
def test_out_of_any_layout(axis):
    x = np.random.default_rng(0).standard_normal((4, 4, 41))
    for source in x, np.asfortranarray(x):
        for out in reference.layouts(np.zeros_like(x)):
            if out.flags.writeable:
                assert fp.softmax(source, axis, out=out) is out
                assert_array_equal(out, fp.softmax(x, axis))


@pytest.mark.parametrize("shift", [-45, -1, 1, 45])
def test_out_that_overlaps_x_in_part(shift):
    memory = np.random.default_rng(0).standard_normal(1800)
    x, out = (memory[start : start + 1600].reshape(40, 40) for start in (100, 100 + shift))
    want = fp.log_softmax(x)
    assert_array_equal(fp.log_softmax(x, out=out), want)
    want = fp.log_softmax(x.T)
    assert_array_equal(fp.log_softmax(x.T, out=x), want)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": [1j, 2]}, ValueError, "x must hold real"),
        ({"x": ["a", "b"]}, ValueError, "x must hold numbers"),
        ({"x": np.ma.masked_equal([1, 2], 1)}, ValueError, "x has masked"),
        ({"x": 1.0}, ValueError, "no axis -1"),
        ({"axis": 2}, ValueError, "axis must be from -2 to 1"),
        ({"axis": (1, -1)}, ValueError, "repeated axis"),
        ({"axis": 1.0}, TypeError, "axis must be an integer"),
        ({"out": [0.0]}, TypeError, "out must be a NumPy array"),
        ({"out": np.ones((2, 3), "f4")}, TypeError, "out must have the result's type"),
        ({"out": np.ones((3, 2))}, ValueError, "out must have the result's shape"),
        ({"out": np.broadcast_to(1.0, (2, 3))}, ValueError, "out is read-only"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        fp.softmax(**{"x": np.ones((2, 3))} | arguments)


@both_types
@pytest.mark.parametrize("width", [1001, 50_257])
def test_a_streamed_result_has_the_bits_of_one_in_place(tier, dtype, width):
    rows = mixed_logits(width, dtype)
    x = np.resize(rows, ((25 << 20) // rows[0].nbytes, width))
    assert_array_equal(fp.log_softmax(x), fp.log_softmax(x, out=x))


def test_alignment_changes_no_bit_where_both_zeros_are_the_max(tier):
    row = -abs(np.random.default_rng(0).standard_normal(200, np.float32))
    row[[3, 19, 150]] = 0.0, -0.0, -0.0
    results = [fp.log_softmax(np.pad(row, (offset, 0))[offset:]) for offset in range(16)]
    assert_array_equal(results, [fp.log_softmax(row + 0)] * 16)


def test_kernels_load_nothing_but_numpy():
    code = "import sys, fastprob; fastprob.cross_entropy_grad([[1, 2]], [0]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"scipy", "sklearn", "torch"} & set(loaded)


def test_a_large_result_is_reused_only_once_it_is_freed():
    x = np.zeros((1000, 10_000), np.float32)
    first, second = fp.softmax(x), fp.log_softmax(x)
    view, address = first[-1], second.ctypes.data
    del first, second
    third = fp.sigmoid(x)
    assert third.ctypes.data == address
    assert third.flags.owndata
    np.testing.assert_array_equal(third, 0.5)
    np.testing.assert_allclose(view, 1e-4, rtol=1e-6)
