"""Passes over a whole feature matrix, dense or CSR."""

cimport numpy as cnp
from libc.stdint cimport uint64_t

from fastprob._native.common cimport check, data, fp_matrix, fp_status, matrix_of

import numpy as np

cnp.import_array()


cdef extern from "data/row_hash.h" nogil:
    fp_status fp_hash_rows(const fp_matrix *X, const uint64_t *multipliers, uint64_t *hashes)

cdef extern from "data/moments.h" nogil:
    ctypedef struct fp_moments_job:
        fp_matrix X
        const double *center
        const double *scale
        const double *weights
        double *out
    fp_status fp_column_moments(const fp_moments_job *job)


def hash_rows(X, cnp.ndarray multipliers):
    cdef fp_matrix matrix = matrix_of(X)
    hashes = np.empty(matrix.n_rows, np.uint64)
    cdef uint64_t *factors = <uint64_t *>data(multipliers)
    cdef uint64_t *out = <uint64_t *>data(hashes)
    with nogil:
        status = fp_hash_rows(&matrix, factors, out)
    check(status)
    return hashes


def column_moments(X, center, scale, selected=None, weights=None):
    """Return the four rows that csrc/data/moments.h describes. The other floats are float64."""
    out = np.empty((4, X.shape[1]))
    cdef fp_moments_job job = fp_moments_job(
        matrix_of(X, selected), <double *>data(center), <double *>data(scale), <double *>data(weights),
        <double *>data(out),
    )
    with nogil:
        status = fp_column_moments(&job)
    check(status)
    return out
