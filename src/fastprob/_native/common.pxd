# What every binding needs to hand arrays to C and to turn its status into an exception.
cimport numpy as cnp
from cpython.exc cimport PyErr_NoMemory, PyErr_SetString
from libc.stdint cimport int64_t


cdef extern from "runtime/common.h":
    ctypedef enum fp_status:
        FP_OK
        FP_NO_MEMORY
        FP_INTERRUPTED
        FP_FORKED
    ctypedef enum fp_dtype:
        FP_FLOAT32
        FP_FLOAT64
        FP_FLOAT16
        FP_BFLOAT16
        FP_INT8
        FP_UINT8

cdef extern from "data/matrix.h":
    ctypedef struct fp_matrix:
        const void *values
        fp_dtype dtype
        int64_t n_rows, n_columns
        const int64_t *selected
        int64_t n_values
        const void *indices
        const void *indptr
        bint int64_indices

cdef extern from "blas/blas.h":
    ctypedef struct fp_operand:
        const void *values
        fp_dtype dtype
        int64_t row_stride, column_stride


cdef inline void *data(cnp.ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef inline fp_dtype dtype_of(cnp.ndarray array) noexcept:
    cdef int number = cnp.PyArray_TYPE(array)
    if number == cnp.NPY_VOID:  # BFLOAT16 in _validation/halves.py
        return FP_BFLOAT16
    if number in (cnp.NPY_INT8, cnp.NPY_UINT8):
        return FP_INT8 if number == cnp.NPY_INT8 else FP_UINT8
    if number == cnp.NPY_FLOAT16:
        return FP_FLOAT16
    return FP_FLOAT32 if number == cnp.NPY_FLOAT32 else FP_FLOAT64


cdef inline fp_operand operand_of(cnp.ndarray x) noexcept:
    cdef int64_t size = cnp.PyArray_ITEMSIZE(x)
    return fp_operand(data(x), dtype_of(x), x.strides[0] // size, x.strides[1] // size)


cdef inline fp_matrix matrix_of(X, cnp.ndarray selected=None) except *:
    """View a C-contiguous or CSR matrix, or its `selected` rows (int64). The caller keeps both alive."""
    cdef bint dense = cnp.PyArray_Check(X)
    cdef cnp.ndarray values = X if dense else X.data
    cdef cnp.ndarray indices = None if dense else X.indices
    cdef int64_t n_stored = values.shape[0] if dense else X.shape[0]
    return fp_matrix(
        values=data(values),
        dtype=dtype_of(values),
        n_rows=n_stored if selected is None else selected.shape[0],
        n_columns=values.shape[1] if dense else X.shape[1],
        selected=<int64_t *>data(selected),
        n_values=cnp.PyArray_SIZE(values),
        indices=data(indices),
        indptr=data(None if dense else X.indptr),
        int64_indices=not dense and cnp.PyArray_ITEMSIZE(indices) == 8,
    )


cdef inline int check(fp_status status) except -1:
    if status == FP_NO_MEMORY:
        PyErr_NoMemory()
    if status == FP_FORKED:
        PyErr_SetString(RuntimeError, "a signal handler forked during this call, so the child must repeat it")
    # On FP_INTERRUPTED, the signal handler's exception is already set.
    return 0 if status == FP_OK else -1
