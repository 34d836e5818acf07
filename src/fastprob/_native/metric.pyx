"""The loss of a learned metric. csrc/metric/metric_loss.h describes each array."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from fastprob._native.common cimport check, data, dtype_of, fp_dtype, fp_status

import numpy as np

cnp.import_array()


cdef extern from "metric/metric_loss.h" nogil:
    ctypedef struct fp_metric_rows:
        int64_t count
        const void *values
        const int32_t *labels
        const int32_t *groups
        const void *weights
    ctypedef struct fp_metric_loss_job:
        fp_metric_rows queries, keys
        int64_t width
        const void *own_shares
        double floor
        double *shares
        void *d_queries
        void *d_keys
    fp_status fp_metric_loss(fp_dtype dtype, const fp_metric_loss_job *job)


cdef fp_metric_rows rows_of(cnp.ndarray values, rows) except *:
    return fp_metric_rows(
        values.shape[0], data(values), <int32_t *>data(rows.labels), <int32_t *>data(rows.groups),
        data(rows.weights),
    )


def metric_loss(cnp.ndarray mapped_queries, queries, mapped_keys, keys, double floor, bint gradient):
    """Return the shares, and with `gradient` the derivatives by the mapped queries and keys."""
    shares = np.empty(len(mapped_queries))
    d_queries = np.empty_like(mapped_queries) if gradient else None
    d_keys = np.empty_like(mapped_keys) if gradient else None
    cdef fp_dtype dtype = dtype_of(mapped_queries)
    cdef fp_metric_loss_job job = fp_metric_loss_job(
        rows_of(mapped_queries, queries), rows_of(mapped_keys, keys), mapped_queries.shape[1],
        data(queries.own_shares), floor, <double *>data(shares), data(d_queries), data(d_keys),
    )
    with nogil:
        status = fp_metric_loss(dtype, &job)
    check(status)
    return shares, d_queries, d_keys
