import kernel_reference as reference
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy import inf, nan
from numpy.testing import assert_array_equal

import fastprob as fp


def check(scores, ks):
    order = np.argsort(-scores, kind="stable")
    for k in ks:
        values, indices = fp.top_k(scores, k)
        assert_array_equal(indices, order[..., :k], strict=True)
        assert values.tobytes() == np.take_along_axis(scores, indices, -1).tobytes()


def hard_rows(width):
    rng = np.random.default_rng(width)
    noise, ramp = rng.standard_normal(width), np.arange(width, dtype=float)
    rows = [
        noise,
        ramp,
        -ramp,
        np.round(noise),
        ramp * (ramp % 16 == 0),
        rng.choice(reference.SPECIALS, width),
    ]
    rows += [np.where(noise > 2, noise, fill) for fill in (nan, -inf, inf, -0.0)]
    return np.array([*rows, np.full(width, nan)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_width(tier, threads, dtype):
    for width in [*range(1, 71), 161, 1000, 5003]:
        ks = {min(k, width) for k in (1, 2, 5, 11, 60, 300, width)}
        check(hard_rows(width).astype(dtype), ks)


@given(st.data())
def test_any_shape_layout_and_values(data):
    shape = (
        *data.draw(arrays.array_shapes(min_dims=0, max_dims=2, max_side=3)),
        data.draw(st.integers(1, 300)),
    )
    scores = data.draw(arrays.arrays(st.sampled_from([np.float32, np.float64]), shape))
    k = data.draw(st.integers(1, shape[-1]))
    with np.errstate(invalid="ignore"):
        check(scores, [k])
    for view in reference.layouts(scores):
        assert_array_equal(fp.top_k(view, k)[1], fp.top_k(scores, k)[1])


def test_lists_and_no_rows():
    values, indices = fp.top_k([1, nan, 3, -inf, 3], 5)
    assert_array_equal(values, [3, 3, 1, -inf, nan])
    assert_array_equal(indices, [2, 4, 0, 3, 1])
    assert fp.top_k(np.empty((0, 4)), 2)[1].shape == (0, 2)


@pytest.mark.parametrize(
    ("k", "error"), [(0, ValueError), (4, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_a_bad_k(k, error):
    with pytest.raises(error, match="k must be"):
        fp.top_k([1, 2, 3], k)


def test_a_single_number():
    with pytest.raises(ValueError, match="scores must have at least one axis"):
        fp.top_k(1.0, 1)
