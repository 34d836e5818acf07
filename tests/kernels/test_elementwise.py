import subprocess
import sys
from pathlib import Path

import kernel_reference as reference
import mpmath
import numpy as np
import pytest
from kernel_reference import EXACT, assert_within_ulps, both_types
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from fastprob._native import kernels

ROOT = Path(__file__).parents[2]


def vector_function(function, x):
    out = np.empty_like(x)
    kernels.elementwise(function, x, out)
    return out


def between(low, high, dtype, count=40_001):
    """Half of the values are even in size, and half in their bits, which reaches every exponent."""
    rng = np.random.default_rng(0)
    bits = np.array([low, high], dtype).view(f"i{np.dtype(dtype).itemsize}")
    by_bits = rng.integers(*bits, count, dtype=bits.dtype).view(dtype)
    return np.concatenate([by_bits, rng.uniform(low, high, count).astype(dtype)])


def either_sign(x):
    return np.concatenate([x, -x])


@both_types
def test_exp(tier, dtype):
    x = either_sign(between(0, 88 if dtype is np.float32 else 709, dtype))
    assert_within_ulps(vector_function(kernels.EXP, x), np.exp(x.astype(EXACT)), 1.5)
    assert_array_equal(vector_function(kernels.EXP, dtype([0, -inf, -1e30, -750, nan])), [1, 0, 0, 0, nan])


@both_types
def test_log(tier, dtype):
    x = np.concatenate([between(0, np.finfo(dtype).max, dtype), between(0.5, 2, dtype)])
    assert_within_ulps(vector_function(kernels.LOG, x), np.log(x.astype(EXACT)), 1.5)
    assert_array_equal(vector_function(kernels.LOG, dtype([1, 0, inf, -1, nan])), [0, -inf, inf, nan, nan])


@both_types
def test_log1p(tier, dtype):
    x = np.concatenate([between(0, np.finfo(dtype).max, dtype), either_sign(between(0, 0.99999, dtype))])
    assert_within_ulps(vector_function(kernels.LOG1P, x), np.log1p(x.astype(EXACT)), 1.5)
    assert_array_equal(vector_function(kernels.LOG1P, dtype([0, -1, inf, -2, nan])), [0, -inf, inf, nan, nan])


def test_the_script_writes_the_coefficients():
    script = subprocess.run(
        [sys.executable, ROOT / "tools/make_coefficients.py"], capture_output=True, text=True
    )
    assert script.stdout == (ROOT / "csrc/simd/coefficients.h").read_text()


@both_types
def test_sigmoid_and_its_log(tier, dtype):
    x = either_sign(np.concatenate([between(0, 800, dtype), between(0, 20, dtype)]))
    log_sigmoid = -np.logaddexp(0, -x.astype(EXACT))
    assert_within_ulps(fp.sigmoid(x), 1 / (1 + np.exp(-x.astype(EXACT))), 3)
    assert_within_ulps(fp.log_sigmoid(x), log_sigmoid, 3)


@both_types
def test_logit(tier, dtype):
    p = np.concatenate(
        [between(0, 0.9999, dtype), between(0.499, 0.501, dtype), 1 - between(1e-7, 1e-3, dtype)]
    )
    exact = p.astype(EXACT)
    want = np.where(p < 0.25, np.log(exact / (1 - exact)), 2 * np.arctanh(2 * np.maximum(exact, 0.25) - 1))
    assert_within_ulps(fp.logit(p), want, 3)


@pytest.mark.parametrize("x", [-700.0, -30.5, -1e-9, 0.3, 40.0, 700.0])
def test_against_mpmath(x):
    with mpmath.workdps(400):
        sigmoid = 1 / (1 + mpmath.exp(-x))
        assert_allclose(
            [fp.sigmoid(x), fp.log_sigmoid(x)], [float(sigmoid), float(mpmath.log(sigmoid))], 7e-16
        )


@both_types
def test_special_values(tier, dtype):
    x = dtype([-inf, inf, nan, -1e30, 1e30])
    assert_array_equal(fp.sigmoid(x), [0, 1, nan, 0, 1])
    assert_array_equal(fp.log_sigmoid(x), dtype([-inf, 0, nan, -1e30, 0]))
    p = dtype([0, -0.0, 1, 0.5, nan, -1e-40, -0.1, 1.1, inf, -inf, 3e38, -3e38, -1e30])
    assert_array_equal(fp.logit(p), [-inf, -inf, inf, 0] + [nan] * 9)


@pytest.mark.parametrize("function", [fp.sigmoid, fp.log_sigmoid, fp.logit])
def test_lengths_layouts_and_out(tier, threads, function):
    x = np.random.default_rng(0).random((300, 211), dtype=np.float32)
    want = function(x)
    for length in range(71):
        assert_array_equal(function(x[0, :length]), want[0, :length])
    for view in reference.layouts(x):
        assert_array_equal(function(view), want)
    assert function(x, out=x) is x
    assert_array_equal(x, want)


def test_a_number_gives_a_number():
    assert fp.sigmoid(0) == 0.5
    assert type(fp.sigmoid(0)) is np.float64
    assert type(fp.logit(np.float32(0.5))) is np.float32
