import ctypes
import platform

import pytest
from catalog import UNCONVERGED, assert_identical, calls
from child import linux_only

import fastprob as fp

CALLS = calls(1000)
TO_NEAREST, UPWARD = 0, 0x800 if platform.machine() == "x86_64" else 0x400000


def rounds_upward(tiny=1e-30):
    return 1 + tiny > 1


def keeps_subnormals(small=1e-300):
    return small * 1e-20 * 1e20 > 0


@pytest.fixture
def set_rounding():
    fesetround = ctypes.CDLL(None).fesetround
    yield fesetround
    fesetround(TO_NEAREST)


@linux_only
@pytest.mark.filterwarnings(UNCONVERGED)
@pytest.mark.parametrize("name", CALLS)
def test_the_callers_mode_is_left_as_found(name, set_rounding):
    fp.set_num_threads(3)
    expected = CALLS[name]()
    assert not rounds_upward()
    assert keeps_subnormals()
    set_rounding(UPWARD)
    CALLS[name]()
    assert rounds_upward()
    set_rounding(TO_NEAREST)
    assert_identical(CALLS[name](), expected)  # Nor did a worker keep the other mode.
