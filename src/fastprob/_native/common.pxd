# What every binding needs to hand arrays to C and to turn its status into an exception.
cimport numpy as cnp
from cpython.exc cimport PyErr_NoMemory, PyErr_SetString


cdef extern from "runtime/common.h":
    ctypedef enum fp_status:
        FP_OK
        FP_NO_MEMORY
        FP_INTERRUPTED
        FP_FORKED
    ctypedef enum fp_dtype:
        FP_FLOAT32
        FP_FLOAT64


cdef inline void *data(cnp.ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef inline fp_dtype dtype_of(cnp.ndarray array) noexcept:
    return FP_FLOAT32 if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT32 else FP_FLOAT64


cdef inline int check(fp_status status) except -1:
    if status == FP_NO_MEMORY:
        PyErr_NoMemory()
    if status == FP_FORKED:
        PyErr_SetString(RuntimeError, "a signal handler forked during this call, so the child must repeat it")
    # On FP_INTERRUPTED, the signal handler's exception is already set.
    return 0 if status == FP_OK else -1
