"""The SIMD tier, the CPU features, the thread pool, and the check for finite values."""

import os
import threading

cimport numpy as cnp
from libc.stdint cimport int64_t

from fastprob._native.common cimport check, data, dtype_of, fp_dtype, fp_status

cnp.import_array()


cdef extern from "runtime/dispatch.h":
    int fp_tier_count()
    const char *fp_tier_name(int tier)
    int fp_get_tier()
    void fp_set_tier(int tier)

cdef extern from "runtime/features.h":
    enum: FP_N_FEATURES
    const char *fp_feature_name(int feature)
    unsigned fp_cpu_features()
    unsigned fp_get_features()
    void fp_set_features(unsigned features)

cdef extern from "runtime/pool.h":
    """
    static unsigned long main_thread;

    // Only the main thread runs signal handlers. Any other would wait for the GIL in vain, and at exit it
    // would be ended there, while the workers still use its stack.
    static bool signal_raised(void) {
        if (PyThread_get_thread_ident() != main_thread) return false;
        PyGILState_STATE state = PyGILState_Ensure();
        bool raised = PyErr_CheckSignals() != 0;
        PyGILState_Release(state);
        return raised;
    }
    """
    unsigned long main_thread
    void *signal_raised
    enum: FP_MAX_THREADS
    void fp_set_num_threads(int n_threads)
    int fp_get_num_threads()
    void fp_set_interrupt_check(void *interrupted)

cdef extern from "data/finite.h" nogil:
    ctypedef bint atomic_bool
    ctypedef struct fp_finite_job:
        const void *values
        void *copy
        int64_t size
        atomic_bool *all_finite
    fp_status fp_check_finite(fp_dtype dtype, const fp_finite_job *job)


def _note_main_thread():
    global main_thread
    main_thread = threading.main_thread().ident


_note_main_thread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_main_thread)
fp_set_interrupt_check(signal_raised)
fp_set_features(fp_cpu_features())
MAX_THREADS = FP_MAX_THREADS
_FEATURE_BITS = {fp_feature_name(feature).decode(): 1 << feature for feature in range(FP_N_FEATURES)}


def tiers():
    return [fp_tier_name(tier).decode() for tier in range(fp_tier_count())]


def get_tier():
    return fp_tier_name(fp_get_tier()).decode()


def set_tier(name):
    fp_set_tier(tiers().index(name))


def features():
    return [name for name, bit in _FEATURE_BITS.items() if fp_cpu_features() & bit]


def get_features():
    return [name for name, bit in _FEATURE_BITS.items() if fp_get_features() & bit]


def set_features(names):
    """Let the kernels use only these CPU features, as far as the CPU has them."""
    fp_set_features(sum({_FEATURE_BITS[name] for name in names}))


def get_num_threads():
    return fp_get_num_threads()


def set_num_threads(int n):
    fp_set_num_threads(n)


def all_finite(cnp.ndarray values, cnp.ndarray copy=None):
    cdef atomic_bool finite = True
    cdef fp_dtype dtype = dtype_of(values)
    cdef fp_finite_job job = fp_finite_job(
        values=data(values), copy=data(copy), size=cnp.PyArray_SIZE(values), all_finite=&finite
    )
    with nogil:
        status = fp_check_finite(dtype, &job)
    check(status)
    return finite


def is_plain_matrix(X, Py_ssize_t n_columns):
    """Return whether X is a finite matrix of this width, which the kernels can read as it is."""
    if not cnp.PyArray_CheckExact(X):
        return False
    cdef cnp.ndarray values = <cnp.ndarray>X
    return (
        cnp.PyArray_TYPE(values) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)
        and cnp.PyArray_ISCARRAY_RO(values)
        and cnp.PyArray_NDIM(values) == 2
        and cnp.PyArray_DIM(values, 1) == n_columns
        and all_finite(values)
    )
