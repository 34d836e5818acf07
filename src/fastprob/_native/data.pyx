"""Passes over a whole feature matrix, dense or CSR."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from fastprob._native.common cimport check, data, dtype_of, fp_dtype, fp_status

import numpy as np

cnp.import_array()


cdef extern from "data/row_hash.h" nogil:
    ctypedef struct fp_row_hash_job:
        const void *values
        const void *indices
        const void *indptr
        fp_dtype dtype
        bint wide_indices
        int64_t n_rows, n_columns
        const uint64_t *multipliers
        uint64_t *hashes
    fp_status fp_hash_rows(const fp_row_hash_job *job)


def hash_rows(X, cnp.ndarray multipliers):
    values, indices, indptr = (X, None, None) if cnp.PyArray_Check(X) else (X.data, X.indices, X.indptr)
    hashes = np.empty(X.shape[0], np.uint64)
    cdef fp_row_hash_job job = fp_row_hash_job(
        values=data(values), indices=data(indices), indptr=data(indptr), dtype=dtype_of(values),
        wide_indices=indices is not None and indices.itemsize == 8, n_rows=X.shape[0], n_columns=X.shape[1],
        multipliers=<uint64_t *>data(multipliers), hashes=<uint64_t *>data(hashes),
    )
    with nogil:
        status = fp_hash_rows(&job)
    check(status)
    return hashes
