"""The loss of rescaled probabilities."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from fastprob._native.common cimport check, data, dtype_of, fp_dtype, fp_status

cnp.import_array()


cdef extern from "calibration/scaling.h" nogil:
    enum: FP_SCALING_SUMS
    ctypedef struct fp_scaling_job:
        const void *values
        bint are_logs
        const int64_t *labels
        const double *weights
        int64_t n_rows, n_classes
        double scale, floor
        const double *shifts
        int64_t n_tasks
        double *sums
    fp_status fp_scaling_sums(fp_dtype dtype, const fp_scaling_job *job)

SCALING_SUMS = FP_SCALING_SUMS


def scaling_sums(cnp.ndarray values, are_logs, labels, weights, scale, floor, shifts, cnp.ndarray sums):
    cdef fp_dtype dtype = dtype_of(values)
    cdef fp_scaling_job job = fp_scaling_job(
        values=data(values),
        are_logs=are_logs,
        labels=<int64_t *>data(labels),
        weights=<double *>data(weights),
        n_rows=values.shape[0],
        n_classes=values.shape[1],
        scale=scale,
        floor=floor,
        shifts=<double *>data(shifts),
        n_tasks=sums.shape[0],
        sums=<double *>data(sums),
    )
    with nogil:
        status = fp_scaling_sums(dtype, &job)
    check(status)
