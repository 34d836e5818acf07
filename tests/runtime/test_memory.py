"""Too little memory, leaks, and arrays beyond 32-bit offsets."""

import math
import platform
import sysconfig

import numpy as np
import psutil
import pytest
from catalog import blobs
from child import linux_only, run_child, unsanitized

import fastprob as fp

glibc_only = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="steers glibc's allocator")


@glibc_only
@unsanitized
def test_a_failed_allocation_is_a_memory_error():
    code = """
        import resource, psutil, numpy as np, fastprob as fp
        from catalog import assert_identical, calls
        fp.set_num_threads(2)
        np.setbufsize(64)  # NumPy crashes if it cannot allocate a ufunc's buffers, so keep those tiny.
        process, (_, unlimited) = psutil.Process(), resource.getrlimit(resource.RLIMIT_AS)
        failures = 0
        for name, call in calls(3000).items():
            expected, room, result = call(), 32_000, None
            while result is None:
                print(name, room)
                resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + room, unlimited))
                try:
                    result = call()
                except MemoryError:
                    failures += 1
                resource.setrlimit(resource.RLIMIT_AS, (unlimited, unlimited))
                room += room // 4
            assert_identical(result, expected)
        assert failures > 20
    """
    # Every large block then comes from the system and goes back to it. OpenBLAS's threads exit on a failure.
    run_child(code, MALLOC_MMAP_THRESHOLD_="16384", MALLOC_ARENA_MAX="1", OPENBLAS_NUM_THREADS="1")


@glibc_only
@unsanitized
def test_nothing_leaks():
    code = """
        import ctypes, gc, sys, warnings, fastprob as fp
        from catalog import calls
        warnings.simplefilter("ignore")
        fp.set_num_threads(2)

        class Usage(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_uint * 10)]

        # mallinfo2 needs glibc 2.33. This one counts up to 4 GB, far more than the process allocates.
        mallinfo = ctypes.CDLL(None).mallinfo
        mallinfo.restype = Usage
        MAPPED, IN_USE, REPEATS = 4, 7, 8

        def bytes_in_use():
            gc.collect()
            sys._clear_type_cache()
            counts = mallinfo().counts
            return counts[MAPPED] + counts[IN_USE]

        def growth(call):
            before = bytes_in_use()
            for _ in range(REPEATS):
                call()
            return (bytes_in_use() - before) / REPEATS

        for name, call in calls(200).items():
            call()
            gc.freeze()
            # Caches fill up and stop growing, but a leak shows in every round.
            assert any(growth(call) < 16 for _ in range(20)), f"{name} leaks {growth(call)} bytes a call"
    """
    # Free-threaded Python keeps its objects in mimalloc, so there only the C library's blocks are counted.
    allocator = "mimalloc" if sysconfig.get_config_var("Py_GIL_DISABLED") else "malloc"
    run_child(code, PYTHONMALLOC=allocator, GLIBC_TUNABLES="glibc.malloc.tcache_count=0")


WIDTH = 1024


@pytest.fixture(scope="module")
def huge():
    """More than 2**31 zeros, and a last row that is not. Pages that are never written take no memory."""
    if psutil.virtual_memory().available < 10 * 2**30:
        pytest.skip("needs 10 GB of free memory")
    x = np.zeros((2**31 // WIDTH + 3, WIDTH), np.float32)
    x[-1] = blobs(1, WIDTH)[0]
    return x


def assert_ends_match(actual, expected):
    np.testing.assert_allclose(actual[-2:], expected, rtol=1e-4)
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-4)


@linux_only
class TestMoreThan2To31Elements:
    def test_one_row(self, huge):
        flat = huge.reshape(-1)
        expected = math.log(flat.size - WIDTH + np.exp(huge[-1], dtype=float).sum())
        assert fp.logsumexp(flat) == pytest.approx(expected, rel=1e-6)
        assert fp.top_k(flat, 1)[1] == flat.size - WIDTH + huge[-1].argmax()

    def test_many_rows(self, huge):
        target = np.ones(len(huge), int)
        losses = fp.cross_entropy_loss(huge, target, reduction="none")
        assert_ends_match(losses, -fp.log_softmax(huge[-2:])[:, 1])

    def test_output(self, huge):
        out = np.zeros(huge.shape, huge.dtype)
        assert_ends_match(fp.softmax(huge, out=out), fp.softmax(huge[-2:]))

    @pytest.mark.parametrize("model", ["LogisticRegression", "TreeClassifier"])
    def test_predictions(self, huge, model):
        model = getattr(fp, model)().fit(*blobs(60, WIDTH, dtype=np.float32))
        assert_ends_match(model.predict_proba(huge), model.predict_proba(huge[-2:]))
