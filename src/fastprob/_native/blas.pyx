"""Linear algebra on the thread pool. csrc/blas/blas.h describes each array."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from fastprob._native.common cimport (
    FP_FLOAT64, check, data, dtype_of, fp_dtype, fp_operand, fp_status, operand_of,
)

cnp.import_array()


cdef extern from "blas/blas.h" nogil:
    ctypedef struct fp_gemm_job:
        int64_t m, n, k
        fp_operand a, b
        void *c
        int64_t c_row_stride
        bint accumulate
    fp_status fp_gemm(fp_dtype dtype, const fp_gemm_job *job)


def gemm(cnp.ndarray a, cnp.ndarray b):
    """Return `a @ b` in the type of `a`, or float32 for half precision. They may have any strides."""
    assert a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0]
    cdef fp_dtype dtype = dtype_of(a)
    cdef cnp.npy_intp[2] shape = [a.shape[0], b.shape[1]]
    c = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64 if dtype == FP_FLOAT64 else cnp.NPY_FLOAT32, False)
    cdef fp_gemm_job job = fp_gemm_job(
        shape[0], shape[1], a.shape[1], operand_of(a), operand_of(b), data(c), shape[1], False
    )
    with nogil:
        status = fp_gemm(dtype, &job)
    check(status)
    return c
