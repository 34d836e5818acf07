"""The state that the bindings share among threads, with or without the GIL."""

import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from child import run_child

import fastprob as fp
from fastprob._native.outputs import new_like


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free-threaded Python")
def test_no_binding_turns_the_gil_on():
    code = """
        import importlib, pkgutil, sys, fastprob._native as native
        for module in pkgutil.iter_modules(native.__path__):
            if not module.name.startswith("lib"):
                importlib.import_module(f"{native.__name__}.{module.name}")
        print(sys._is_gil_enabled(), "fastprob._native.outputs" in sys.modules)
    """
    assert run_child(code) == "False True"


def test_threads_never_share_a_recycled_result():
    # Results of 32 MB are recycled. Two sizes, so that a kept block is sometimes taken and sometimes dropped.
    inputs = [np.zeros(2**23 + extra, np.float32) for extra in (0, 0, 0, 2**18)]

    def mark_results(number):
        for _ in range(300):
            result = new_like(inputs[number])
            result[0] = result[-1] = number
            time.sleep(0)
            assert result[0] == result[-1] == number
            del result

    with ThreadPoolExecutor(len(inputs)) as threads:
        list(threads.map(mark_results, range(len(inputs))))


def test_a_freed_result_serves_the_next_call_of_its_size():
    x = np.zeros(2**23, np.float32)
    address = fp.sigmoid(x).ctypes.data
    other = np.empty_like(x)  # This would get the address if the block had gone back to the system.
    result = fp.sigmoid(x)
    assert result.ctypes.data == address != other.ctypes.data
    assert (result == 0.5).all()
